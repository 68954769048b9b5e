"""What rocmforge brings so that a build needs nothing of the host: a sysroot, a clang, Vulkan's tools and Node.js."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocmforge import files
from rocmforge.home import Home, load_table
from rocmforge.toolchain import family
from rocmforge.toolchain.base import Toolchain

PORTABLE = "portable"


class Tool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of data/tools.yaml."""

    version: str
    packages: dict[str, str]
    files: dict[str, str]
    links: dict[str, str] = {}


def _editions(name: str) -> dict[str, Tool]:
    return {files.digest(tool)[:16]: tool for tool in msgspec.convert(load_table("tools")[name], list[Tool])}


def folder(home: Home, name: str, recorded: Mapping[str, str] = {}) -> str:
    """Where a tool is installed: the edition that the `recorded` parts of an Identity name, or else the default."""
    editions = list(_editions(name))
    return str(home.tools / name / (recorded[name] if recorded.get(name) in editions else editions[0]))


def install_tool(home: Home, place: str) -> Path:
    """Download the tool that belongs in this folder, unless it is there."""
    if not (path := Path(place)).exists():
        from rocmforge.toolchain import conda

        tool = _editions(path.parent.name)[path.name]
        conda.install(home, f"{path.parent.name} {tool.version}", path, tool.packages, tool.files, tool.links)
    return path


def portable(home: Home, recorded: Mapping[str, str] = {}) -> Toolchain:
    """The pinned clang, for the cpu and vulkan backends."""
    clang = folder(home, "clang", recorded)
    return Toolchain(PORTABLE, PORTABLE, f"{clang}/bin/clang", f"{clang}/bin/clang++", tools=(clang,))


def equip(
    home: Home, toolchain: Toolchain, backends: Collection[str], sysroot: bool, recorded: Mapping[str, str] = {}
) -> Toolchain:
    """Add the sysroot and the Vulkan tools that a build takes. A root has its own, and so has a distribution's ROCm."""
    if toolchain.self_contained:
        return toolchain
    if sysroot and (toolchain.private or toolchain.tools) and (spec := family.load(home, "rocm").sysroot):
        toolchain = replace(toolchain, sysroot=str(home.sysroots / files.digest(spec)[:16]), gcc=spec.gcc)
    if "vulkan" not in backends:
        return toolchain
    if not (toolchain.sysroot or toolchain.tools or "vulkan" in recorded):
        if toolchain.which("glslc"):
            return toolchain
        if (sdk := os.environ.get("VULKAN_SDK")) and Path(sdk, "bin/glslc").exists():
            return replace(toolchain, vulkan_sdk=sdk)
    sdk = folder(home, "vulkan", recorded)
    return replace(toolchain, vulkan_sdk=sdk, tools=(*toolchain.tools, sdk))


def install(home: Home, toolchain: Toolchain) -> None:
    """Download what is missing of a toolchain's sysroot and pinned tools."""
    for place in toolchain.tools:
        install_tool(home, place)
    if toolchain.sysroot and not os.path.exists(toolchain.sysroot) and (spec := family.load(home, "rocm").sysroot):
        from rocmforge.toolchain import conda

        conda.install(home, "the sysroot", Path(toolchain.sysroot), spec.packages, spec.files, {})
