import mocks
import pytest
from helpers import archive_of, fake_rocm, write

from rocmforge.toolchain import layouts, selection


def options(planned):
    return dict(word[2:].split("=", 1) for word in planned["cmake"] if word.startswith("-D"))


@pytest.mark.parametrize(
    "layout",
    [
        {"version": "7.2.0-43", "bitcode": "amdgcn/bitcode"},
        {"kernels": "lib/rocblas/library/gfx1201/TensileLibrary_lazy_gfx1201.dat"},
        {"kernels": ".kpack/blas_lib_gfx1201.kpack"},
        {"version": None, "clang": "lib64/rocm/llvm/bin", "bitcode": "lib/clang/17/amdgcn/bitcode", "lib": "lib64"},
        {
            "version": None,
            "clang": "lib/llvm-21/bin",
            "bitcode": "lib/x86_64-linux-gnu/amdgcn/bitcode",
            "lib": "lib/x86_64-linux-gnu",
            "kernels": "lib/x86_64-linux-gnu/rocblas/4.4/library/TensileLibrary_gfx1201.dat",
        },
    ],
    ids=["classic", "tarball", "kpack", "fedora", "debian"],
)
def test_each_layout_is_recognised(tmp_path, layout):
    found = layouts.at_path("x", fake_rocm(tmp_path, **layout))
    assert found.version == (layout.get("version", "7.14.0") or "6.4").partition("-")[0]
    assert found.kernels() == {"gfx1201"}
    assert found.bitcode == str(tmp_path / layout.get("bitcode", "lib/llvm/amdgcn/bitcode"))


def test_amds_packages_pip_and_rocm_path_are_found(cli, tmp_path):
    fake_rocm(tmp_path / "opt/rocm/core-10.0", "10.0.0")
    (tmp_path / "opt/rocm/core").symlink_to("core-10.0")
    fake_rocm(tmp_path / "_rocm_sdk_devel", "7.13.0")
    write(tmp_path / "bin/rocm-sdk", f"#!/bin/sh\necho {tmp_path}/_rocm_sdk_devel\n").chmod(0o755)
    env = {"PATH": tmp_path / "bin", "ROCM_PATH": fake_rocm(tmp_path / "own", "7.2.0")}
    listed = cli.json("toolchain", "list", env=env)
    assert sorted(item["version"] for item in listed if item["version"]) == ["10.0.0", "7.13.0", "7.2.0"]


def test_a_version_never_settles_for_another(cli, tmp_path):
    for version in ("7.1.0", "7.1.1", "7.10.0"):
        mocks.sdk(tmp_path / f"opt/rocm-{version}", version)
    mocks.sdk(tmp_path / "opt/rocm-7.1.2", "7.1.2", gfx="gfx1100")

    def picked(*args):
        return cli.json("build", "upstream", "--dry-run", *args)["toolchain"]["version"]

    assert picked("--rocm", "7.1") == "7.1.1"
    assert picked("--rocm", "7.1", "--gfx", "gfx1100") == "7.1.2"
    assert picked("--rocm", "7.10") == picked() == "7.10.0"
    assert picked("--rocm", tmp_path / "opt/rocm-7.1.0") == "7.1.0"
    assert "no ROCm 7.3 is installed" in cli.error("build", "upstream", "--dry-run", "--rocm", "7.3")
    assert "needs ROCm >=7.2" in cli.error("build", "rdna-boosts", "--dry-run", "--rocm", "7.1")
    assert "not a ROCm install" in cli.error("build", "upstream", "--dry-run", "--rocm", tmp_path)


def test_the_dry_run_of_rdna_boosts_is_its_authors_configuration(cli, home):
    planned = cli.json("build", "rdna-boosts", "--rocm", "7.14", "--dry-run")
    root = f"{home.data}/toolchains/rocm-7.14.1-gfx120X-all"
    given = options(planned)
    assert (planned["gfx"], planned["toolchain"]["version"]) == (["gfx1200", "gfx1201"], "7.14.1")
    assert planned["env"]["ROCM_PATH"] == planned["env"]["HIP_PATH"] == root
    assert {given[name] for name in ("GGML_HIP", "GGML_HIP_GRAPHS", "GGML_HIP_RCCL", "GGML_RPC")} == {"ON"}
    assert given["CMAKE_HIP_COMPILER"] == given["CMAKE_CXX_COMPILER"] == f"{root}/lib/llvm/bin/clang++"
    assert given["CMAKE_HIP_FLAGS"].endswith(" -mllvm --amdgpu-unroll-threshold-local=600")
    assert given["GPU_TARGETS"] == given["AMDGPU_TARGETS"] == given["CMAKE_HIP_ARCHITECTURES"] == "gfx1200;gfx1201"
    assert (given["CMAKE_BUILD_TYPE"], given["HIP_PLATFORM"]) == ("Release", "amd")
    assert planned["run_env"]["LLAMA_ARG_CACHE_TYPE_V"] == "bf16"
    assert [path.name for path in home.data.iterdir()] == ["config"]


