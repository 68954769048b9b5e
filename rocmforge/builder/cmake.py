"""The CMake call: its options with placeholders for folders, and the same for one place."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from rocmforge.builder import cmake_release
from rocmforge.errors import InputError
from rocmforge.home import load_table
from rocmforge.plan import LIBRARIES_OPTION
from rocmforge.recipe import values
from rocmforge.recipe.model import Recipe
from rocmforge.toolchain import flags
from rocmforge.toolchain.base import Toolchain
from rocmforge.toolchain.sandbox import Sandbox

SOURCE = "source"  # inside the build folder, so that one prefix covers every path
RUNPATH = ("$ORIGIN", "$ORIGIN/../runtime")


def literal(text: str) -> str:
    """A user's value in a template. Their home folder must not reach the manifest."""
    home = str(Path.home())
    return re.sub(rf"(?<![\w/.])(-[IL])?{re.escape(home)}(?![\w.-])", r"\1${home}", text.replace("$", "$$"))


def options(
    recipe: Recipe, toolchain: Toolchain, gfx: tuple[str, ...], cpu: tuple[str, ...], rccl: bool
) -> dict[str, str]:
    """rocmforge's own options, with the recipe's on top."""
    hip = "hip" in recipe.backends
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
        **flags.cmake_options(toolchain, gfx if hip else ()),
        "CMAKE_INSTALL_RPATH": literal(";".join(RUNPATH)),
        **{name: "ON" if on else "OFF" for name, on in switches.items()},
    }
    if recipe.libraries:
        result[LIBRARIES_OPTION] = ";".join(recipe.libraries)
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
    """Whether an option is set to a true value."""
    return bool(values.as_switch(given.get(name, "")))


def sandbox(toolchain: Toolchain, work: Path, *, cmake: Path | None = None, isolated: bool = False) -> Sandbox:
    """A place to compile that has Ninja, and the installed CMake or the one in the given folder."""
    import ninja

    tools = {"cmake": cmake or cmake_release.installed()[1], "ninja": Path(ninja.BIN_DIR, "ninja")}
    return Sandbox(toolchain, work, tools, isolated)


def fill(text: str, box: Sandbox) -> str:
    """A Plan's option with its placeholders replaced by the folders of one build."""
    places = {"build": box.folder, **flags.placeholders(box.toolchain)}
    for place in places.values():
        if place and (odd := re.search(r"""[\\"'`$;:=#|\n]""", place)):
            raise InputError(
                f"CMake cannot build with {odd[0]!r} in the path {place}", "move it, or set $ROCMFORGE_HOME"
            )
    return Template(text).safe_substitute(places, home=Path.home())


@dataclass(frozen=True)
class Call:
    """The commands that configure and compile, and their environment."""

    configure: list[str]
    ninja: list[str]
    env: dict[str, str]


def call(given: Mapping[str, str], box: Sandbox) -> Call:
    """The commands that build with these options in a sandbox."""
    ninja = box.tool("ninja")  # on the PATH too, for Vulkan's shader generator
    env = box.env | flags.environment(box.toolchain) | {"PATH": f"{box.toolchain.path}:{Path(ninja).parent}"}
    configure = [f"{box.tool('cmake')}/bin/cmake", "-S", f"{box.folder}/{SOURCE}", "-B", box.folder, "-G", "Ninja"]
    configure += [f"-DCMAKE_MAKE_PROGRAM={ninja}", *(f"-D{name}={fill(value, box)}" for name, value in given.items())]
    return Call(configure, [ninja, "-C", box.folder], env)
