"""Lists, all at once and before any download, what only the user can install."""

import shutil
from collections.abc import Collection, Iterable, Mapping

from rocmforge.errors import WorkError
from rocmforge.home import Home, load_table
from rocmforge.recipe import values
from rocmforge.toolchain import debian, sandbox
from rocmforge.toolchain.base import Toolchain
from rocmforge.toolchain.catalog import Choice

_MANAGERS = {"apt": "apt install", "dnf": "dnf install", "pacman": "pacman -S"}
_ROCM_PACKAGES = ("hip", "hip-lang", "hipblas", "rocblas", "rccl")
_HEADERS = {
    "compiler": "c++/*/cmath",
    "openssl": "openssl/ssl.h",
    "vulkan": "vulkan/vulkan.hpp",
    "spirv": "spirv/unified1/spirv.hpp",
    "rocwmma": "rocwmma/rocwmma.hpp",
}
_BY_OPTION = {
    "GGML_HIP": ["hip", "hip-lang", "hipblas", "rocblas"],
    "GGML_HIP_RCCL": ["rccl"],
    "GGML_HIP_ROCWMMA_FATTN": ["rocwmma"],
    "GGML_VULKAN": ["glslc", "vulkan", "spirv"],
    "GGML_OPENMP": ["openmp"],
    "LLAMA_OPENSSL": ["openssl"],
}


def of_options(options: Mapping[str, str]) -> list[str]:
    """What a toolchain must have for these CMake options, as keys of data/needs.yaml."""
    on = (items for name, items in _BY_OPTION.items() if values.as_switch(options.get(name, "")))
    return ["compiler", *(need for items in on for need in items)]


def npm(toolchain: Toolchain) -> str | None:
    """The page is built with the root's Node.js, or else the user's."""
    return toolchain.which("npm") if toolchain.root else shutil.which("npm")


def _has(toolchain: Toolchain, need: str) -> bool:
    if need in _ROCM_PACKAGES:
        return not toolchain.present or toolchain.has_package(need)
    if need == "compiler" and toolchain.present and not toolchain.on_host(toolchain.cxx).exists():
        return False
    if need in ("compiler", "openssl") and toolchain.sysroot:
        return True
    if need in _HEADERS:
        prefixes = filter(None, ("/usr", toolchain.rocm, toolchain.vulkan_sdk))
        found = any(any(toolchain.on_host(f"{prefix}/include").glob(_HEADERS[need])) for prefix in prefixes)
        return found or (need == "rocwmma" and not toolchain.present)
    if need == "openmp":
        llvm = toolchain.on_host(toolchain.cxx).resolve().parents[1]
        return not (toolchain.present and toolchain.is_clang) or any(
            any(llvm.glob(pattern)) for pattern in ("lib*/clang/*/include/omp.h", "include/omp.h")
        )
    return bool(npm(toolchain) if need == "node" else toolchain.which(need))


def missing(home: Home, choice: Choice, needs: Collection[str]) -> list[str]:
    lacks = {"git": not shutil.which("git")}
    if choice.toolchain.kind == "debian":
        lacks["bubblewrap"] = not shutil.which("bwrap")
    if choice.debian:
        lacks["namespaces"] = not lacks["bubblewrap"] and not sandbox.bubblewrap_works()
        lacks |= debian.missing(home)
    else:
        lacks |= {need: not _has(choice.toolchain, need) for need in needs}
    return [need for need, lacking in lacks.items() if lacking]


def install_command(needs: Iterable[str]) -> str:
    """For this distribution. Empty if it has no package for any of them."""
    table = load_table("needs")
    manager = next((manager for manager in _MANAGERS if shutil.which(manager)), "")
    packages = dict.fromkeys(table[need][manager] for need in needs if manager in table[need])
    return f"sudo {_MANAGERS[manager]} {' '.join(packages)}" if packages else ""


def require(home: Home, choice: Choice, needs: Collection[str]) -> None:
    if not (absent := missing(home, choice, needs)):
        return
    toolchain = choice.toolchain
    table = load_table("needs")
    # The distribution's packages are no help to a root, nor its ROCm to one in a folder of its own.
    foreign = set(needs) if toolchain.root else {*_ROCM_PACKAGES, "rocwmma", "openmp"} if toolchain.private else set()
    fixes = [command] if (command := install_command(need for need in absent if need not in foreign)) else []
    fixes += [] if toolchain.root else ["use --toolchain debian, which brings its own"]
    lines = [f"building with {toolchain.label} needs:", *(f"- {table[need]['what']}" for need in absent)]
    raise WorkError("\n".join(lines), ", or ".join(fixes) or None)