@pytest.mark.parametrize(
    ("gfx", "name", "rccl"),
    [
        ("gfx1151", "rocm-7.14.1-gfx1151", "ON"),
        ("gfx1103", "rocm-7.14.1-gfx110X-all", "OFF"),
        ("gfx1100,gfx1201", "rocm-7.14.1-multiarch", "ON"),
        ("gfx12-generic", "rocm-7.14.1-gfx120X-all", "ON"),
    ],
)
def test_the_archive_follows_the_targets(cli, gfx, name, rccl):
    planned = cli.json("build", "rdna-boosts", "--rocm", "7.14", "--gfx", gfx, "--dry-run")
    assert (planned["toolchain"]["name"], options(planned)["GGML_HIP_RCCL"]) == (name, rccl)


@pytest.mark.parametrize(
    ("version", "place"),
    [
        ("7.15.0a20260728", "rocm.nightlies.amd.com/tarball-multi-arch"),
        ("7.12.0", "repo.amd.com/rocm/tarball"),
        ("10.1.0a20260822", "rocm.nightlies.amd.com/tarball-multi-arch"),
        ("10.1.0a20260823", "nightly.repo.amd.com/rocm/core/tarball"),
        ("10.1.0", "stable.repo.amd.com/rocm/core/tarball"),
    ],
)
def test_each_release_and_nightly_has_its_host(home, version, place):
    archive = selection.to_install(home, version, "gfx1151").download
    assert archive.url(home) == f"https://{place}/therock-dist-linux-gfx1151-{version}.tar.gz"


def test_rocm_path_is_never_usr(cli):
    assert "ROCM_PATH" not in cli.json("build", "upstream", "--toolchain", "debian", "--dry-run")["env"]


def test_targets_come_from_the_option_the_machine_or_the_recipe(cli, gpus):
    def said(*args):
        return cli("build", "upstream", "--toolchain", "debian", "--dry-run", *args).stderr

    assert "gfx1201: from the recipe" in said()
    gpus(110501)
    assert "gfx1151: found on this machine" in said()
    gpus(110003, 90010, 110000)
    assert "gfx90a, gfx1100: found on this machine; left out the iGPU gfx1103" in said()
    assert "gfx1200: from --gfx" in said("--gfx", "9060 XT")


def test_an_archive_is_held_to_its_first_hash(cli, server, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFORGE_AMD_MIRROR", server.url)
    install = ("toolchain", "install", "7.14", "--gfx", "rdna4")
    name = "/therock-dist-linux-gfx120X-all-7.14.0.tar.gz"
    assert "there is no rocm-7.14.0-gfx120X-all" in cli.error(*install, status=1)
    server.files[name] = archive_of(fake_rocm(tmp_path / "rocm", "7.13.0"))
    assert "holds ROCm 7.13.0" in cli.error(*install, status=1)
    server.files[name] = archive_of(fake_rocm(tmp_path / "rocm"))
    installed = cli.json(*install)
    assert (installed["kind"], installed["version"]) == ("archive", "7.14.0")
    cli("toolchain", "remove", installed["name"])
    write(tmp_path / "rocm/extra", "")
    server.files[name] = archive_of(tmp_path / "rocm")
    assert "has sha256" in cli.error(*install, status=1)
    assert not [item for item in cli.json("toolchain", "list") if item["version"]]


def test_removing_an_added_toolchain_leaves_its_files(cli, tmp_path):
    root = mocks.sdk(tmp_path / "somewhere")
    cli("toolchain", "add", root, "--name", "own")
    assert cli.json("build", "upstream", "--rocm", "7.14", "--dry-run")["toolchain"]["name"] == "own"
    assert cli("toolchain", "run", "own", "--", "sh", "-c", "echo $ROCM_PATH").stdout == f"{root}\n"
    cli("toolchain", "remove", "own")
    assert (root / ".info/version").exists()
    assert "no toolchain is called own" in cli.error("build", "upstream", "--toolchain", "own")


def test_all_that_is_missing_is_listed_before_any_download(cli, server, tmp_path):
    env = {"PATH": tmp_path, "ROCMFORGE_AMD_MIRROR": server.url}
    said = cli.error("build", "upstream", "--rocm", "7.14", env=env, status=1)
    assert "- git" in said
    assert not server.requests
    said = cli.error("build", "rdna-boosts", "--rocm", fake_rocm(tmp_path / "bare"), "--set", "rccl=on", status=1)
    assert all(name in said for name in ("hipBLAS", "rocBLAS", "RCCL"))


def test_the_debian_root_runs_its_compiler(cli, lend, debian):
    lend(debian)
    assert "clang version" in cli("toolchain", "run", "debian", "--", "clang", "--version").stdout
    listed = cli.json("toolchain", "list")[0]
    assert listed["rccl"] and listed["vulkan"] and "gfx1201" in listed["gfx"]
