import hashlib
import json
import random
import shlex
import subprocess
import sys

import pytest
import yaml
from helpers import snapshot, write
from stacks import Stack

from rocmforge.workflows.search import last_good

CPU = "backend: cpu\nbinaries: llama-cli\n"
CODE = "ggml/src/ggml.c"


@pytest.fixture
def stack(mini, project, cli):
    stack = Stack(mini, project, cli)
    stack.patch("answer", {CODE: ("21 *", "20 *")})
    stack.save(more=CPU)
    return stack


def quiet(upstream, count):
    return [upstream.commit({"notes.txt": upstream.head}, "Touch <b>notes</b> | *only*") for _ in range(count)][-1]


def test_a_good_night_moves_the_pin_and_a_quiet_one_does_nothing(stack, cli, home):
    first = cli.json("build", "mine")["id"]
    tip = quiet(stack.upstream, 2)
    started = [cli.start("nightly", "--json") for _ in range(2)]
    built, idle = sorted(
        (json.loads(child.communicate()[0])[0] for child in started), key=lambda night: night["status"]
    )
    assert (built["status"], idle["status"]) == ("built", "unchanged")
    assert built["build"] == idle["build"] == cli.json("show", "mine")["id"] != first
    assert (built["new"], len(built["commits"])) == (tip, 2)
    assert stack.tree() == stack.git_rebase()
    [report] = home.data.glob("reports/*.md")
    assert r"Touch \<b\>notes\</b\> \| \*only\*" in report.read_text()
    assert "| 01-answer.patch | clean |" in report.read_text()
    assert json.loads(report.with_suffix(".json").read_text()) == [built]
    assert len(cli.json("list")) == 2


def test_it_stops_before_the_first_commit_that_conflicts(stack, cli):
    good = quiet(stack.upstream, 3)
    bad = stack.upstream.commit({CODE: ("21 *", "22 *")})
    quiet(stack.upstream, 4)
    [night] = cli.json("nightly", "mine", status=1)
    assert (night["status"], night["new"], night["first_bad"], night["builds_tried"]) == ("held-back", good, bad, 1)
    assert night["patches"][0]["files"] == [CODE]
    before = snapshot(stack.folder)
    [again] = cli.json("nightly", "mine", status=1)
    assert (again["status"], again["build"], again["builds_tried"]) == ("conflict", night["build"], 0)
    assert snapshot(stack.folder) == before


def test_it_stops_before_the_first_commit_that_does_not_compile(stack, cli, home, project, recipe):
    good = quiet(stack.upstream, 1)
    bad = stack.upstream.commit({"common/main.cpp": ("return 0;", "return oops;")})
    quiet(stack.upstream, 1)
    write(project / "recipes/broken.yaml", "bakend: cpu\n")
    hook = 'echo "$ROCMFORGE_FAILED" > failed; cp "$ROCMFORGE_REPORT" report'
    broken, night = cli.json("nightly", "broken", "mine", "--max-builds=1", "--on-failure", hook, status=1)
    assert (broken["status"], night["status"], night["untried"], night["build"]) == ("failed", "failed", 2, None)
    assert stack.pin in stack.path.read_text()
    assert (project / "failed").read_text() == "broken mine\n" and "oops" in (project / "report").read_text()

    [night] = cli.json("nightly", "mine", "--keep=1", status=1)
    assert (night["status"], night["new"], night["first_bad"], night["builds_tried"]) == ("held-back", good, bad, 2)
    assert cli("run", "mine", "--", "llama-cli").stdout == "hello 40\n"
    assert len(list(home.data.glob("reports/*"))) == 2


def test_the_search_finds_the_edge_within_its_tries():
    rng = random.Random(10)
    for _ in range(200):
        count = rng.randint(0, 60)
        edge, tried = rng.randint(0, count), []
        assert last_good(count, lambda n: tried.append(n) or n < edge) == (edge - 1, edge)  # noqa: B023
        assert len(tried) <= 1 + count.bit_length()


def test_a_withdrawn_patch_is_named_wherever_its_build_is(stack, cli, project):
    cli("build", "mine")
    pin = hashlib.sha256((stack.folder / "p/01-answer.patch").read_bytes()).hexdigest()
    write(project / "patches/news.yaml", f"withdrawn:\n  - {{sha256: {pin}, reason: wrong answers}}\n")
    for command in ("build mine", "list", "show mine", "run mine -- llama-cli", "nightly mine"):
        assert "01-answer.patch, which was withdrawn: wrong answers" in cli(*command.split()).stderr


HOOK = "notify 100% \"$ROCMFORGE_FAILED\" 'a b' \\ $(x)"


def test_the_systemd_units_verify(cli, project):
    made = cli.json("nightly", "mine", "--schedule=systemd", "--time=4:05", "--output=units", "--on-failure", HOOK)
    checked = subprocess.run(["systemd-analyze", "verify", *made["files"]], capture_output=True, text=True)
    assert (checked.returncode, "rocmforge" in checked.stderr) == (0, False), checked.stderr
    assert "OnCalendar=*-*-* 04:05:00" in (project / made["files"][1]).read_text()
    assert r"100%% \"$$ROCMFORGE_FAILED\"" in (project / made["files"][0]).read_text()
    write(project / made["files"][0], "[Unit]\n")
    assert "did not write it" in cli.error("nightly", "--schedule=systemd", "--output=units")


def test_the_cron_line_keeps_its_arguments(cli):
    line = cli.json("nightly", "mine", "--schedule=cron", "--on-failure", HOOK)["line"]
    assert line.startswith("0 3 * * * ") and line.count("%") == line.count(r"\%")
    words = shlex.split(line.replace(r"\%", "%"))
    assert words[-3:] == [f"--on-failure={HOOK}", "--", "mine"] and sys.executable in words


def test_the_workflow_keeps_its_arguments(cli, project):
    [path] = cli.json("nightly", "mine", "--schedule=github", "--rocm=7.14", "--on-failure", HOOK)["files"]
    steps = yaml.safe_load((project / path).read_text())["jobs"]["nightly"]["steps"]
    words = shlex.split(next(step["run"] for step in steps if step.get("name") == "Rebase and rebuild"))
    assert words[:3] == ["rocmforge", "nightly", "--rocm=7.14"] and f"--on-failure={HOOK}" in words
