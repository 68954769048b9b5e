"""Finds the machine's AMD GPUs, and picks the targets to build for."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from rocmforge import process
from rocmforge.errors import InputError
from rocmforge.recipe import gfx
from rocmforge.recipe.model import Recipe

TOPOLOGY = "/sys/devices/virtual/kfd/kfd/topology/nodes"


@dataclass(frozen=True)
class Targets:
    gfx: tuple[str, ...]
    reason: str


def _name(major: int, minor: int, step: int) -> str:
    return f"gfx{major}{minor:x}{step:x}"


def detect() -> list[str]:
    """The target of each GPU, in ROCm's order."""
    nodes = Path(os.environ.get("ROCMFORGE_KFD_TOPOLOGY", TOPOLOGY))
    found = []
    for node in sorted(nodes.glob("[0-9]*"), key=lambda node: int(node.name)):
        try:
            version = re.search(r"(?m)^gfx_target_version (\d+)", (node / "properties").read_text())
        except PermissionError:  # a GPU that this container may not use
            continue
        if version and (number := int(version[1])):
            found.append(_name(number // 10000, number // 100 % 100, number % 100))
    # WSL has no topology, and only ROCm's own tool can see its GPUs.
    if (
        not found
        and Path("/dev/dxg").exists()
        and (tool := shutil.which("rocminfo") or shutil.which("/opt/rocm/bin/rocminfo"))
    ):
        listing = process.text(process.run([tool], check=False, timeout=20).stdout)
        found = re.findall(r"(?m)^\s*Name:\s+(gfx\w+)\s*$", listing)
    return found


def cards(found: list[str]) -> tuple[str, ...]:
    """The targets worth building for: an iGPU counts only if it is alone."""
    return gfx.ordered([target for target in found if not gfx.is_igpu(target)] or found)


def override(env: process.Env) -> str | None:
    """The target that HSA_OVERRIDE_GFX_VERSION makes every GPU pass for."""
    found = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", env.get("HSA_OVERRIDE_GFX_VERSION", ""))
    return found and _name(*map(int, found.groups()))


def choose(recipe: Recipe, asked: str | None) -> Targets:
    if "hip" not in recipe.backends:
        return Targets((), "")
    if asked is not None:
        return Targets(gfx.parse(asked, "--gfx"), "from --gfx")
    if found := detect():
        if forced := override(recipe.env):
            return Targets((forced,), "from the recipe's HSA_OVERRIDE_GFX_VERSION")
        skipped = ", ".join(gfx.ordered(set(found) - set(cards(found))))
        return Targets(cards(found), "found on this machine" + (f"; left out the iGPU {skipped}" if skipped else ""))
    if not recipe.gfx:
        raise InputError(
            "found no AMD GPU, and the recipe lists none", "name yours, as in --gfx R9700", str(recipe.path)
        )
    return Targets(recipe.gfx, "from the recipe, as no AMD GPU was found")
