"""Finished builds, by id, and the references that name them."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from rocmforge import files, manifest
from rocmforge.errors import InputError, WorkError, suggest
from rocmforge.home import Home
from rocmforge.manifest import Manifest, Output
from rocmforge.wording import abbrev

FORMAT = 1
MIN_PREFIX = 4


class Request(msgspec.Struct, frozen=True):
    """The recipe's file and the options that a build was asked for with, for `nightly` to repeat."""

    recipe: str = ""
    rocm: str | None = None
    toolchain: str | None = None
    gfx: str | None = None


class Reference(msgspec.Struct, frozen=True):
    """A recipe's newest good build, the one before it, and the environment to run it in."""

    id: str
    env: dict[str, str] = {}
    previous: str | None = None
    request: Request = Request()


class Local(msgspec.Struct, frozen=True):
    """What a build needs of this machine. It stays out of the manifest."""

    toolchain: dict[str, Any] | None = None
    env: dict[str, str] = {}
    installed: bool = False  # it came as binaries, and was not compiled here
    extras: tuple[Output, ...] = ()  # the runtime that came with it

    def write(self, folder: Path) -> None:
        (folder / "local.json").write_bytes(msgspec.json.encode(self))


@dataclass(frozen=True)
class Build:
    path: Path
    reference: Reference | None = field(default=None, compare=False)

    @property
    def manifest_path(self) -> Path:
        return self.path if self.path.is_file() else self.path / manifest.LOCATION

    @cached_property
    def manifest(self) -> Manifest:
        return manifest.read(self.manifest_path)

    @cached_property
    def local(self) -> Local:
        path = self.path / "local.json"
        return msgspec.json.decode(path.read_bytes(), type=Local) if path.exists() else Local()

    @property
    def env(self) -> dict[str, str]:
        return (self.reference or self.local).env

    @property
    def variables(self) -> dict[str, str]:
        """As its binaries would find them: the caller's own win."""
        return self.env | dict(os.environ)

    def with_env(self, env: dict[str, str]) -> "Build":
        return Build(self.path, Reference(self.path.name, env))

    def folder(self) -> Path:
        if self.path.is_file():
            raise InputError(f"{self.path} is a manifest without its binaries", "name a build")
        return self.path


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.builds = home.builds
        self.refs = home.refs
        self.marker = home.data / "format"
        if self.marker.exists() and int(self.marker.read_text()) > FORMAT:
            raise InputError(f"{home.data} was written by a newer rocmforge", "upgrade rocmforge")

    def ids(self) -> list[str]:
        return sorted(path.name for path in self.builds.glob("[0-9a-f]*"))

    def get(self, id: str) -> Build | None:
        return Build(self.builds / id) if (self.builds / id).is_dir() else None

    def each(self) -> Iterator[Build]:
        return (Build(self.builds / id) for id in self.ids())

    def references(self) -> dict[str, Reference]:
        return {path.stem: found for path in sorted(self.refs.glob("*.json")) if (found := self.reference(path.stem))}

    def reference(self, name: str) -> Reference | None:
        try:
            return (
                None if "/" in name else msgspec.json.decode((self.refs / f"{name}.json").read_bytes(), type=Reference)
            )
        except FileNotFoundError:
            return None

    def named(self, name: str) -> Build | None:
        reference = self.reference(name)
        return Build(self.builds / reference.id, reference) if reference and self.get(reference.id) else None

    def before(self, build: Build) -> Build | None:
        """The build that this one replaced under its recipe's name."""
        return self.get(build.reference.previous) if build.reference and build.reference.previous else None

    def request(self, name: str, given: Request) -> Request:
        """What is not given is as in the recipe's last build."""
        last = reference.request if (reference := self.reference(name)) else Request()
        chooser = given if given.rocm or given.toolchain else last
        return Request(given.recipe, chooser.rocm, chooser.toolchain, given.gfx or last.gfx)

    def set_reference(self, name: str, id: str, env: dict[str, str], request: Request) -> Reference:
        with self.home.lock("refs", "changing references"):
            old = self.reference(name)
            new = Reference(id, env, (old.previous if old.id == id else old.id) if old else None, request)
            if new != old:
                files.write_atomic(self.refs / f"{name}.json", files.pretty_json(new))
        return new

    def find(self, what: str, ids: list[str] | None = None) -> Build:
        """By a recipe's name, an id or its prefix, or the path of a folder, a binary or a manifest.

        Who looks up many passes `ids()`, so that the store is listed once.
        """
        if build := self.named(what):
            return build
        if re.fullmatch(f"[0-9a-f]{{{MIN_PREFIX},}}", what):
            ids = ids or self.ids()
            matches = ids[bisect_left(ids, what) : bisect_left(ids, f"{what}g")]
            if len(matches) > 1:
                raise InputError(f"{what} starts {len(matches)} ids", "give more digits")
            if matches:
                build = Build(self.builds / matches[0])
                own = self.reference(build.manifest.recipe)
                return Build(build.path, own if own and own.id == matches[0] else None)
        path = Path(what).resolve()
        if path.is_file() and path.suffix == ".json" and not path.match(manifest.LOCATION):
            return Build(path)
        if path.exists():
            for folder in (path, *path.parents[:2]):
                if (folder / manifest.LOCATION).is_file():
                    return Build(folder)
            if path.is_file():
                return Build(path)
        fix = (
            suggest(what, references)
            if (references := self.references())
            else "build one first: rocmforge build RECIPE"
        )
        raise InputError(f"no build is called {what}", fix)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the store's file system. What a dead process left in it is cleared."""
        with files.first_free(self.home.lock_file("work"), count()) as number:
            folder = self.home.work / str(number)
            files.remove_tree(folder)
            folder.mkdir(parents=True)
            try:
                yield folder
            finally:
                files.remove_tree(folder)

    def build_lock(self, id: str) -> AbstractContextManager[int]:
        return self.home.lock(f"build-{id}", "making this build")

    def add(self, staged: Path, id: str) -> Build:
        """Move a checked build in, unless that id is here already. Call within `build_lock`."""
        if stored := self.get(id):
            return stored
        for path in (*staged.rglob("*"), staged):
            if not path.is_symlink():
                files.sync(path)
        if not self.marker.exists():
            files.write_atomic(self.marker, b"%d\n" % FORMAT)
        self.builds.mkdir(exist_ok=True)
        staged.rename(self.builds / id)
        files.sync(self.builds)
        return Build(self.builds / id)

    def id_of(self, build: Build) -> str:
        if build.path.parent != self.builds:
            raise InputError(f"{build.path} is not in the store", "see `rocmforge list`")
        return build.path.name

    def lock_unused(self, id: str) -> AbstractContextManager[int]:
        """Fails if a program runs from a build, and else keeps any from starting."""

        def refuse() -> None:
            raise WorkError(f"{abbrev(id)} is in use", "stop the programs that run from it")

        return self.home.unleased(id, refuse)

    def remove(self, build: Build) -> None:
        """Delete a build, and the references to it."""
        id = self.id_of(build)
        with self.lock_unused(id), self.home.lock("refs", "changing references"):
            for name, reference in self.references().items():
                if reference.id == id:
                    (self.refs / f"{name}.json").unlink()
            files.discard(build.path)
