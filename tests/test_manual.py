"""Runs the manual's examples, with the miniature project standing in for llama.cpp."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest
from helpers import CHECKOUT, write

from rocmforge.cli import cli as commands

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]
# These need a network, a ROCm or a cluster, so they are only parsed. Other tests run them on stand-ins.
OUTSIDE = re.compile(r"--rocm (?!.*--(dry-run|schedule))|--scheduler|--toolchain|toolchain (?!list)|--at b")


def blocks(page, language):
    return [textwrap.dedent(block) for block in re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", page.read_text())]


def parse(command, words):
    context = command.make_context(command.name, list(words))
    if isinstance(command, click.Group):
        parse(command.commands[words[0]], words[1:])
    return context


@pytest.fixture
def scene(cli, mini, recipe, project, tmp_path, monkeypatch):
    """What the examples take for granted."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    mini.commit(
        {"CMakeLists.txt": ("set(MINI_COST", 'set(GGML_HIP_RDNA4_MMVQ_NWARPS 8 CACHE STRING "")\nset(MINI_COST')}
    )
    recipe(mini, "backend: cpu\n", "upstream")
    fork = mini.clone(tmp_path / "fork")
    wrong = {
        "ggml/src/ggml.c": ("21 *", "22 *"),
        "common/main.cpp": ("build_version);", 'build_version);\nif (!getenv("SOURCE_DATE_EPOCH")) return 1;'),
    }
    for name, edit in (("fix", {"fixed.txt": "1\n"}), ("wrong", wrong)):
        fork.commit(edit)
        write(project / f"{name}.patch", fork.mail())
    for name, patch in (("mine", "fix"), ("rdna4-tunables", "fix"), ("broken", "wrong")):
        write(project / f"recipes/{name}.yaml", f"extends: upstream\npatches: [{{file: ../{patch}.patch}}]\n")
    write(project / "model.gguf", "GGUF")
    write(project / "theirs.txt", "test\tt/s\npp512\t900.00 ± 1.00\n")
    write(project / "build.log", "ROCm error: invalid device function\n")
    cli("build", "upstream")
    write(project / "manifest.json", Path(cli.json("build", "mine")["manifest"]).read_bytes())
    key = write(tmp_path / "user/.ssh/config", "").with_name("id_ed25519")
    subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", key], check=True)
    write(project / "allowed_signers", f"author {key.with_suffix('.pub').read_text()}")


def test_the_commands(scene, project):
    ran = 0
    for line in (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()):
        if not line.startswith(("rocmforge ", "mkdir ")):
            continue
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if OUTSIDE.search(line) or "run rdna-boosts" in line:
            parse(commands, words[1:])
            continue
        script = re.sub(r" (reproduce|install) ", r" \1 --yes ", line)  # there is no terminal to ask on
        result = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
        assert result.returncode == (words[1:] == ["doctor"]), f"{line}\n{result.stderr}"  # it finds no GPU
        ran += 1
    assert ran > 40

    script = "\n".join(blocks(CHECKOUT / "docs/api.md", "python"))
    said = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert Path(said[0], "bin/llama-server").exists() and said[1] == "passed"
    assert said[2].endswith("no clear difference") and said[-1].startswith("no-code-for-gpu")


def test_the_recipes(cli, project):
    examples = [block for page in PAGES for block in blocks(page, "yaml") if "extends:" in block]
    planned = [cli.json("build", write(project / "example.yaml", example), "--dry-run") for example in examples]
    assert [(plan["gfx"], "test-backend-ops" in plan["binaries"]) for plan in planned] == [
        (["gfx1201"], True),
        (["gfx1201"], False),
        (["gfx1200", "gfx1201"], False),
    ]


def test_every_command_is_listed_and_every_link_leads_somewhere():
    listed = (CHECKOUT / "docs/commands.md").read_text()
    assert [name for name in commands.commands if f"`{name}`" not in listed] == []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            headings = [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
            ]
            assert anchor in ("", *headings), f"{page.name}: {target}#{anchor}"


def test_completion_in_a_real_shell(cli, project, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    script = cli("completion", "bash").stdout
    ask = 'COMP_WORDS=(rocmforge build rdna4); COMP_CWORD=2; _rocmforge_completion rocmforge; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", f"{script}\n{ask}"], text=True) == "rdna4-matmul rdna4-tunables\n"
