"""The CMake options and variables that hold a build to one toolchain. Folders are ${placeholders}."""

import re
from string import Template

from rocmforge.toolchain.base import Toolchain

# Clang derives an object's -cuid from its absolute path and options unless it is given one.
_HIP_RULE = "<CMAKE_HIP_COMPILER> <DEFINES> <INCLUDES> <FLAGS> -cuid=<OBJECT> -o <OBJECT> -x hip -c <SOURCE>"
_LLD = "-fuse-ld=lld"


def _has_lld(toolchain: Toolchain) -> bool:
    return bool(toolchain.rocm) or "clang" in toolchain.pinned


def _sysroot_flags(toolchain: Toolchain) -> list[str]:
    return ["--sysroot=${sysroot}", f"--gcc-install-dir=${{sysroot}}/{toolchain.gcc}"] if toolchain.sysroot else []


def for_hip(toolchain: Toolchain) -> list[str]:
    """Flags that keep clang to one ROCm, whatever else is installed."""
    flags = [*_sysroot_flags(toolchain), "--rocm-path=${rocm}", "--rocm-device-lib-path=${bitcode}"]
    return [*flags, "-isystem${rocm}/include"] if toolchain.private else flags


def _for_shell(flags: list[str]) -> str:
    """Quote the folders: CMake hands flags to a shell, and a name may hold spaces."""
    return " ".join(re.sub(r"\$\{\w+\}(/(?==))?", r'"\g<0>"', flag) for flag in flags)


def _in_sysroot(toolchain: Toolchain, linking: str) -> dict[str, str]:
    """Keeps CMake from finding the host's libraries."""
    roots = ["sysroot", *(["rocm"] if toolchain.rocm else []), *toolchain.pinned]
    return {
        "CMAKE_FIND_ROOT_PATH": ";".join(f"${{{name}}}" for name in roots),
        **{f"CMAKE_FIND_ROOT_PATH_MODE_{kind}": "ONLY" for kind in ("INCLUDE", "LIBRARY")},
        "OPENSSL_ROOT_DIR": "${sysroot}/usr",
        "CMAKE_DISABLE_FIND_PACKAGE_PkgConfig": "ON",
        # CMake links a program to identify the HIP compiler, and leaves the linker's flags out of that.
        "CMAKE_HIP_COMPILER_ID_TEST_FLAGS_FIRST": f"-v {linking}",
    }


def for_targets(gfx: tuple[str, ...]) -> dict[str, str]:
    """The options that name the GPU targets. Trees of different ages read different ones."""
    return dict.fromkeys(("GPU_TARGETS", "AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES"), ";".join(gfx))


def _hip(toolchain: Toolchain, gfx: tuple[str, ...], maps: list[str]) -> dict[str, str]:
    return {
        **for_targets(gfx),
        **dict.fromkeys(("HIP_PLATFORM", "CMAKE_HIP_PLATFORM"), "amd"),  # else any hipconfig on the PATH is asked
        "CMAKE_PREFIX_PATH": "${rocm}",
        "CMAKE_HIP_COMPILER": "${cxx}",
        "CMAKE_HIP_COMPILER_ROCM_ROOT": "${rocm}",
        "CMAKE_HIP_COMPILE_OBJECT": _HIP_RULE,
        "CMAKE_HIP_FLAGS": _for_shell([*maps, *for_hip(toolchain)]),
    }


def cmake_options(toolchain: Toolchain, gfx: tuple[str, ...]) -> dict[str, str]:
    """The compilers and their flags. With `gfx`, those for HIP too."""
    maps, link_flags = ["-ffile-prefix-map=${build}/="], [_LLD]
    if toolchain.sysroot:
        # ROCm's own libraries may name symbols that the sysroot's are too old for. The loader has newer ones.
        link_flags.append("-Wl,--allow-shlib-undefined")
    if toolchain.private:
        maps.append("-ffile-prefix-map=${rocm}/=rocm/")
        # The older tag, RPATH, also serves ROCm's libraries that name no folder themselves, so none comes from /usr.
        link_flags.append("-Wl,--disable-new-dtags")
        # From 10.1, AMD's clang would write its own folder into every library.
        link_flags.append("-fno-rtlib-add-rpath")
    maps += [f"-ffile-prefix-map=${{{name}}}/={name}/" for name in toolchain.pinned]
    maps += ["-ffile-prefix-map=${sysroot}/=/"] if toolchain.sysroot else []
    linking = " ".join(link_flags)
    return {
        "CMAKE_C_COMPILER": "${cc}",
        "CMAKE_CXX_COMPILER": "${cxx}",
        **dict.fromkeys(("CMAKE_C_FLAGS", "CMAKE_CXX_FLAGS"), _for_shell([*maps, *_sysroot_flags(toolchain)])),
        **{f"CMAKE_{kind}_LINKER_FLAGS": linking for kind in ("EXE", "SHARED", "MODULE") if _has_lld(toolchain)},
        **(_in_sysroot(toolchain, linking) if toolchain.sysroot else {}),
        **(_hip(toolchain, gfx, maps) if gfx else {}),
    }


def placeholders(toolchain: Toolchain) -> dict[str, str | None]:
    """What a Plan's ${placeholders} stand for on this machine."""
    places = {name: getattr(toolchain, name) for name in ("cc", "cxx", "rocm", "bitcode", "sysroot")}
    return places | {name: str(folder) for name, folder in toolchain.pinned.items()}


def environment(toolchain: Toolchain) -> dict[str, str]:
    """The variables for CMake. Vulkan's shader generator is a project of its own, and takes its compiler from them."""
    env = {"CC": toolchain.cc, "CXX": toolchain.cxx} | ({"LDFLAGS": _LLD} if _has_lld(toolchain) else {})
    if toolchain.sysroot and toolchain.vulkan_sdk:
        flags = Template(_for_shell(_sysroot_flags(toolchain))).substitute(sysroot=toolchain.sysroot)
        env |= {"CFLAGS": flags, "CXXFLAGS": flags}
    return env | toolchain.rocm_env | ({"VULKAN_SDK": toolchain.vulkan_sdk} if toolchain.vulkan_sdk else {})
