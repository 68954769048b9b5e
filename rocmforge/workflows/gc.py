"""Removes the builds and downloaded toolchains that nothing needs."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home
from rocmforge.measure import checks
from rocmforge.runtime import service_config, shims, use
from rocmforge.store.builds import Build, Store
from rocmforge.toolchain import container, manage
from rocmforge.wording import abbrev


@dataclass
class Collected:
    builds: list[str] = field(default_factory=list)
    toolchains: list[str] = field(default_factory=list)
    bytes: int = 0


def held(home: Home) -> dict[str, str]:
    """The builds that something starts, each with what."""
    exported = (shims.target(folder) for folder in service_config.folders(home))
    reasons = {target.id: "exported" for target in exported if not target.name}
    return reasons | dict(reversed(list(zip(use.ids(home), ("in use", "rollback"), strict=False))))


def remove(store: Store, build: Build) -> None:
    """Any build but the one that the commands on the PATH start."""
    with use.locked(store.home):
        if use.ids(store.home)[:1] == [store.id_of(build)]:
            raise WorkError(
                f"{abbrev(build.path.name)} is in use", "first `rocmforge use` another, or `rocmforge rollback`"
            )
        store.remove(build)
    for folder in service_config.folders(store.home):
        if (target := shims.target(folder)).id == build.path.name and not target.name:
            files.remove_tree(folder)


def _kept(home: Home, store: Store, ids: list[str], newest: int) -> set[str]:
    kept = set(held(home)) | set(sorted(ids, key=lambda id: -(store.builds / id).stat().st_mtime_ns)[:newest])
    for name, reference in store.references().items():
        kept.add(reference.id)
        try:
            baseline = checks.of_recipe(home, Build(store.builds / reference.id, reference)).baseline
        except InputError as error:
            message = f"nothing was removed, as {name} may name a baseline and cannot be read: {error.message}"
            raise InputError(message, error.fix, error.where) from error
        with suppress(InputError):  # it is gone already
            kept.update([store.find(baseline, ids).path.name] if baseline else [])
    return kept


def _size(folder: Path) -> int:
    return sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)


def _leftovers(home: Home) -> list[Path]:
    """Of killed commands, and of `reproduce`."""
    patterns = ("builds/.*.draft", "toolchains/.*.draft", "reproduced/*")
    return [path for pattern in patterns for path in home.data.glob(pattern) if not home.leased(path.name)]


def collect(home: Home, *, newest: int = 0, dry_run: bool = False) -> Collected:
    """Waits for builds and benchmarks that are under way, but not for servers."""
    store, done = Store(home), Collected()
    with home.lock("gc", "building or measuring"):
        ids = store.ids()
        for id in sorted(set(ids) - _kept(home, store, ids, newest)):
            with suppress(WorkError), store.lock_unused(id):
                done.builds.append(id)
                done.bytes += _size(store.builds / id)
                if not dry_run:
                    files.discard(store.builds / id)
        gone = set(done.builds)
        kept = (build for build in store.each() if build.path.name not in gone)
        for folder, users in manage.users(kept, sorted(home.toolchains.glob("[!.]*"))).items():
            added = folder.is_symlink() or (folder / container.MARKER).exists()
            if not added and not users and not home.leased(folder.name):
                done.toolchains.append(folder.name)
                done.bytes += _size(folder)
                if not dry_run:
                    manage.remove(home, folder.name)
        for path in _leftovers(home):
            done.bytes += _size(path)
            if not dry_run:
                files.remove_tree(path)
        with ExitStack() as stack:  # taking a scratch folder clears it
            for _ in () if dry_run else list(home.work.glob("*")):
                stack.enter_context(store.scratch())
    return done
