"""A build folder outside the store that is kept, for a quick edit and compile loop."""

from pathlib import Path

from rocmforge import files
from rocmforge.builder import cmake, compile
from rocmforge.builder.local import BuildOptions
from rocmforge.builder.resolve import Resolved
from rocmforge.home import Home


def build(home: Home, resolved: Resolved, effort: BuildOptions) -> Path:
    """Only files that changed are written, so Ninja compiles only what they reach. Gives the folder that holds bin/."""
    plan = resolved.plan
    work = home.dev / resolved.name
    # CMake would keep an option that is no longer passed, so other options start afresh.
    options = {name: value for name, value in plan.cmake.items() if name not in cmake.stamp("", 0)}
    setup = files.digest(resolved.toolchain, plan.toolchain.digest, plan.cmake_version, options, plan.binaries, plan.ui)
    with home.lock(f"dev-{resolved.name}", "building there"):
        marker = work / f".setup-{setup}"
        if not marker.exists():
            files.remove_tree(work)
            work.mkdir(parents=True)
            marker.touch()
        compile.write_source(home, resolved, work / cmake.SOURCE, work / ".index")
        return compile.run(home, resolved, work, effort, keep=True)
