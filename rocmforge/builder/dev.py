"""A build folder outside the store that is kept, for a quick edit and compile loop."""

from dataclasses import replace

import msgspec

from rocmforge import files
from rocmforge.builder import cmake, compile
from rocmforge.builder.resolve import BuildOptions, Resolved
from rocmforge.home import Home
from rocmforge.plan import DEV_OPTION
from rocmforge.store.builds import Build


def build(home: Home, resolved: Resolved, options: BuildOptions) -> Build:
    """Build in the recipe's kept folder. Only files that changed are written, so Ninja compiles only what they reach.

    A kept folder can hold what a fresh one would not, so the build never has the id of one in the store.
    """
    plan = msgspec.structs.replace(resolved.plan, cmake=resolved.plan.cmake | {DEV_OPTION: "ON"})
    resolved, work = replace(resolved, plan=plan), home.dev / resolved.recipe.name
    setup = files.digest(resolved.toolchain, plan.toolchain.digest, plan.cmake_version, plan.ui)
    with home.lock(f"dev-{resolved.recipe.name}", "building there"):
        marker = work / f".setup-{setup}"
        if not marker.exists():
            files.remove_tree(work)
            work.mkdir(parents=True)
            marker.touch()
        # CMake would keep the old default of an option, and Ninja a program that is no longer made.
        for stale in ("CMakeCache.txt", "bin"):
            files.remove_tree(work / stale)
        compile.write_source(home, resolved, work / cmake.SOURCE, work / ".index")
        return Build(compile.run(home, resolved, work, options))
