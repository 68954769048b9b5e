"""The one builder: a resolved Plan goes in, and a build in the store comes out."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rocmforge import manifest
from rocmforge.builder.resolve import Resolved
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.manifest import Manifest
from rocmforge.store.builds import Build, Store
from rocmforge.wording import abbrev


@dataclass(frozen=True)
class BuildOptions:
    """How to build. None of this can change the output."""

    jobs: int | None = None
    cache: bool = True
    shared: bool = True  # use the shared cache, if the settings name one
    claim: Callable[[str], AbstractContextManager[object]] | None = None  # a lock on a compile job


@dataclass(frozen=True)
class Built:
    id: str
    build: Build
    reused: bool


@contextmanager
def compiled(home: Home, resolved: Resolved, effort: BuildOptions) -> Iterator[Path]:
    """A finished build in a scratch folder. The id's lock is held, so the caller may move it into the store."""
    with Store(home).build_lock(resolved.plan.id), _compiled(home, resolved, effort) as stage:
        yield stage


@contextmanager
def _compiled(home: Home, resolved: Resolved, effort: BuildOptions) -> Iterator[Path]:
    from rocmforge.builder import cmake, compile

    with home.lease(resolved.toolchain.name), Store(home).scratch() as work:
        with home.report.step(f"write the sources, with {len(resolved.changes)} patches"):
            compile.write_source(home, resolved, work / cmake.SOURCE)
        yield compile.run(home, resolved, work, effort)


def _compare(home: Home, stored: Build, fresh: Manifest) -> None:
    old, new = (
        {(output.path, output.sha256, output.mode) for output in made.outputs} for made in (stored.manifest, fresh)
    )
    if differing := sorted({path for path, _, _ in old ^ new}):
        message = f"compiled afresh, {', '.join(differing)} differ from build {abbrev(fresh.id)}, which was kept"
        if stored.local.installed:
            raise WorkError(message, "that build came from a bundle that is not what it says: remove it")
        raise WorkError(message, "remove that build and run `rocmforge cache clean`; please report this")
    home.pins.put("confirmed", (fresh.id, fresh.outputs), True)
    home.report.note("the result has the same bytes as the stored build")


def build(home: Home, resolved: Resolved, effort: BuildOptions) -> Built:
    """Build unless the store has it. Without the cache it always compiles, and compares with what is stored.

    It does the same, once, if the stored build came as someone else's binaries.
    """
    store = Store(home)
    id = resolved.plan.id

    def reusable() -> Build | None:
        found = store.get(id) if effort.cache else None
        unproven = (
            found and found.local.installed and not home.pins.get("confirmed", (id, found.manifest.outputs), bool)
        )
        return None if unproven else found

    with home.lease(id):
        if found := reusable():
            return Built(id, found, reused=True)
        with store.build_lock(id):
            if found := reusable():
                return Built(id, found, reused=True)
            with _compiled(home, resolved, effort) as stage:
                if stored := store.get(id):
                    _compare(home, stored, manifest.read(stage / manifest.LOCATION))
                return Built(id, store.add(stage, id), reused=False)
