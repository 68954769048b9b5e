"""Whether a build can run on this machine."""

import os
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from rocmforge import process
from rocmforge.builder import cpu, elf
from rocmforge.plan import Plan
from rocmforge.toolchain import gpus, sandbox


def glibc(paths: Iterable[Path]) -> str | None:
    """The oldest glibc that these programs and libraries all start on."""
    versions = [version for path in paths if elf.is_elf(path.resolve()) for version in elf.glibc_versions(path)]
    return ".".join(map(str, max(versions))) if versions else None


def own_glibc() -> str:
    """The version of this machine's glibc."""
    return (os.confstr("CS_GNU_LIBC_VERSION") or "glibc 0").split()[1]


def problems(plan: Plan, needs_glibc: str | None, rooted: bool, env: process.Env) -> dict[str, str]:
    """What stands in the way, by its name in `doctor`. A `rooted` build brings its own glibc."""
    found = {}
    if needs_glibc and not rooted and Version(needs_glibc) > Version(own_glibc()):
        found["glibc-too-old"] = f"it needs glibc {needs_glibc}, and this machine has {own_glibc()}"
    if rooted and not plan.toolchain.image and not sandbox.bubblewrap_works():
        found["namespaces-refused"] = "it runs under bubblewrap, which does not work here"
    if lacking := cpu.lacking(plan.cpu):
        found["illegal-instruction"] = f"it needs {', '.join(lacking)}, which this CPU lacks"
    present = gpus.targets(env)
    if plan.gfx and present and not any(gpus.runs(target, plan.gfx) for target in present):
        reason = ", by HSA_OVERRIDE_GFX_VERSION" if gpus.override(env) else ""
        found["no-code-for-gpu"] = f"it is for {', '.join(plan.gfx)}, and this machine has {', '.join(present)}{reason}"
    return found
