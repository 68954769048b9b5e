"""The public API, the overview of the commands, and tables."""

import ast
import random
import re
from collections import Counter

import pytest
from helpers import CHECKOUT

import rocmforge
from rocmforge.cli import cli as commands, columns, overview

pytestmark = pytest.mark.quick


def test_every_public_name_is_what_type_checkers_are_told():
    module = ast.parse((CHECKOUT / "rocmforge/__init__.py").read_text())
    told = {
        alias.asname: node.module
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    del told[None]
    assert {name: getattr(rocmforge, name).__module__ for name in rocmforge.__all__} == told
    assert all(getattr(rocmforge, name).__doc__ for name in rocmforge.__all__)


def test_a_request_takes_pythons_own_values():
    given = rocmforge.Request(CHECKOUT, with_patches="a.patch", defines={"A": True, "B": 5}, settings={"env": {"C": 1}})
    assert given.recipe == str(CHECKOUT)
    assert given.overrides == ["--with", "a.patch", "-D", "A=ON", "-D", "B=5", "--set", "env.C=..."]


def test_no_two_modules_or_classes_share_a_name():
    paths = [path for path in CHECKOUT.glob("rocmforge/**/*.py") if not path.stem.startswith("__")]
    classes = (
        node.name for path in paths for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in Counter([*classes, *(path.name for path in paths)]).items() if count > 1] == []


def test_help_lists_every_command_by_task_in_whole_lines(cli):
    said = cli("--help", env={"COLUMNS": 80}).stdout
    summaries = {name: summary for task in overview.TASKS.values() for name, summary in task.items()}
    assert sorted(summaries) == sorted(commands.commands)
    assert all(summary in said for summary in summaries.values())
    assert "..." not in cli("toolchain", "--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize(
    "words", ["build --json", "build mine --json --bogus", "bogus --json", "build mine -DX --json"]
)
def test_a_usage_error_is_one_json_document(cli, words):
    assert cli.json(*words.split(), status=2)["error"]["message"]


def test_a_table_fits_and_breaks_no_word():
    rng = random.Random(3)

    def cell():
        return " ".join("w-" * rng.randint(1, 4) for _ in range(rng.randint(0, 6)))

    for _ in range(300):
        headers = [f"h{number}" for number in range(rng.randint(1, 6))]
        rows, room = [[cell() for _ in headers] for _ in range(3)], rng.randint(15, 120)
        text = columns.lay_out([headers, *rows], room)
        assert max(map(len, text.split("\n"))) <= room
        assert Counter(word for word in text.split() if word not in headers) == Counter(
            " ".join(map(" ".join, rows)).split()
        )


def test_no_pattern_has_a_possessive_group():
    """Python before 3.11.5, which Debian 12 has, can match those wrongly. An atomic group does the same job."""
    paths = (path for path in (CHECKOUT / "rocmforge").rglob("*") if path.suffix in (".py", ".yaml"))
    assert [path.name for path in paths if re.search(r"\)[*+?]\+", path.read_text())] == []
