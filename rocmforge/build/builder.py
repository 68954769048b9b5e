"""The one builder: a resolved Plan goes in, and a build in the store comes out."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from rocmforge import manifest
from rocmforge.build.resolve import Resolved
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.manifest import Manifest
from rocmforge.store import Build, Store


@dataclass(frozen=True)
class Effort:
    """How to build. None of this can change the output."""

    jobs: int | None = None
    cache: bool = True


@dataclass(frozen=True)
class Built:
    id: str
    build: Build
    reused: bool


def _toolchain_lease(home: Home, resolved: Resolved) -> AbstractContextManager[object]:
    toolchain = resolved.toolchain
    return nullcontext() if toolchain.kind == "installed" else home.lease(toolchain.name)


def _compare(stored: Manifest, fresh: Manifest) -> None:
    if differing := sorted({output.path for output in set(stored.outputs) ^ set(fresh.outputs)}):
        message = f"compiled afresh, {', '.join(differing)} differ from build {stored.id[:12]}, which was kept"
        raise WorkError(message, "remove that build and run `rocmforge cache clean`; please report this")


def build(home: Home, resolved: Resolved, effort: Effort) -> Built:
    """Build unless the store has it. Without the cache it always compiles, and compares with what is stored."""
    store = Store(home)
    id = resolved.plan.id
    with home.lease(id):
        build = store.get(id)
        reused = bool(build and effort.cache)
        if not reused:
            from rocmforge.build import compile

            with home.lock(f"build-{id}", "making this build"), _toolchain_lease(home, resolved):
                build = store.get(id)
                reused = bool(build and effort.cache)
                if not reused:
                    with store.scratch() as work:
                        with home.report.step(f"write the sources, with {len(resolved.changes)} patches"):
                            compile.write_source(home, resolved, work / "source")
                        stage = compile.run(home, resolved, work, effort.jobs, cache=effort.cache)
                        if build:
                            _compare(build.manifest, manifest.read(stage / manifest.LOCATION))
                            home.report.note("the result has the same bytes as the stored build")
                        build = build or store.add(stage, id)
    assert build
    return Built(id, build, reused)
