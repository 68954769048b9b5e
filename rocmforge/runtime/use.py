"""The build whose binaries are on the PATH.

Each `use` writes a numbered folder of commands, and then turns the link `bin` to it with one rename.
`rollback` turns it to the folder before, so the folders up to the current one are the history.
"""

import os
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.runtime import shims
from rocmforge.store.builds import Build, Store

FOLLOWS = ".follows"


@dataclass(frozen=True)
class InUse:
    id: str
    path: Path  # what must be on the PATH
    commands: list[str]


def locked(home: Home) -> AbstractContextManager[int]:
    return home.lock("use", "changing the build in use")


def _current(home: Home) -> Path:
    return home.in_use


def history(home: Home) -> list[Path]:
    """The folder in use, and then those that rollbacks would go to, as far as their builds are still here."""
    if not _current(home).is_symlink():
        return []
    now, store = _current(home).resolve(), Store(home)
    earlier = [path for path in now.parent.glob("[0-9]*") if int(path.name) < int(now.name)]
    return [now, *(path for path in sorted(earlier, reverse=True) if store.get(shims.target(path).id))]


def ids(home: Home) -> list[str]:
    """The build in use, and the one that `rollback` would go to."""
    return [shims.target(folder).id for folder in history(home)[:2]]


def _is_ours(home: Home, link: Path) -> bool:
    return link.is_symlink() and link.readlink().parent == _current(home)


def _switch(home: Home, folder: Path) -> InUse:
    current, commands = _current(home), sorted(path.name for path in folder.glob("[!.]*"))
    links = [home.bin / name for name in commands] if home.bin else []
    taken = [link for link in links if os.path.lexists(link) and not _is_ours(home, link)]
    if taken or (current.exists() and not current.is_symlink()):
        raise InputError(f"{[*taken, current][0]} exists, and rocmforge did not put it there", "move it away")
    for link in links:
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(current / link.name)
    draft = current.with_name(".bin.draft")
    draft.unlink(missing_ok=True)
    draft.symlink_to(folder.relative_to(home.data))
    draft.replace(current)
    files.sync(home.data)
    for link in home.bin.iterdir() if home.bin else ():
        if _is_ours(home, link) and link.name not in commands:
            link.unlink()
    return InUse(shims.target(folder).id, home.bin or current, commands)


def use(home: Home, build: Build, follows: str | None = None) -> InUse:
    """`follows` is a recipe whose promotion by `nightly` is to be used in turn."""
    id = Store(home).id_of(build)
    with locked(home), home.lease(id):
        past = history(home)
        target = shims.target(past[0]) if past else None
        again = target and (target.id, target.env) == (id, build.env)
        folder = past[0] if again else home.generations / f"{int(past[0].name) + 1 if past else 1:06}"
        if not again:
            files.remove_tree(folder)  # what a rollback or a kill left
        shims.write(home, folder, build)
        files.write_atomic(folder / FOLLOWS, (follows or "").encode())
        return _switch(home, folder)


def rollback(home: Home) -> InUse:
    """It also ends `--follow`, so that the next night does not undo it."""
    with locked(home):
        if len(past := history(home)) < 2:
            raise InputError("no other build was in use before", "name one: rocmforge use BUILD")
        files.write_atomic(past[1] / FOLLOWS, b"")
        return _switch(home, past[1])


def follow(home: Home, name: str) -> None:
    """After a recipe's promotion."""
    past = history(home)
    if past and (past[0] / FOLLOWS).read_text() == name and (build := Store(home).named(name)):
        use(home, build, name)


def shadowed(now: InUse) -> str | None:
    """Why typing a command would not start the build in use."""
    for name in now.commands:
        found = shutil.which(name)
        if found is None or os.path.realpath(found) != os.path.realpath(now.path / name):
            return f"{f'{found} comes first' if found else f'{now.path} is not'} on your PATH"
    return None
