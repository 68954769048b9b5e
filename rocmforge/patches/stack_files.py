"""Decides which files and list items hold a changed stack."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.plan import public_url
from rocmforge.recipe import load, lookup
from rocmforge.recipe.model import PatchEntry, Recipe
from rocmforge.source import patchstore
from rocmforge.source.patchfile import Change

Item = int | dict[str, Any]  # an item of the recipe's list as it stands, by its place, or a new one
INHERITED = -1


@dataclass(frozen=True)
class StackItem:
    """A patch of the new stack. `was` is the one it stands for; it is `intact` if that one's file still serves."""

    change: Change
    was: Change | None = None
    intact: bool = False


@dataclass(frozen=True)
class Revision:
    """What a recipe becomes. `lead` is an item for published patches that go before the slots."""

    commit: str
    build: int | None
    tree: str
    slots: Sequence[StackItem]
    lead: dict[str, Any] | None = None


@dataclass
class FileEdits:
    items: list[Item] = field(default_factory=list)
    files: dict[str, bytes | None] = field(default_factory=dict)  # None deletes
    inherit: bool = True


def relative(path: Path, recipe: Path) -> str:
    near = path.is_relative_to(recipe.parent.parent)
    if near:
        return os.path.relpath(path, recipe.parent)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _mail(slot: StackItem) -> bytes:
    """A copy of a published patch says where it came from, so that a withdrawal still reaches it."""
    change, was = slot.change, slot.was
    preamble = change.preamble
    if was and was.published and preamble.startswith(b"From ") and b"\nX-Origin: " not in preamble:
        preamble = preamble.replace(b"\n", f"\nX-Origin: {was.sha256} {public_url(was.published)}\n".encode(), 1)
    return preamble + change.diff


def _file_name(slot: StackItem, number: int) -> str:
    return patchstore.file_name(re.sub(r"^(\d+-)+|\.(patch|diff|mbox)\b", "", slot.change.name), number)


def flat(folder: Path, path: Path, revision: Revision) -> FileEdits:
    """The whole stack as one folder of files."""
    written = {str(folder / _file_name(slot, number)): _mail(slot) for number, slot in enumerate(revision.slots, 1)}
    return FileEdits([{"series": relative(folder, path)}] if written else [], dict(written), inherit=False)


def _shared(home: Home, recipe: Recipe) -> set[Path]:
    """Patch files that other recipes use, and that would not move to the new commit with this one."""
    paths = set()
    for file in {*recipe.path.parent.glob("*.y*ml"), *lookup.available(home, "recipes").values()}:
        if file.resolve() != recipe.path and not lookup.is_shipped(file):
            try:
                other = load.load(home, file)
                follows = other.locations.get("source") == recipe.locations.get("source")
                entries = [entry for entry in other.entries if entry.file != recipe.path or not follows]
                paths |= {path.resolve() for entry in entries for path in patchstore.local_files(entry)}
            except InputError:
                continue  # not a recipe, or one that is broken already
    return paths


def _quilt(listing: Path, names: list[str]) -> bytes:
    """A series file with these names, and each old line with the comments above it."""
    blocks, pending = {}, ""
    for line in files.text(listing.read_bytes()).splitlines() if listing.exists() else ():
        pending += f"{line}\n"
        if name := patchstore.series_line(line)[0]:
            blocks[name], pending = pending, ""
    return ("".join(blocks.get(name, f"{name}\n") for name in names) + pending).encode()


class _InPlace:
    def __init__(self, home: Home, recipe: Recipe, path: Path, old: Sequence[Change]) -> None:
        self.path = path
        self.writes = FileEdits()
        self.folder = path.with_suffix(".patches")  # for a new patch: that of the one before it
        self.entries: dict[int, PatchEntry] = {}
        self.item_of: dict[int | None, int] = {}
        self.changes: dict[int, list[Change]] = {}
        for change in old:
            entry = recipe.entries[change.entry or 0]
            item = entry.item[1] if entry.item and entry.item[0] == path else INHERITED
            self.entries[item], self.item_of[change.entry] = entry, item
            self.changes.setdefault(item, []).append(change)
        shared = _shared(home, recipe)
        # The items whose files may be rewritten: this recipe's alone, and one for each patch.
        self.own: dict[int, list[Path]] = {}
        for item, entry in self.entries.items():
            found = patchstore.local_files(entry) if entry.file == path and not entry.keys.sha256 else []
            alone = not any(file.resolve() in shared or lookup.is_shipped(file) for file in found)
            if alone and len(found) == len(self.changes[item]):
                self.own[item] = found

    def runs(self, slots: Sequence[StackItem]) -> list[tuple[int | None, list[StackItem]]]:
        """The slots by the item that holds them. A new patch joins a folder before it, or else stands alone."""
        runs: list[tuple[int | None, list[StackItem]]] = []
        for slot in slots:
            last = runs[-1][0] if runs else None
            joins = last is not None and last in self.own and bool(self.entries[last].keys.series)
            item = self.item_of[slot.was.entry] if slot.was else last if joins else None
            if item is None or item != last:
                runs.append((item, []))
            runs[-1][1].append(slot)
        return runs

    def add(self, slot: StackItem, position: int) -> Path:
        names = (self.folder / _file_name(slot, number) for number in count(position))
        file = next(name for name in names if not name.exists() and str(name) not in self.writes.files)
        self.writes.files[str(file)] = _mail(slot)
        return file

    def rewrite(self, item: int, slots: list[StackItem], position: int) -> None:
        before = self.own[item]
        self.folder = before[0].parent
        after = []
        for number, slot in enumerate(slots, position):
            after.append(before[self.changes[item].index(slot.was)] if slot.was else self.add(slot, number))
            if slot.change is slot.was:
                del self.writes.files[str(after[-1])]
            else:
                self.writes.files[str(after[-1])] = _mail(slot)
        if series := self.entries[item].keys.series:
            listing = patchstore.series_listing(Path(series))
            if after != before and (listing.exists() or after != sorted(after)):
                names = [os.path.relpath(file, listing.parent) for file in after]
                self.writes.files[str(listing)] = _quilt(listing, names)

    def plan(self, revision: Revision) -> FileEdits | None:
        runs = self.runs(revision.slots)
        items = [item for item, _ in runs if item is not None]
        inherits = INHERITED in self.changes and not revision.lead
        if len(set(items)) < len(items) or inherits != (INHERITED in items) or (inherits and runs[0][0] != INHERITED):
            return None
        self.writes.inherit = not revision.lead
        self.writes.files = {str(file): None for found in self.own.values() for file in found}  # unless kept below
        position = 1
        for item, slots in runs:
            if item is None:
                self.writes.items.append({"file": relative(self.add(slots[0], position), self.path)})
            elif item in self.own:
                self.rewrite(item, slots, position)
            elif [slot.was for slot in slots if slot.intact] != self.changes[item]:
                return None
            if item is not None and item != INHERITED:
                self.writes.items.append(item)
            position += len(slots)
        return self.writes


def in_place(home: Home, recipe: Recipe, path: Path, old: Sequence[Change], revision: Revision) -> FileEdits | None:
    """Keep the recipe's items and file names. None if a file that is not its own would have to change."""
    return _InPlace(home, recipe, path, old).plan(revision)
