"""The README's paths, whole."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import standin
from helpers import CHECKOUT, Cli, Repo, write


def test_rdna_boosts_on_a_downloaded_rocm(project, mini, debian, server, tmp_path, monkeypatch):
    server.files["/therock-dist-linux-gfx120X-all-7.14.0.tar.gz"] = standin.amd_archive(debian, tmp_path / "amd")
    server.cut = 1
    monkeypatch.setenv("ROCMFORGE_AMD_MIRROR", server.url)
    home = tmp_path / "a home"
    monkeypatch.setenv("ROCMFORGE_HOME", str(home))
    fork = mini.clone(tmp_path / "fork")
    fork.commit({"ggml/include/ggml.h": ("GGML_SCALE 2", "GGML_SCALE 5")})
    holder = Repo.create(tmp_path / "holder", {"patches/0000-boost.patch": fork.mail()})
    pins = f"{{patches/0000-boost.patch: {hashlib.sha256(fork.mail()).hexdigest()}}}"
    text = f"""extends: rdna-boosts
source: {{repo: {mini.path}, commit: {mini.head}}}
inherit_patches: off
patches: [{{repo: {holder.path}, commit: {holder.head}, paths: {pins}}}]
tree: """
    cli = Cli(project, standin.inside(debian, tmp_path / "python"))

    write(project / "recipes/rdna-boosts.yaml", text + mini.tree)
    assert "the patched tree is" in cli.error("build", "rdna-boosts", "--rocm", "7.14", status=1)
    assert not server.requests
    write(project / "recipes/rdna-boosts.yaml", text + fork.tree)
    built = cli.json("build", "rdna-boosts", "--rocm", "7.14")

    made = json.loads(Path(built["manifest"]).read_text())
    assert (made["plan"]["toolchain"]["version"], made["plan"]["libraries"]["rccl"]) == ("7.14.0", True)
    assert made["observed"]["cache"]["plain"] == 0
    assert [output["gfx"] for output in made["outputs"] if "gfx" in output] == [["gfx1200", "gfx1201"]]
    assert not [path for path in Path(built["path"], "bin").iterdir() if bytes(home) in path.read_bytes()]
    # Debian's own ROCm is in /usr here, and must not be the one that loads.
    runtime = os.readlink(Path(built["path"], "runtime/libamdhip64.so.7"))
    assert runtime == f"{home}/toolchains/rocm-7.14.0-gfx120X-all/lib/libamdhip64.so.7"
    ran = cli("run", "rdna-boosts", "--", "llama-server", env={"LD_DEBUG": "libs"})
    assert ran.stdout == "hello 105\n" and "runtime/libamdhip64.so.7\n" in ran.stderr.replace("\n\n", "\n")
    assert cli("run", "rdna-boosts", "--", "llama-cli", "--env", "LLAMA_ARG_CACHE_TYPE_K").stdout == "bf16\n"

    server.files.clear()
    assert cli.json("build", "rdna-boosts", "--rocm", "7.14")["reused"]
    assert "same bytes" in cli("build", "rdna-boosts", "--rocm", "7.14", "--no-cache").stderr
    assert "1 builds run on" in cli.error("toolchain", "remove", "rocm-7.14.0-gfx120X-all", status=1)


def test_it_builds_when_installed_from_a_wheel_or_a_git_url(project, mini, recipe, tmp_path):
    copy = tmp_path / "copy"
    for name in Repo(CHECKOUT).git("ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (CHECKOUT / name).exists():
            write(copy / name, (CHECKOUT / name).read_bytes())
    Repo.create(copy)

    def pip(*args):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", *args, "--no-deps"], check=True)

    pip("wheel", copy, "--wheel-dir", tmp_path / "wheels")
    for kind, source in (("wheel", *(tmp_path / "wheels").glob("*.whl")), ("git", f"git+file://{copy}")):
        pip("install", source, "--target", tmp_path / kind)
        cli, env = Cli(project, [tmp_path / kind / "bin/rocmforge"]), {"PYTHONPATH": tmp_path / kind}
        shipped = {item["name"]: item["path"] for item in cli.json("check", env=env)}
        assert shipped["rdna4-tunables"] == f"{tmp_path}/{kind}/rocmforge/shipped/recipes/rdna4-tunables.yaml"
        recipe(mini, f"extends: cpu\nbinaries: llama-cli\ncmake: {{MINI_GREETING: {kind}}}\n")
        cli("build", "mine", env=env)
        assert cli("run", "mine", "--", "llama-cli", env=env).stdout == f"{kind} 42\n"
