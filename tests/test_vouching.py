"""`build`, `verify` and `reproduce` vouch only for what they checked."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import archive_of, write

from rocmforge import files
from rocmforge.project import webui
from rocmforge.share import bundle

CPU = "backend: cpu\nbinaries: llama-cli\n"


@pytest.fixture
def elsewhere(tmp_path):
    return {"ROCMFORGE_HOME": tmp_path / "another home"}


@pytest.fixture
def built(cli, mini, recipe):
    recipe(mini, CPU)
    return cli.json("build", "mine")


def says(cli, build="mine", **options):
    return cli("run", build, "--", "llama-cli", **options).stdout


def with_runtime_file(home, cli, name, content):
    """An honest bundle with its runtime, and one more file in that."""
    cli("pack", "mine", "--with-runtime", "-o", "honest.zst")
    with (
        bundle.opened(home, Path("honest.zst")) as (folder, made, index),
        bundle.writing(Path("b.zst"), "rocmforge-0") as out,
    ):
        out.add("bin/manifest.json", folder / "bin/manifest.json")
        for output in (*made.outputs, *index.extras):
            out.add(output.path, output.link or folder / output.path)
        index.extras.append(out.add(name, content))
        out.add(bundle.INDEX, files.pretty_json(index))
    return "b.zst"


def test_a_runtime_file_may_not_take_the_place_of_an_output(cli, built, home):
    forged = with_runtime_file(home, cli, "runtime/libggml.so.1", b"other")
    for command in (["verify"], ["install", "--yes"], ["reproduce", "--yes"]):
        assert "runtime/libggml.so.1 (in place of" in cli.error(*command, forged, status=1)


def test_a_bundles_runtime_is_checked_by_reproduce_and_gone_after_my_build(cli, built, home, elsewhere):
    forged = with_runtime_file(home, cli, "runtime/libstdc++.so.6", b"not a library")
    assert cli.json("reproduce", "honest.zst", "--yes")["verdict"] == "identical"
    assert cli.json("verify", forged)["unchecked"] == ["run", "runtime/libstdc++.so.6"]
    folder = Path(cli.json("install", forged, "--yes", env=elsewhere)["path"])
    for what in (forged, "mine"):
        [found] = cli.json("reproduce", what, "--yes", env=elsewhere, status=1)["differences"]
        assert (found["kind"], found["name"]) == ("runtime", "runtime/libstdc++.so.6")
    assert cli.json("build", "mine", env=elsewhere)["reused"] is False
    assert not list(folder.glob("runtime/*")) and says(cli, env=elsewhere) == "hello 42\n"


def test_verify_sees_a_file_that_was_put_in_the_runtime_folder(cli, built):
    write(Path(built["path"], "runtime/libm.so.6"), "")
    Path(built["path"], "runtime/libc.so.6").symlink_to("/tmp/libc.so.6")
    found = cli.json("verify", "mine", status=1)["differences"]
    assert [(item["kind"], item["name"]) for item in found] == [
        ("added", "runtime/libc.so.6"),
        ("added", "runtime/libm.so.6"),
    ]


def as_if_made_by_the_first_cache(built):
    made = json.loads(Path(built["manifest"]).read_text())
    del made["observed"]["cache"]["version"]
    return write(Path(built["manifest"]), json.dumps(made)).read_bytes()


def test_a_build_of_the_first_cache_is_compiled_again_once(cli, built):
    manifest = as_if_made_by_the_first_cache(built)
    assert [cli.json("build", "mine")["reused"] for _ in range(2)] == [False, True]
    assert Path(built["manifest"]).read_bytes() == manifest


def test_a_wrong_build_of_the_first_cache_is_replaced_and_kept_aside(cli, built, home):
    as_if_made_by_the_first_cache(built)
    library = Path(built["path"], "bin/libllama-common.so")
    library.write_bytes(library.read_bytes().replace(b"hello", b"wrong"))
    assert says(cli) == "wrong 42\n"
    assert "differed in bin/libllama-common.so" in cli("build", "mine").stderr
    assert (says(cli), says(cli, home.replaced / built["id"])) == ("hello 42\n", "wrong 42\n")


def test_no_cache_puts_the_plain_compilers_bytes_in_the_place_of_others(cli, built):
    library = Path(built["path"], "bin/libllama-common.so")
    library.write_bytes(library.read_bytes().replace(b"hello", b"wrong"))
    assert "It was replaced" in cli.error("build", "mine", "--no-cache", status=1)
    assert says(cli) == "hello 42\n"


def test_identical_needs_the_plan_that_the_manifest_records(cli, built, project):
    stock = json.loads(Path(built["manifest"]).read_text())
    other = cli.json("show", cli.json("build", "mine", "-DMINI_GREETING=other")["id"])
    other["id"], other["plan"]["cmake"] = stock["id"], stock["plan"]["cmake"]
    again = cli.json("reproduce", write(project / "m.json", json.dumps(other)), "--yes", status=1)
    assert (again["verdict"], again["id"]) == ("different", stock["id"])


def test_quotes_in_hip_flags_survive_a_manifest(cli, mini, recipe, lend, debian):
    lend(debian)
    mini.commit({"ggml/src/ggml-cuda/tag.cu": "const char *tag() { return TAG; }\n"})
    recipe(mini, """toolchain: debian\ngfx: gfx1201\nbinaries: llama-cli\nhip_flags: ['-DTAG=\\"fast\\ one\\"']\n""")
    id = cli.json("build", "mine")["id"]
    assert cli.json("reproduce", "mine", "--yes")["verdict"] == "identical"
    cli("new", "again", "--from-manifest", "mine")
    assert cli.json("build", "again")["id"] == id


@pytest.fixture
def page_bundle(cli, mini, recipe, lend, debian, home, project, server):
    """A bundle with its sources, whose web page is not the one in the archive that its plan names."""
    lend(debian)
    mini.commit({"tools/ui/package-lock.json": "{}"})
    server.files["/ui.tgz"] = archive = archive_of(write(project / "honest/index.html", "honest").parent)
    home.pins.put("page", files.sha256(archive), webui.keep(home, write(project / "other/index.html", "other").parent))
    ui = f"ui: {{url: '{server.url}/ui.tgz', sha256: {files.sha256(archive)}}}\n"
    recipe(mini, f"backend: cpu\ntoolchain: debian\nbinaries: llama-server\n{ui}")
    cli("build", "mine")
    cli("pack", "mine", "--sources", "-o", "b.zst")
    for folder in (home.builds, home.pages, home.pins.folder):
        shutil.rmtree(folder)
    return "b.zst"


def test_a_bundles_web_page_is_made_again(cli, page_bundle):
    again = cli.json("reproduce", page_bundle, "--yes", status=1)
    assert ("input", "web page") in [(item["kind"], item["name"]) for item in again["differences"]]


def test_a_web_page_that_cannot_be_made_here_leaves_the_verdict_unproven(cli, page_bundle, server):
    server.files.clear()
    again = cli.json("reproduce", page_bundle, "--yes", status=1)
    assert (again["verdict"], again["identical"]) == ("unproven", False)


def test_a_dev_build_takes_new_defaults_and_never_a_store_builds_id(cli, mini, recipe, project):
    recipe(mini, CPU)
    cli("checkout", "mine", "work")
    cli("build", "work", "--dev")
    lists = project / "work/CMakeLists.txt"
    lists.write_text(lists.read_text().replace('"hello"', '"bye"'))
    dev = cli.json("build", "work", "--dev")
    assert says(cli, dev["path"]) == "bye 42\n"
    assert dev["id"] != cli.json("build", "work")["id"]
    assert "without --dev" in cli.error("pack", dev["path"], "-o", "b.zst")


@pytest.mark.parametrize("option", ["GGML_HIP_GRAPH", "GGML_FATAL_WARNINGS", "MINI_GRETING"])
def test_an_option_that_the_tree_does_not_read_is_refused(cli, mini, recipe, option):
    recipe(mini, CPU)
    assert f"did not use the option {option}" in cli.error("build", "mine", f"-D{option}=ON")


def test_an_option_that_the_tree_reads_without_declaring_it_is_taken(cli, mini, recipe):
    recipe(mini, CPU)
    cli("build", "mine", "-DGGML_MINI_UNDECLARED=ON")
    assert says(cli) == "undeclared 42\n"


def test_patches_too_large_for_a_manifest_are_refused_before_the_build(cli, mini, recipe, project):
    recipe(mini, CPU)
    for name in "ab":
        header = f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,300 @@\n"
        write(project / f"{name}.patch", header + f"+{name * 100_000}\n" * 300)
    assert "over the limit of 56 MiB together" in cli.error("build", "mine", "--with=a.patch", "--with=b.patch")
    assert cli.json("list") == []
