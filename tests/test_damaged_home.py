"""One bad file in the home spoils only itself, and a home that can only be read still serves."""

import subprocess
import sys

import pytest
from helpers import Cli, write


@pytest.fixture
def builds(cli, mini, recipe):
    """The ids of two builds that are each checked, exported and used."""
    ids = {}
    for name in ("bad", "good"):
        recipe(mini, f"backend: cpu\nbinaries: llama-server\ncmake: {{MINI_GREETING: {name}}}\n", name)
        ids[name] = cli.json("build", name)["id"]
        for command in (["test", "--check=start"], ["export", "--format=systemd"], ["use"], ["nightly"]):
            cli(*command, name)
    return ids


def test_each_damaged_file_spoils_only_itself(cli, builds, home):
    bad = builds["bad"]
    names = [
        *("format", "refs/bad.json", "nights/bad.json", "exports/bad/.target.json", "use/000001/.target.json"),
        *(f"checks/{bad}.json", f"builds/{bad}/bin/manifest.json", f"builds/{bad}/local.json"),
    ]
    for path in (home.data / name for name in names):
        whole = path.read_bytes()
        path.write_bytes(b"")
        assert builds["good"] in [build["id"] for build in cli.json("list")], path
        assert "good" in [row["name"] for row in cli.json("status")], path
        assert cli("run", "good", "--", "llama-server").stdout == "good 42\n", path
        assert cli.json("gc")["builds"] == [], path
        path.write_bytes(whole)


def test_building_again_mends_a_damaged_build_and_name(cli, builds, home):
    for name in ("refs/bad.json", f"builds/{builds['bad']}/bin/manifest.json"):
        write(home.data / name, "{")
    write(home.config / "patches/news.yaml", "withdrawn: [")
    assert cli.json("build", "bad", "--as", "bad")["reused"] is False
    assert cli("run", "bad", "--", "llama-server").stdout == "bad 42\n"
    assert len(cli.json("list")) == 2


def test_a_home_that_can_only_be_read(builds, home, project):
    (home.lock_file(f"lease-{builds['bad']}")).unlink()
    read_only = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", home.data, home.data]
    cli = Cli(project, [*read_only, sys.executable, "-m", "rocmforge"])
    assert len(cli.json("list")) == len(cli.json("status")) == 2
    assert cli("run", "bad", "--", "llama-server").stdout == "bad 42\n"
    for shim in (home.in_use / "llama-server", home.exports / "good/llama-server"):
        assert subprocess.check_output([*read_only, shim], text=True) == "good 42\n"
