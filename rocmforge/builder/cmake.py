"""The CMake call: its options with placeholders for folders, and the same for one place."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from string import Template

from rocmforge.errors import InputError
from rocmforge.home import load_table
from rocmforge.recipe import values
from rocmforge.recipe.model import Recipe
from rocmforge.toolchain.base import Toolchain
from rocmforge.toolchain.sandbox import Sandbox

SOURCE = "source"  # inside the build folder, so that one prefix covers every path
RUNPATH = ("$ORIGIN", "$ORIGIN/../runtime")
# Clang derives an object's -cuid from its absolute path and options unless it is given one.
_HIP_RULE = "<CMAKE_HIP_COMPILER> <DEFINES> <INCLUDES> <FLAGS> -cuid=<OBJECT> -o <OBJECT> -x hip -c <SOURCE>"
_LLD = "-fuse-ld=lld"
_LIBRARY_OPTIONS = {"openmp": "GGML_OPENMP", "openssl": "LLAMA_OPENSSL", "rccl": "GGML_HIP_RCCL", "rpc": "GGML_RPC"}


@cache
def tools() -> dict[str, Path]:
    """CMake's folder and Ninja's program, from their wheels."""
    import ninja

    spec = find_spec("cmake")
    assert spec and spec.origin
    return {"cmake": Path(spec.origin).parent / "data", "ninja": Path(ninja.BIN_DIR, "ninja")}


def version() -> str:
    return max(tools()["cmake"].parents[1].glob("cmake-*.dist-info")).stem.partition("-")[2]


def literal(text: str) -> str:
    """A user's value in a template. Their home folder must not reach the manifest."""
    home = str(Path.home())
    return re.sub(rf"(?<![\w/.])(-[IL])?{re.escape(home)}(?![\w.-])", r"\1${home}", text.replace("$", "$$"))


def _sysroot_flags(toolchain: Toolchain) -> list[str]:
    return ["--sysroot=${sysroot}", f"--gcc-install-dir=${{sysroot}}/{toolchain.gcc}"] if toolchain.sysroot else []


def hip_flags(toolchain: Toolchain) -> list[str]:
    """Flags that keep clang to one ROCm, whatever else is installed."""
    flags = [*_sysroot_flags(toolchain), "--rocm-path=${rocm}", "--rocm-device-lib-path=${bitcode}"]
    return [*flags, "-isystem${rocm}/include"] if toolchain.private else flags


def _for_shell(flags: list[str]) -> str:
    """CMake hands flags to a shell, and a folder's name may hold spaces."""
    return " ".join(re.sub(r"\$\{\w+\}(/(?==))?", r'"\g<0>"', flag) for flag in flags)


def _in_sysroot(linking: str) -> dict[str, str]:
    """Keeps CMake from finding the host's libraries."""
    return {
        "CMAKE_FIND_ROOT_PATH": "${sysroot};${rocm}",
        **{f"CMAKE_FIND_ROOT_PATH_MODE_{kind}": "ONLY" for kind in ("INCLUDE", "LIBRARY")},
        "OPENSSL_ROOT_DIR": "${sysroot}/usr",
        "CMAKE_DISABLE_FIND_PACKAGE_PkgConfig": "ON",
        # CMake links a program to identify the HIP compiler, and leaves the linker's flags out of that.
        "CMAKE_HIP_COMPILER_ID_TEST_FLAGS_FIRST": f"-v {linking}",
    }


def _hip(toolchain: Toolchain, gfx: tuple[str, ...], maps: list[str]) -> dict[str, str]:
    return {
        **dict.fromkeys(("GPU_TARGETS", "AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES"), ";".join(gfx)),
        **dict.fromkeys(("HIP_PLATFORM", "CMAKE_HIP_PLATFORM"), "amd"),  # else any hipconfig on the PATH is asked
        "CMAKE_PREFIX_PATH": "${rocm}",
        "CMAKE_HIP_COMPILER": "${cxx}",
        "CMAKE_HIP_COMPILER_ROCM_ROOT": "${rocm}",
        "CMAKE_HIP_COMPILE_OBJECT": _HIP_RULE,
        "CMAKE_HIP_FLAGS": _for_shell([*maps, *hip_flags(toolchain)]),
    }


