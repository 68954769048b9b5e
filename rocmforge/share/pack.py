"""Chooses what goes into a bundle."""

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from rocmforge import files, manifest, templates
from rocmforge.build import elf, result
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home
from rocmforge.share import bundle, diff
from rocmforge.share.bundle import Content
from rocmforge.store import Build
from rocmforge.toolchain import model, sandbox
from rocmforge.toolchain.model import Toolchain

# Variables that tune a run. Others, and any value with a path in it, may be private, and may not be safe to take.
_TUNING = re.compile(
    r"(LLAMA_ARG_(CACHE_TYPE_[KV]|LOAD_MODE|FLASH_ATTN|SPLIT_MODE)|(HIP|HSA|GGML|NCCL|RCCL|ROCBLAS)_(?!\w*(LIB|PATH|FILE|DIR|TOKEN|KEY|PLUGIN))\w+)=[\w.,-]*"
)
# Libraries that are opened at run time, which no ELF header names.
_OPENED = {"hip": ("libamd_comgr.so.?",), "vulkan": ("libvulkan_radeon.so",)}
_LOADER = "/usr/lib64/ld-linux-x86-64.so.2"
_ROOT_LIBRARIES = "usr/lib/x86_64-linux-gnu"


def shareable(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _TUNING.fullmatch(f"{name}={value}")}


def _real(toolchain: Toolchain, path: str) -> Path:
    """The file behind a path, with each link followed inside the toolchain's root."""
    host = toolchain.on_host(path)
    if toolchain.root and host.is_symlink():
        return _real(toolchain, os.path.join(os.path.dirname(path), os.readlink(host)))
    return host


def _kernels(toolchain: Toolchain, gfx: Iterable[str]) -> Iterator[tuple[Path, str]]:
    """rocBLAS's files for these targets, each with its path from the library's folder."""
    for folder in (
        *toolchain.in_rocm("rocblas"),
        *toolchain.in_rocm("hipblaslt"),
        toolchain.on_host(f"{toolchain.rocm}/.kpack"),
    ):
        for path in files.walk(folder):
            name = str(path.relative_to(folder.parent))
            if not (targets := set(model.TARGET.findall(name))) or targets & set(gfx):
                yield path, name


def _runtime(build: Build, toolchain: Toolchain) -> dict[str, Content]:
    """From a root, every library that the build loads. From the host, ROCm's."""
    plan = build.manifest.plan
    box = sandbox.Sandbox(toolchain, build.path, writable=False)
    opened = [
        toolchain.inside(path)
        for backend in plan.backends
        for name in _OPENED.get(backend, ())
        for path in toolchain.in_rocm(name)
    ]
    programs = [f"{box.folder}/bin/{path.name}" for path in files.walk(build.path / "bin") if elf.is_elf(path)]
    loaded = result.libraries(box, [*programs, *opened, *(["/usr/bin/env"] if toolchain.root else [])])
    loaded |= {os.path.basename(path): path for path in opened}
    kernels = list(_kernels(toolchain, plan.gfx)) if plan.gfx else []
    members: dict[str, Content]
    if toolchain.root:
        members = {
            f"root/{_ROOT_LIBRARIES}/{name}": _real(toolchain, path)
            for name, path in loaded.items()
            if "/" not in name and not path.startswith(box.folder)
        }
        members |= {f"root/{_ROOT_LIBRARIES}/{name}": path for path, name in kernels}
        shared = [_LOADER, "/usr/bin/env", "/usr/share/libdrm/amdgpu.ids"]
        shared += map(
            toolchain.inside,
            toolchain.on_host("/usr/share/vulkan/icd.d").glob("radeon_icd*") if "vulkan" in plan.backends else (),
        )
        members |= {f"root{path}": _real(toolchain, path) for path in shared if _real(toolchain, path).exists()}
        members |= {f"root{path}": b"" for path in (*sandbox.HOST_FILES, "/usr/local/.keep")}
    else:
        ours = {
            name: path for name, path in loaded.items() if not os.path.normpath(path).startswith(f"{box.folder}/bin/")
        }
        members = {
            f"runtime/{name}": Path(path)
            for name, path in ours.items()
            if result.ROCM_LIBRARY.match(name)
            or (toolchain.private and Path(path).resolve().is_relative_to(Path(toolchain.rocm or "").resolve()))
        }
        members |= {
            name if name.startswith(".") else f"runtime/{re.sub(r'/[0-9.]+/', '/', name, count=1)}": path
            for path, name in kernels
        }
    documents = toolchain.on_host(f"{toolchain.rocm}/share")
    whole = toolchain.root or toolchain.private
    for pattern in ("doc/*/copyright", "doc/*/LICEN[SC]E*", "doc/*/NOTICE*", "licenses/*/*", "common-licenses/*"):
        for path in documents.glob(pattern):
            if (
                path.is_file()
                and not path.parent.name.startswith("node-")
                and (whole or re.search("roc|hip|hsa|rccl|comgr|common-", path.parent.name))
            ):
                members[f"licenses/runtime/{path.parent.name}/{path.name}"] = path
    return members


def _glibc(contents: Iterable[Content]) -> str | None:
    versions = [
        version
        for path in contents
        if isinstance(path, Path) and elf.is_elf(path.resolve())
        for version in elf.glibc_versions(path)
    ]
    return ".".join(map(str, max(versions))) if versions else None


def pack(home: Home, build: Build, path: Path, *, runtime: bool = False, sources: bool = False) -> None:
    folder, made = build.folder(), build.manifest
    own: dict[str, Content | str] = {output.path: output.link or folder / output.path for output in made.outputs}
    if wrong := diff.on_disk(folder, made.outputs, [folder / name for name in own if os.path.lexists(folder / name)]):
        raise WorkError(f"{wrong[0].name} is no longer what the manifest says", "see `rocmforge verify`")
    extras: dict[str, Content] = {}
    if runtime:
        toolchain = model.of(build.local.toolchain)
        if toolchain and toolchain.image:
            raise InputError("a container build's runtime is its image", "pack it without --with-runtime")
        extras = (
            _runtime(build, toolchain)
            if toolchain
            else {extra.path: folder / extra.path for extra in build.local.extras}
        )
        kernels = next(
            (name.rpartition("/")[0] for name in extras if re.search("/rocblas/.*library/[^/]+$", name)), None
        )
        rooted = any(name.startswith("root/") for name in extras)
        script = templates.render(
            "run.sh",
            env=shareable(build.env),
            rooted=rooted,
            kernels=kernels,
            loader=_LOADER,
            libraries=_ROOT_LIBRARIES,
        )
        extras["run"] = script.encode()
    with TemporaryDirectory(dir=home.data) as scratch, ThreadPoolExecutor(4) as pool:
        if sources:
            from rocmforge.share import offline

            extras |= offline.collect(home, made.plan, Path(scratch))
        extras = dict(sorted(extras.items()))
        linked = [
            content
            for name, content in (own | extras).items()
            if name.startswith(("bin/", "runtime/lib")) and not isinstance(content, str)
        ]
        glibc = None if any(name.startswith("root/") for name in extras) else _glibc(linked)
        index = bundle.Index(
            bundle.FORMAT, glibc, runtime, shareable(build.env), list(pool.map(bundle.listed, extras, extras.values()))
        )
        head: dict[str, Content] = {bundle.INDEX: files.pretty_json(index), manifest.LOCATION: build.manifest_path}
        bundle.write(path, f"rocmforge-{made.id[:12]}", {**head, **own, **extras})
