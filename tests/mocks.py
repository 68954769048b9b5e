"""Installs of ROCm in which nothing runs, in the shapes that AMD's packages, nightlies and WSL give them."""

import json

from helpers import fake_rocm, write

DEVELOPMENT = ("hip", "hip-lang", "hipblas", "rocblas", "rccl")


def runtime(root, version="7.14.0", gfx="gfx1201"):
    """What AMD's main package installs: clang, libraries and kernels, but no headers and no CMake files."""
    fake_rocm(root, version, kernels=f".kpack/blas_lib_{gfx}.kpack")
    (root / "lib/cmake/hip/hip-config-version.cmake").unlink()
    write(root / "share/therock/therock_manifest.json", json.dumps({"rocm_package_version": version}))
    return root


def sdk(root, version="7.14.0", gfx="gfx1201"):
    """The runtime with its development files."""
    runtime(root, version, gfx)
    for name in DEVELOPMENT:
        write(root / f"lib/cmake/{name}/{name}-config.cmake", "")
    write(root / "lib/llvm/lib/clang/23/include/omp.h", "")
    return root


def nightly(root, version="10.1.0a20260823", gfx="gfx1201"):
    """Only its manifest tells it from the release."""
    sdk(root, version.partition("a")[0], gfx)
    write(root / "share/therock/therock_manifest.json", json.dumps({"rocm_package_version": version}, indent=2))
    return root


def packages(opt, version="7.14.0", install=sdk):
    """AMD's packages: the files are in core-VERSION, and /opt/rocm links most of them, but not .info or .kpack."""
    core = install(opt / f"rocm/core-{version.rpartition('.')[0]}", version)
    for name, target in {"core": "", "lib": "lib", "share": "share", "llvm": "lib/llvm"}.items():
        (opt / "rocm" / name).unlink(missing_ok=True)
        (opt / "rocm" / name).symlink_to(core / target)
    return core


def wsl(folder, rocminfo=None, windows=()):
    """WSL, for the `home` fixture in `folder`, with what rocminfo and Windows say there. Gives the PATH to use."""
    write(folder / "dxg", "")
    programs = {"powershell.exe": "".join(f"{name}\r\n" for name in windows)}
    if rocminfo:
        agents = ("AMD Ryzen 9 7950X", rocminfo, f"amdgcn-amd-amdhsa--{rocminfo}")
        programs["rocminfo"] = "".join(f"  Name:                    {name}   \n" for name in agents)
    for name, said in programs.items():
        write(folder / "wsl" / name, f"#!/bin/sh\nprintf '%s' '{said}'\n").chmod(0o755)
    return f"{folder}/wsl:/usr/bin:/bin"
