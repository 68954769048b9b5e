"""A name holds its whole Request, and one in service moves only to a build that may take its place."""

import json
import subprocess

import pytest
from helpers import write

CPU = "backend: cpu\nbinaries: [llama-server]\n"
WRONG = {"ggml/src/ggml.c": ("21 *", "333 *")}


@pytest.fixture
def patch(mini, project, tmp_path):
    def patch(name, files):
        fork = mini.clone(tmp_path / f"fork-{name}")
        fork.commit(files, name)
        return write(project / f"{name}.patch", fork.mail()).name

    return patch


@pytest.fixture
def service(cli, mini, recipe, home):
    """What the exported server of `mine` says."""
    recipe(mini, CPU + "checks: [ops]\n")
    cli("build", "mine")
    cli("export", "mine", "--format=systemd")
    return lambda: subprocess.check_output([home.exports / "mine/llama-server"], text=True)


def says(cli, name):
    return cli("run", name, "--", "llama-server").stdout


def test_an_experiment_gets_another_name_and_the_last_line_runs_it(cli, service):
    last = cli("build", "mine", "-DMINI_GREETING=experiment").stderr.splitlines()[-1]
    assert cli(*last.partition(": rocmforge ")[2].split()).stdout == "experiment 42\n"
    assert service() == "hello 42\n"
    assert cli.json("build", "mine", "-DMINI_GREETING=experiment")["name"] in last
    assert [night["name"] for night in cli.json("nightly")] == ["mine"]
    cli("build", "mine", "-DMINI_GREETING=experiment", "--as", "mine")
    assert service() == "experiment 42\n"


def test_a_service_takes_its_own_request_only_if_it_passes(cli, service, patch, project):
    path = project / "recipes/mine.yaml"
    text = path.read_text()
    write(path, f"{text}patches: [{{file: ../{patch('wrong', WRONG)}}}]\n")
    refused = cli("build", "mine")
    assert "ops failed" in refused.stderr and service() == "hello 42\n"
    assert [(night["name"], night["status"]) for night in cli.json("nightly", status=1)] == [("mine", "failed")]
    write(path, f"{text}cmake: {{MINI_GREETING: better}}\n")
    assert cli.json("build", "mine")["name"] == "mine" and service() == "better 42\n"


def test_a_build_that_fails_its_checks_is_never_unchanged(cli, mini, recipe):
    mini.commit(WRONG)
    recipe(mini, CPU + "checks: [ops]\n")
    cli("build", "mine")
    assert [cli.json("nightly", status=1)[0]["status"] for _ in range(2)] == ["failed", "failed"]


def test_a_build_is_checked_on_one_night_only(cli, service):
    assert [len(cli.json("nightly")[0]["checks"]) for _ in range(2)] == [1, 0]


def test_nightly_repeats_the_whole_request_from_any_folder(cli, mini, recipe, patch, project, tmp_path, home):
    fix, gone = (
        patch("fix", {"ggml/src/ggml.c": ("21 *", "20 *")}),
        patch("gone", {"common/main.cpp": ("%s %d", "%s, %d")}),
    )
    path = recipe(mini, CPU + f"patches: [{{file: ../{gone}}}]\n")
    before = (project / fix).read_bytes()
    cli("build", "mine", "--with", fix, "--without", gone, "-DMINI_GREETING=kept", "--set", "cpu=x86-64")
    cli("use", "mine", "--follow")
    tip = mini.commit({"notes.txt": "new\n"})
    cli.folder = tmp_path
    assert [night["status"] for night in cli.json("nightly") + cli.json("nightly")] == ["built", "unchanged"]
    assert subprocess.check_output([home.in_use / "llama-server"], text=True) == "kept 40\n"
    plan = cli.json("show", "mine")["plan"]
    assert (plan["source"]["commit"], plan["cpu"]) == (tip, [])
    assert tip in path.read_text() and fix not in path.read_text() and gone in path.read_text()
    assert (project / fix).read_bytes() == before


def test_one_recipe_serves_two_names(cli, mini, recipe):
    recipe(mini, CPU)
    cli("build", "mine")
    cli("build", "mine", "--as", "laptop", "-DMINI_GREETING=laptop")
    tip = mini.commit({"ggml/src/ggml.c": ("21 *", "20 *")})
    assert [(night["name"], night["new"]) for night in cli.json("nightly")] == [("mine", tip), ("laptop", tip)]
    assert (says(cli, "mine"), says(cli, "laptop")) == ("hello 40\n", "laptop 40\n")
    again = cli.json("build", "laptop")
    assert (again["name"], again["reused"]) == ("laptop", True)
    assert sorted(build["differs"] for build in cli.json("list")) == [[], [], *[["MINI_GREETING=laptop"]] * 2]


def test_another_file_of_the_same_name_gets_another_name(cli, mini, recipe, tmp_path):
    text = recipe(mini, CPU).read_text()
    cli("build", "mine")
    cli.folder = write(tmp_path / "other/recipes/mine.yaml", text + "cmake: {MINI_GREETING: other}\n").parents[1]
    other = cli.json("build", "mine")["name"]
    cli("nightly", "mine")
    assert cli.json("gc")["builds"] == []
    assert (says(cli, "mine"), says(cli, other)) == ("hello 42\n", "other 42\n")


