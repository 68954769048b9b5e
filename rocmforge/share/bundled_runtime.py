"""The libraries, kernels and licences that let a build run with no ROCm installed."""

import os
import re

from rocmforge import files, templates
from rocmforge.builder import check_outputs, elf
from rocmforge.store.builds import Build
from rocmforge.toolchain import kinds
from rocmforge.toolchain.base import Member, Toolchain
from rocmforge.toolchain.sandbox import Sandbox

# Libraries that are opened at run time, which no ELF header names.
_OPENED = {
    "hip": ("libamd_comgr.so.?", "librocdxg.so", "libhsa-amd-aqlprofile64.so*", "libamd_smi.so*"),
    "vulkan": ("libvulkan_radeon.so",),
}
# RCCL opens HSA's runtime with no version in the name. A second copy would not share the first one's state.
_ALIASES = {"libhsa-runtime64.so.1": "libhsa-runtime64.so"}


def _loaded(build: Build, toolchain: Toolchain) -> dict[str, str]:
    """The libraries that a build takes from outside its bin/, by name. `env` is what starts it in a root."""
    box = Sandbox(toolchain, build.path, writable=False)
    patterns = [pattern for backend in build.manifest.plan.backends for pattern in _OPENED.get(backend, ())]
    opened = {path.name: toolchain.inside(path) for pattern in patterns for path in toolchain.in_rocm(pattern)}
    programs = [f"{box.folder}/bin/{path.name}" for path in files.walk(build.path / "bin") if elf.is_elf(path)]
    found = check_outputs.libraries(box, [*programs, *opened.values(), "/usr/bin/env"]) | opened
    own = f"{box.folder}/bin/"
    return {
        name: path for name, path in found.items() if "/" not in name and not os.path.normpath(path).startswith(own)
    }


def collect(build: Build, env: dict[str, str]) -> dict[str, Member]:
    """The files that `pack --with-runtime` adds, by their place in the bundle."""
    members: dict[str, Member]
    if toolchain := kinds.from_record(build.local.toolchain):
        members = toolchain.bundled(build.manifest.plan, _loaded(build, toolchain))
        for folder, name in map(os.path.split, list(members)):
            if name in _ALIASES:
                members[f"{folder}/{_ALIASES[name]}"] = name
    else:  # it brought its own
        members = {extra.path: extra.link or build.path / extra.path for extra in build.local.extras}
    kernels = (os.path.dirname(name) for name in sorted(members) if re.search("/rocblas/.*library/[^/]+$", name))
    script = templates.render(
        "run.sh",
        env=env,
        rooted=f"root{kinds.LOADER}" in members,
        kernels=next(kernels, None),
        loader=kinds.LOADER,
        libraries=kinds.ROOT_LIBRARIES,
    )
    return members | {"run": script.encode()}
