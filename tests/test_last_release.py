"""What the last release itself writes must work with this one. Its code comes from this repository's history."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import CHECKOUT, Cli

import rocmforge
from rocmforge.builder import cmake, cmake_release

RELEASE = "f655998"


@pytest.fixture
def released(project, tmp_path):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks {RELEASE}")
    (tmp_path / "released").mkdir()
    subprocess.run(["tar", "-xC", tmp_path / "released"], input=archive.stdout, check=True)
    return Cli(project, ["env", f"PYTHONPATH={tmp_path}/released", sys.executable, "-m", "rocmforge"])


@pytest.fixture
def old(released, mini, recipe):
    """Builds `mine` with the last release."""
    recipe(mini, "backend: cpu\nbinaries: llama-server\nenv: {GGML_A: b}\n")
    return partial(released.json, "build", "mine")


def test_its_manifest_reproduces_after_a_flag_is_added_to_the_cmake_call(old, home, monkeypatch):
    old, usual = old("-DGGML_MISSPELT=ON"), cmake.options

    def with_a_flag(*arguments):
        options = usual(*arguments)
        return options | {"CMAKE_C_FLAGS": options["CMAKE_C_FLAGS"] + " -O1"}

    monkeypatch.setattr(cmake, "options", with_a_flag)
    shown = []
    again = rocmforge.reproduce(home, old["manifest"], confirm=shown.extend)
    assert (again.verdict, again.id) == ("identical", old["id"])
    marked = [line.split()[2].partition("=")[0] for line in shown if line.startswith("option  !")]
    assert marked == ["CMAKE_C_FLAGS", "GGML_MISSPELT"]


def test_its_names_services_and_bundles_carry_over(old, released, cli, mini, home, project, tmp_path):
    old = old()
    released("export", "mine", "--format=systemd")
    released("use", "mine", "--follow")
    released("pack", "mine", "--with-runtime", "-o", "b.zst")
    shims = (home.exports / "mine/llama-server", home.in_use / "llama-server")
    assert [subprocess.check_output([shim, "--env", "GGML_A"], text=True) for shim in shims] == ["b\n", "b\n"]
    assert cli.json("install", "b.zst", "--yes", env={"ROCMFORGE_HOME": tmp_path / "other"})["id"] == old["id"]

    mini.commit({"ggml/src/ggml.c": ("21 *", "20 *")})
    assert [(night["name"], night["status"]) for night in cli.json("nightly")] == [("mine", "built")]
    assert [subprocess.check_output([shim], text=True) for shim in shims] == ["hello 40\n", "hello 40\n"]
    assert json.loads((home.refs / "mine.json").read_text())["previous"] == old["id"]
    assert "upgrade rocmforge" in released.error("nightly")


def test_a_service_does_not_lose_the_options_that_it_did_not_record(old, released, cli, mini):
    old("-DMINI_GREETING=tuned")
    released("export", "mine", "--format=systemd")
    mini.commit({"ggml/src/ggml.c": ("21 *", "20 *")})
    [night] = cli.json("nightly", status=1)
    assert night["status"] == "blocked" and "lacks its MINI_GREETING=tuned" in night["error"]
    assert cli.json("build", "mine", "-DMINI_GREETING=tuned")["name"] == "mine"
    cli("nightly")
    assert cli("run", "mine", "--", "llama-server").stdout == "tuned 40\n"


def test_a_manifest_gets_the_cmake_that_it_names(cli, mini, recipe, project, home, monkeypatch):
    recipe(mini, "backend: cpu\nbinaries: llama-cli\n")
    folder = cmake_release.provide(home, "3.31.6")
    monkeypatch.setattr(cmake_release, "installed", lambda: ("3.31.6", folder))
    built = rocmforge.build(home, rocmforge.Request("mine"))
    again = cli.json("reproduce", built.build.manifest_path, "--yes")
    assert (again["verdict"], again["id"]) == ("identical", built.id)
    assert str(folder) in Path(again["path"], "build.log").read_text()