def options(
    recipe: Recipe, toolchain: Toolchain, gfx: tuple[str, ...], cpu: tuple[str, ...], rccl: bool
) -> dict[str, str]:
    """rocmforge's own options, with the recipe's on top."""
    hip = "hip" in recipe.backends
    maps = ["-ffile-prefix-map=${build}/="]
    maps += ["-ffile-prefix-map=${rocm}/=rocm/"] if toolchain.private else []
    maps += ["-ffile-prefix-map=${sysroot}/=/"] if toolchain.sysroot else []
    common = _for_shell([*maps, *_sysroot_flags(toolchain)])
    # ROCm's own libraries may name symbols that the sysroot's are too old for. The loader has newer ones.
    linking = _LLD + " -Wl,--allow-shlib-undefined" * bool(toolchain.sysroot)
    # The older tag, RPATH, also serves ROCm's libraries that name no folder themselves, so none comes from /usr.
    linking += " -Wl,--disable-new-dtags" * toolchain.private
    switches = {
        "GGML_HIP": hip,
        "GGML_VULKAN": "vulkan" in recipe.backends,
        **({"GGML_HIP_RCCL": rccl} if hip else {}),
        "GGML_NATIVE": False,
        **{f"GGML_{name}": name in cpu for name in load_table("cpu")["features"]},
        **dict.fromkeys(("GGML_OPENMP", "LLAMA_OPENSSL", "CMAKE_POSITION_INDEPENDENT_CODE"), True),
        **dict.fromkeys(("CMAKE_BUILD_WITH_INSTALL_RPATH", "CMAKE_DISABLE_FIND_PACKAGE_Git"), True),
        **dict.fromkeys(("GGML_CCACHE", "LLAMA_BUILD_UI", "LLAMA_USE_PREBUILT_UI", "GIT_EXE", "GIT_EXECUTABLE"), False),
        "CMAKE_FIND_USE_PACKAGE_REGISTRY": False,
    }
    result = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_C_COMPILER": "${cc}",
        "CMAKE_CXX_COMPILER": "${cxx}",
        "CMAKE_C_FLAGS": common,
        "CMAKE_CXX_FLAGS": common,
        "CMAKE_INSTALL_RPATH": literal(";".join(RUNPATH)),
        **{f"CMAKE_{kind}_LINKER_FLAGS": linking for kind in ("EXE", "SHARED", "MODULE") if toolchain.rocm},
        **(_in_sysroot(linking) if toolchain.sysroot else {}),
        **(_hip(toolchain, gfx, maps) if hip else {}),
        **{name: "ON" if on else "OFF" for name, on in switches.items()},
    }
    if hip and recipe.hip_flags:
        result["CMAKE_HIP_FLAGS"] += " " + literal(shlex.join(recipe.hip_flags))
    for name, value in recipe.cmake.items():
        agrees = name in switches and values.as_switch(value) == switches[name]
        if re.fullmatch(r"CMAKE_\w+_(FLAGS|STANDARD_LIBRARIES)\w*", name):  # CMake hands these to a shell as they are
            value = shlex.join(values.flags(value, recipe.locations.get(f"cmake.{name}", name)))
        if not agrees:
            extended = name.endswith("_FLAGS") and name in result
            result[name] = (f"{result[name]} " if extended else "") + literal(value)
    return result


def is_on(given: Mapping[str, str], name: str) -> bool:
    return bool(values.as_switch(given.get(name, "")))


def libraries(given: Mapping[str, str]) -> dict[str, bool]:
    return {library: is_on(given, option) for library, option in _LIBRARY_OPTIONS.items()}


def stamp(commit: str, number: int) -> dict[str, str]:
    """What `--version` prints."""
    return {"LLAMA_BUILD_NUMBER": str(number), "LLAMA_BUILD_COMMIT": commit[:9]}


def sandbox(toolchain: Toolchain, work: Path, *, isolated: bool = False) -> Sandbox:
    return Sandbox(toolchain, work, tools(), isolated)


def fill(text: str, box: Sandbox) -> str:
    toolchain = box.toolchain
    places = {
        "build": box.folder,
        "cc": toolchain.cc,
        "cxx": toolchain.cxx,
        "rocm": toolchain.rocm,
        "bitcode": toolchain.bitcode,
        "sysroot": toolchain.sysroot,
    }
    for place in places.values():
        if place and (odd := re.search(r"""[\\"'`$;:=#|\n]""", place)):
            raise InputError(
                f"CMake cannot build with {odd[0]!r} in the path {place}", "move it, or set $ROCMFORGE_HOME"
            )
    return Template(text).safe_substitute(places, home=Path.home())


@dataclass(frozen=True)
class Call:
    configure: list[str]
    ninja: list[str]
    env: dict[str, str]


def call(given: Mapping[str, str], box: Sandbox) -> Call:
    toolchain = box.toolchain
    # Vulkan's shader generator is a project of its own, which takes its compiler and Ninja from the environment.
    ninja = box.tool("ninja")
    env = box.env | {"CC": toolchain.cc, "CXX": toolchain.cxx, "PATH": f"{toolchain.path}:{Path(ninja).parent}"}
    env |= {"LDFLAGS": _LLD} if toolchain.rocm else {}
    if toolchain.private:  # with ROCM_PATH=/usr, clang looks for AMD's layout there
        env |= {"ROCM_PATH": toolchain.rocm or "", "HIP_PATH": toolchain.rocm or ""}
    if toolchain.vulkan_sdk:
        env["VULKAN_SDK"] = toolchain.vulkan_sdk
    configure = [f"{box.tool('cmake')}/bin/cmake", "-S", f"{box.folder}/{SOURCE}", "-B", box.folder, "-G", "Ninja"]
    configure += [f"-DCMAKE_MAKE_PROGRAM={ninja}", *(f"-D{name}={fill(value, box)}" for name, value in given.items())]
    return Call(configure, [ninja, "-C", box.folder], env)
