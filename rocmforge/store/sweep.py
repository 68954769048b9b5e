"""Deletes the builds that are not to be kept, and what killed commands left."""

import os
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rocmforge import files
from rocmforge.errors import WorkError
from rocmforge.store.builds import Store


@dataclass
class Collected:
    """What `gc` removed, or would remove."""

    builds: list[str] = field(default_factory=list)
    toolchains: list[str] = field(default_factory=list)
    bytes: int = 0


def size(folder: Path) -> int:
    """The bytes of all files below a folder."""
    return sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)


def sweep(store: Store, roots: Collection[str], *, dry_run: bool) -> Collected:
    """Delete every build but the roots and those that are running. Hold the home's gc lock."""
    home, done = store.home, Collected()
    for id in (id for id in store.ids() if id not in roots):
        with suppress(WorkError), store.lock_unused(id):
            done.builds.append(id)
            done.bytes += size(store.builds / id)
            if not dry_run:
                files.discard(store.builds / id)
    drafts = (path for folder in (home.builds, home.toolchains) for path in folder.glob(".*.draft"))
    for path in (*drafts, *home.reproduced.glob("*"), *home.replaced.glob("*")):
        if not home.leased(path.name):
            done.bytes += size(path)
            if not dry_run:
                files.remove_tree(path)
    with ExitStack() as stack:  # taking a scratch folder clears it
        for _ in () if dry_run else list(home.work.glob("*")):
            stack.enter_context(store.scratch())
    return done
