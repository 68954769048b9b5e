"""The libraries, kernels and licences that let a build run with no ROCm installed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocmforge import files, templates
from rocmforge.builder import check_outputs, elf
from rocmforge.errors import InputError
from rocmforge.share.bundle import Content
from rocmforge.store.builds import Build
from rocmforge.toolchain import base, sandbox
from rocmforge.toolchain.base import Toolchain

# Libraries that are opened at run time, which no ELF header names.
_OPENED = {"hip": ("libamd_comgr.so.?",), "vulkan": ("libvulkan_radeon.so",)}
_LOADER = "/usr/lib64/ld-linux-x86-64.so.2"
_ENV = "/usr/bin/env"
_ROOT_LIBRARIES = "usr/lib/x86_64-linux-gnu"


def _real(toolchain: Toolchain, path: str) -> Path:
    """The file behind a path, with each link followed inside the toolchain's root."""
    host = toolchain.on_host(path)
    if toolchain.root and host.is_symlink():
        return _real(toolchain, os.path.join(os.path.dirname(path), os.readlink(host)))
    return host


def _kernels(toolchain: Toolchain, gfx: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
    """rocBLAS's files for these targets, each with its path from the library's folder."""
    for folder in (
        *toolchain.in_rocm("rocblas"),
        *toolchain.in_rocm("hipblaslt"),
        toolchain.on_host(f"{toolchain.rocm}/.kpack"),
    ):
        for path in files.walk(folder):
            name = str(path.relative_to(folder.parent))
            targets = set(base.TARGET.findall(name))
            if targets & set(gfx) or (gfx and not targets):
                yield path, name


def _loaded(build: Build, toolchain: Toolchain) -> dict[str, str]:
    """The libraries that a build takes from outside its bin/, by name."""
    box = sandbox.Sandbox(toolchain, build.path, writable=False)
    patterns = [pattern for backend in build.manifest.plan.backends for pattern in _OPENED.get(backend, ())]
    opened = {path.name: toolchain.inside(path) for pattern in patterns for path in toolchain.in_rocm(pattern)}
    programs = [f"{box.folder}/bin/{path.name}" for path in files.walk(build.path / "bin") if elf.is_elf(path)]
    found = check_outputs.libraries(box, [*programs, *opened.values(), *([_ENV] if toolchain.root else [])]) | opened
    own = f"{box.folder}/bin/"
    return {
        name: path for name, path in found.items() if "/" not in name and not os.path.normpath(path).startswith(own)
    }


def _small_root(build: Build, toolchain: Toolchain) -> dict[str, Content]:
    """Of a root, every library that the build loads, and enough else to enter it."""
    plan = build.manifest.plan
    libraries = {name: _real(toolchain, path) for name, path in _loaded(build, toolchain).items()}
    libraries |= {name: path for path, name in _kernels(toolchain, plan.gfx)}
    others = [_LOADER, _ENV, "/usr/share/libdrm/amdgpu.ids"]
    if "vulkan" in plan.backends:
        others += map(toolchain.inside, toolchain.on_host("/usr/share/vulkan/icd.d").glob("radeon_icd*"))
    members: dict[str, Content] = {f"root/{_ROOT_LIBRARIES}/{name}": path for name, path in libraries.items()}
    members |= {f"root{path}": _real(toolchain, path) for path in others if _real(toolchain, path).exists()}
    return members | {f"root{path}": b"" for path in (*sandbox.HOST_FILES, "/usr/local/.keep")}


def _rocm_only(build: Build, toolchain: Toolchain) -> dict[str, Content]:
    """Of the host, ROCm's libraries. The rest is any distribution's."""
    members: dict[str, Content] = {}
    for name, path in _loaded(build, toolchain).items():
        inside = toolchain.private and Path(path).resolve().is_relative_to(Path(toolchain.rocm or "").resolve())
        if inside or check_outputs.ROCM_LIBRARY.match(name):
            members[f"runtime/{name}"] = Path(path)
    for file, name in _kernels(toolchain, build.manifest.plan.gfx):
        unversioned = re.sub(r"/[0-9.]+/", "/", name, count=1)
        members[name if name.startswith(".kpack") else f"runtime/{unversioned}"] = file
    return members


def _licences(toolchain: Toolchain) -> dict[str, Content]:
    documents = toolchain.on_host(f"{toolchain.rocm}/share")
    owners = "(?!node-).*" if toolchain.root or toolchain.private else ".*(roc|hip|hsa|rccl|comgr|common-).*"
    patterns = ("doc/*/copyright", "doc/*/LICEN[SC]E*", "doc/*/NOTICE*", "licenses/*/*", "common-licenses/*")
    paths = (path for pattern in patterns for path in documents.glob(pattern) if path.is_file())
    return {
        f"licenses/runtime/{path.parent.name}/{path.name}": path
        for path in paths
        if re.fullmatch(owners, path.parent.name)
    }


def collect(build: Build, env: dict[str, str]) -> dict[str, Content]:
    toolchain = base.from_record(build.local.toolchain)
    members: dict[str, Content]
    if toolchain is None:  # it brought its own
        members = {extra.path: build.path / extra.path for extra in build.local.extras}
    elif toolchain.image:
        raise InputError("a container build's runtime is its image", "pack it without --with-runtime")
    else:
        members = (_small_root if toolchain.root else _rocm_only)(build, toolchain) | _licences(toolchain)
    script = templates.render(
        "run.sh",
        env=env,
        rooted=f"root{_LOADER}" in members,
        kernels=next(
            (os.path.dirname(name) for name in sorted(members) if re.search("/rocblas/.*library/[^/]+$", name)), None
        ),
        loader=_LOADER,
        libraries=_ROOT_LIBRARIES,
    )
    return members | {"run": script.encode()}
