"""Lists, all at once and before any download, what only the user can install."""

import shutil
from collections.abc import Collection, Iterable, Mapping

from rocmforge.errors import WorkError
from rocmforge.home import Home, load_table
from rocmforge.recipe import values
from rocmforge.toolchain import debian, kinds, sandbox
from rocmforge.toolchain.base import Toolchain

_MANAGERS = {"apt": "apt install", "dnf": "dnf install", "pacman": "pacman -S"}


def of_options(options: Mapping[str, str]) -> list[str]:
    """What a toolchain must have for these CMake options, as keys of data/needs.yaml."""
    table = load_table("needs")
    return ["compiler", *(need for need in table if values.as_switch(options.get(table[need].get("option"), "")))]


def _has(toolchain: Toolchain, need: str) -> bool:
    entry = load_table("needs")[need]
    coming = bool(toolchain.download)
    if need in load_table("rocm")["packages"]:
        return toolchain.has_rccl if need == "rccl" else coming or toolchain.has_package(need)
    if entry.get("tool") in toolchain.pinned:
        return True
    if need == "compiler" and toolchain.present and not toolchain.on_host(toolchain.cxx).exists():
        return False
    if need in ("compiler", "openssl") and toolchain.sysroot:
        return True
    if header := entry.get("header"):
        prefixes = filter(None, ("/usr", toolchain.rocm, toolchain.vulkan_sdk))
        found = any(any(toolchain.on_host(f"{prefix}/include").glob(header)) for prefix in prefixes)
        return found or (need == "rocwmma" and coming)
    if need == "openmp":
        llvm = toolchain.on_host(toolchain.cxx).resolve().parents[1]
        headers = ("lib*/clang/*/include/omp.h", "include/omp.h")
        return coming or not toolchain.is_clang or any(any(llvm.glob(pattern)) for pattern in headers)
    return bool(toolchain.which(need))


def missing(home: Home, toolchain: Toolchain, needs: Collection[str]) -> list[str]:
    """Those of `needs`, and of what the toolchain itself takes, that this machine lacks."""
    lacks = {"git": not shutil.which("git")}
    if isinstance(toolchain, kinds.DebianRoot):
        lacks["bubblewrap"] = not shutil.which("bwrap")
    if isinstance(toolchain.download, debian.Packages):
        lacks["namespaces"] = not lacks["bubblewrap"] and not sandbox.bubblewrap_works()
        lacks |= debian.missing(home)
    else:
        lacks |= {need: not _has(toolchain, need) for need in needs}
    return [need for need, lacking in lacks.items() if lacking]


def install_command(needs: Iterable[str]) -> str:
    """The command that installs these on this distribution. Empty if it has no package for any of them."""
    table = load_table("needs")
    manager = next((manager for manager in _MANAGERS if shutil.which(manager)), "")
    packages = dict.fromkeys(table[need][manager] for need in needs if manager in table[need])
    return f"sudo {_MANAGERS[manager]} {' '.join(packages)}" if packages else ""


def require(home: Home, toolchain: Toolchain, needs: Collection[str]) -> None:
    """Fail with a list of all that is missing."""
    if not (absent := missing(home, toolchain, needs)):
        return
    table = load_table("needs")
    # The distribution's packages are no help to a root, nor its ROCm to one in a folder of its own.
    of_rocm = {*load_table("rocm")["packages"], "rocwmma", "openmp"} if toolchain.private else set()
    foreign = set(needs) if toolchain.self_contained else of_rocm
    fixes = [command] if (command := install_command(need for need in absent if need not in foreign)) else []
    fixes += [] if toolchain.self_contained else ["use --toolchain debian, which brings its own"]
    lines = [f"building with {toolchain.label} needs:", *(f"- {table[need]['what']}" for need in absent)]
    raise WorkError("\n".join(lines), ", or ".join(fixes) or None)