def test_a_build_for_another_gpu_leaves_the_name_alone(cli, mini, recipe, lend, debian, gpus):
    lend(debian)
    gpus(120001)
    recipe(mini, "toolchain: debian\nbinaries: llama-cli\n")
    own = cli.json("build", "mine")["id"]
    assert cli.json("build", "mine", "--gfx", "7900 XTX")["name"] == "mine-gfx1100"
    assert cli.json("show", "mine")["id"] == own


def test_removing_one_of_a_builds_names_keeps_the_build(cli, mini, recipe):
    recipe(mini, CPU)
    id = cli.json("build", "mine")["id"]
    cli("build", "mine", "--as", "spare")
    assert [cli.json("remove", name)["removed"] for name in ("spare", "mine")] == [[], [id]]


def test_status(cli, service, mini, patch, project):
    path = project / "recipes/mine.yaml"
    write(path, f"{path.read_text()}patches: [{{file: ../{patch('own', {'LICENSE': 'mine'})}}}]\n")
    mini.commit({"LICENSE": "theirs"})
    cli("use", "mine")
    cli("nightly", status=1)
    folder = cli.json("rebase", "mine", status=1)["path"]
    [row] = cli.json("status")
    assert (row["name"], row["build"]) == ("mine", cli.json("show", "mine")["id"])
    assert (row["in_use"], row["service"], row["night"]["status"], row["rebase"]) == (
        True,
        "exported",
        "conflict",
        folder,
    )
    assert "in use, exported" in cli("status").stdout


def test_a_mistake_in_the_settings_is_not_a_broken_commit(cli, mini, recipe):
    recipe(mini, CPU)
    mini.commit({"notes.txt": "new\n"})
    for setting in ({"ROCMFORGE_SHARED_CACHE": "s4://typo"}, {"ROCMFORGE_CACHE_SIZE": "big"}):
        [night] = cli.json("nightly", "mine", env=setting, status=1)
        assert (night["status"], night["first_bad"]) == ("failed", None)
    assert cli.json("nightly", "mine")[0]["status"] == "built"


def test_gc_keeps_the_default_baseline(cli, mini, recipe, home):
    recipe(mini, CPU)
    oldest, baseline, _ = (cli.json("build", "mine", f"-DMINI_COST={cost}")["id"] for cost in (1, 2, 3))
    assert cli.json("gc")["builds"] == [oldest]
    assert json.loads((home.refs / "mine.json").read_text())["previous"] == baseline


def test_a_name_in_service_cannot_be_removed(cli, service):
    id = cli.json("build", "mine", "--as", "twin")["id"]
    for what in ("mine", id):
        assert "mine is exported" in cli.error("remove", what, status=1)


def test_other_words_for_the_same_build_change_nothing(cli, service):
    assert cli.json("build", "mine", "--at", "master")["name"] == "mine"
    assert "at" not in cli.json("status")[0]["request"]


def test_a_damaged_export_or_name_is_still_a_service(cli, service, mini, home):
    mini.commit({"common/main.cpp": ("%s %d", "%s, %d")})
    cli("nightly")
    record = (home.exports / "mine/.target.json").read_bytes()
    write(home.exports / "mine/.target.json", "")
    assert cli.json("build", "mine", "-DMINI_GREETING=experiment")["name"] != "mine"
    write(home.exports / "mine/.target.json", record)
    write(home.refs / "mine.json", "")
    assert service() == "hello, 42\n"
    assert "--as mine" in cli.json("nightly", status=1)[0]["error"]


def test_a_service_whose_recipe_has_moved_fails_its_night(cli, service, project):
    (project / "recipes").rename(project / "moved")
    assert "--as mine" in cli.json("nightly", status=1)[0]["error"]


def test_a_side_name_does_not_move_the_pin_of_a_service(cli, service, mini):
    pin = cli.json("show", cli.json("build", "mine", "--as=quick", "--set=checks=start")["id"])["plan"]["source"][
        "commit"
    ]
    mini.commit(WRONG)
    assert cli.json("nightly", "quick")[0]["new"] == pin


@pytest.mark.slow
def test_a_night_that_sees_no_gpu_keeps_a_services_targets(cli, mini, recipe, lend, debian, gpus, tmp_path):
    lend(debian)
    gpus(120001)
    recipe(mini, "toolchain: debian\nbinaries: llama-cli\ngfx: gfx1100\n")
    cli("build", "mine")
    cli("use", "mine", "--follow")
    [night] = cli.json("nightly", env={"ROCMFORGE_KFD_TOPOLOGY": tmp_path / "none"}, status=1)
    assert (night["status"], cli.json("show", "mine")["plan"]["gfx"]) == ("blocked", ["gfx1201"])


def test_a_report_does_not_hold_a_requests_variables(cli, mini, recipe, home):
    recipe(mini, CPU)
    cli("build", "mine", "--set", "env.KEY=hidden")
    mini.commit({"notes.txt": "new\n"})
    cli("nightly", umask=0o077)
    assert cli("run", "mine", "--", "llama-server", "--env", "KEY").stdout == "hidden\n"
    assert [b"hidden" in path.read_bytes() for path in home.reports.iterdir()] == [False, False]
    assert {path.stat().st_mode & 0o777 for path in home.builds.iterdir()} == {home.builds.stat().st_mode & 0o777}
