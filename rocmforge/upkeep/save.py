"""Writes a changed stack back to a recipe and its patch files, all or nothing."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.home import SHIPPED, Home
from rocmforge.plan import public_url
from rocmforge.recipe import load, lookup
from rocmforge.recipe.edit import Text
from rocmforge.recipe.model import Recipe
from rocmforge.source import patches
from rocmforge.source.patchfile import Change

Item = int | dict[str, Any]


@dataclass(frozen=True)
class Slot:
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
    slots: Sequence[Slot]
    lead: dict[str, Any] | None = None


@dataclass
class _Writes:
    items: list[Item] = field(default_factory=list)
    files: dict[str, bytes | None] = field(default_factory=dict)  # None deletes
    inherit: bool = True


class _Journal(msgspec.Struct):
    interim: bytes
    final: bytes
    files: dict[str, bytes | None]


def fingerprint(recipe: Recipe) -> str:
    """Changes when the commit or the patches do."""
    local = [path for entry in recipe.entries for path in patches.local_files(entry)]
    pinned = [entry.keys for entry in recipe.entries if not (entry.keys.file or entry.keys.series)]
    return files.digest(recipe.commit, pinned, [files.file_sha256(path) for path in local if path.is_file()])[:16]


def own_path(home: Home, recipe: Recipe) -> Path:
    """A shipped recipe is never written to: it gets an overlay of the same name."""
    return (home.config / "recipes" / recipe.path.name).resolve() if lookup.is_shipped(recipe.path) else recipe.path


def text_of(home: Home, recipe: Recipe) -> Text:
    path = own_path(home, recipe)
    if path == recipe.path:
        return Text(path)
    if path.exists():
        raise InputError(f"{path} already overlays this recipe", f"name it as {recipe.name}, not by its path")
    note = f"# Overlays the shipped recipe. `rocmforge reset {recipe.name}` goes back to that.\n"
    text = Text(path, f"{note}extends: {recipe.name}\noverlay: {fingerprint(recipe)}\n".encode())
    text.set(["description"], recipe.description or None)
    return text


def overlaid(home: Home, recipe: Recipe) -> Recipe | None:
    """The shipped recipe under an overlay."""
    shipped = SHIPPED / "recipes" / recipe.path.name
    return load.load(home, shipped) if recipe.overlay and shipped.exists() else None


def stale_overlay(home: Home, recipe: Recipe) -> str | None:
    if (shipped := overlaid(home, recipe)) and fingerprint(shipped) != recipe.overlay:
        return f"the shipped {recipe.name} has changed since your overlay; back to it: rocmforge reset {recipe.name}"
    return None


def reset(home: Home, recipe: Recipe) -> Path:
    """Set an overlay aside with its patches, and give the folder that they went to."""
    if not recipe.overlay:
        raise InputError(f"{recipe.path} is not an overlay of a shipped recipe", "there is nothing to go back to")
    with editing(home, recipe):
        aside = recipe.path.parent / f"{recipe.name}.before-{fingerprint(recipe)}"
        aside.mkdir(exist_ok=True)
        recipe.path.replace(aside / recipe.path.name)
        if (folder := recipe.path.with_suffix(".patches")).exists():
            files.remove_tree(aside / folder.name)
            folder.rename(aside / folder.name)
    return aside


def relative(path: Path, recipe: Path) -> str:
    near = path.is_relative_to(recipe.parent.parent)
    if near:
        return os.path.relpath(path, recipe.parent)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _mail(slot: Slot) -> bytes:
    """A copy of a published patch says where it came from, so that a withdrawal still reaches it."""
    change, was = slot.change, slot.was
    preamble = change.preamble
    if was and was.published and preamble.startswith(b"From ") and b"\nX-Origin: " not in preamble:
        preamble = preamble.replace(b"\n", f"\nX-Origin: {was.sha256} {public_url(was.published)}\n".encode(), 1)
    return preamble + change.diff


def _series(folder: Path, slots: Sequence[Slot]) -> dict[str, bytes | None]:
    names = (re.sub(r"^(\d+-)+|\.(patch|diff|mbox)\b", "", slot.change.name) for slot in slots)
    return {
        str(folder / patches.file_name(name, number)): _mail(slot)
        for number, (name, slot) in enumerate(zip(names, slots, strict=True), 1)
    }


def _shared(home: Home, recipe: Recipe) -> set[Path]:
    """Patch files that other recipes use at a commit of their own."""
    paths = set()
    for other in {*recipe.path.parent.glob("*.y*ml"), *lookup.available(home, "recipes").values()}:
        if other.resolve() != recipe.path and not lookup.is_shipped(other):
            try:
                entries = [entry for entry in load.load(home, other).entries if entry.file != recipe.path]
                paths |= {path.resolve() for entry in entries for path in patches.local_files(entry)}
            except InputError:
                continue  # not a recipe, or one that is broken already
    return paths


def _quilt(listing: Path, names: list[str]) -> bytes:
    """A series file with these names, and each old line with the comments above it."""
    blocks, pending = {}, ""
    for line in listing.read_text("utf-8-sig").splitlines() if listing.exists() else ():
        pending += f"{line}\n"
        if name := patches.series_name(line):
            blocks[name], pending = pending, ""
    return ("".join(blocks.get(name, f"{name}\n") for name in names) + pending).encode()


def _in_place(home: Home, recipe: Recipe, path: Path, old: Sequence[Change], revision: Revision) -> _Writes | None:
    """Keep the recipe's items and file names, if only its own files have to change."""
    shared = _shared(home, recipe)
    writes = _Writes()

    def editable(index: int) -> bool:
        entry = recipe.entries[index]
        own = entry.file == path and not entry.keys.sha256 and (found := patches.local_files(entry))
        single = sum(change.entry == index for change in old) == len(found) if own else False
        return single and shared.isdisjoint(file.resolve() for file in found) and not any(map(lookup.is_shipped, found))

    def item(index: int | None) -> int | None:
        """Its place in this file's list; -1 if it is inherited."""
        if index is None:
            return None
        listed = recipe.entries[index].item
        return listed[1] if listed and listed[0] == path else -1

    folder = path.with_suffix(".patches")
    kept: set[Path] = set()
    groups: list[tuple[int | None, list[Slot]]] = []
    for slot in revision.slots:
        number = item(slot.was.entry) if slot.was else None
        last = groups[-1][1][0].was if groups else None
        if (
            number is None
            and last
            and last.entry is not None
            and recipe.entries[last.entry].keys.series
            and editable(last.entry)
        ):
            number = groups[-1][0]  # a new patch joins the folder before it
        if groups and number is not None and groups[-1][0] == number:
            groups[-1][1].append(slot)
        else:
            groups.append((number, [slot]))
    numbers = [number for number, _ in groups if number is not None]
    inherits = any(item(change.entry) == -1 for change in old) and not revision.lead
    if len(set(numbers)) < len(numbers) or inherits != (-1 in numbers) or (inherits and groups[0][0] != -1):
        return None

    def add(slot: Slot, into: Path, position: int) -> Path:
        name = re.sub(r"^\d+-|\.patch$", "", slot.change.name)
        free = (into / patches.file_name(name, number) for number in range(position, position + 10_000))
        target = next(target for target in free if not target.exists() and str(target) not in writes.files)
        writes.files[str(target)] = _mail(slot)
        return target

    position = 0
    for number, slots in groups:
        index = slots[0].was.entry if slots[0].was else None
        if number is None or index is None:
            writes.items.append({"file": relative(add(slots[0], folder, position + 1), path)})
        elif number != -1 and editable(index):
            entry = recipe.entries[index]
            before = dict(
                zip((id(change) for change in old if change.entry == index), patches.local_files(entry), strict=True)
            )
            folder = next(iter(before.values())).parent
            paths = [
                before[id(slot.was)] if slot.was else add(slot, folder, position + at)
                for at, slot in enumerate(slots, 1)
            ]
            writes.files |= {
                str(file): _mail(slot)
                for file, slot in zip(paths, slots, strict=True)
                if slot.was and slot.change is not slot.was
            }
            kept |= set(paths)
            if entry.keys.series:
                listing = patches.series_listing(Path(entry.keys.series))
                if paths != list(before.values()) and (listing.exists() or paths != sorted(paths)):
                    writes.files[str(listing)] = _quilt(
                        listing, [os.path.relpath(file, listing.parent) for file in paths]
                    )
            writes.items.append(number)
        elif all(slot.intact for slot in slots) and [slot.was for slot in slots] == [
            change for change in old if item(change.entry) == number
        ]:
            writes.items += [number] if number != -1 else []
        else:
            return None
        position += len(slots)
    for index in {change.entry for change in old if change.entry is not None and editable(change.entry)}:
        entry = recipe.entries[index]
        gone = [file for file in patches.local_files(entry) if file not in kept]
        writes.files |= dict.fromkeys(map(str, gone))
    writes.inherit = not revision.lead
    return writes


def _flat(folder: Path, path: Path, revision: Revision) -> _Writes:
    """The whole stack as one folder of files."""
    items: list[Item] = [{"series": relative(folder, path)}] if revision.slots else []
    return _Writes(items, _series(folder, revision.slots), inherit=False)


def _render(home: Home, recipe: Recipe, revision: Revision, writes: _Writes, *, keep_old: bool) -> bytes:
    text = text_of(home, recipe)
    if revision.commit != recipe.commit:
        text.set(["source", "commit"], revision.commit)
        text.set(["source", "build"], str(revision.build) if revision.build else None)
    if recipe.trees or recipe.overlay or text.path != recipe.path:
        text.set(["tree"], revision.tree)
    if not writes.inherit and any(not entry.item or entry.item[0] != text.path for entry in recipe.entries):
        text.set(["inherit_patches"], "off")
    text.set_patches([*filter(None, [revision.lead]), *writes.items], keep_old=keep_old)
    return text.encode()


def _pending(path: Path) -> Path:
    return path.with_name(f".{path.stem}.pending")


def _put(changes: dict[str, bytes | None]) -> None:
    for name, data in changes.items():
        if data is None:
            Path(name).unlink(missing_ok=True)
        elif not Path(name).exists() or Path(name).read_bytes() != data:
            files.write_atomic(Path(name), data)


def _finish(path: Path) -> None:
    """Complete a save that was cut short, or clear away one that never took effect."""
    folder = _pending(path)
    if not folder.exists():
        return
    if (folder / "journal").exists() and path.exists():
        journal = msgspec.json.decode((folder / "journal").read_bytes(), type=_Journal)
        if path.read_bytes() == journal.interim:
            _put(journal.files)
            files.write_atomic(path, journal.final)
    if not (path.exists() and any(str(folder.name) in str(item) for item in Text(path).data.get("patches", ()))):
        files.remove_tree(folder)


@contextmanager
def editing(home: Home, recipe: Recipe) -> Iterator[Recipe]:
    """Hold a recipe against other writers, and give it as it is now."""
    path = own_path(home, recipe)
    with home.lock(f"recipe-{files.digest(str(path))[:32]}", f"changing {recipe.name}"):
        _finish(path)
        yield load.load(home, path if path.exists() else recipe.path)


def save(home: Home, recipe: Recipe, old: Sequence[Change], revision: Revision) -> Path:
    """Call within `editing`. At every moment, the recipe names a complete old stack or a complete new one."""
    if fingerprint(load.load(home, recipe.path)) != fingerprint(recipe):
        raise WorkError(f"{recipe.path} was changed meanwhile, and is left as it is", "run the command again")
    path = own_path(home, recipe)
    writes = _in_place(home, recipe, path, old, revision)
    keep_old = writes is None or revision.lead is not None
    if writes is None:
        # Copies of published patches stay out of a folder that may be the user's own repo.
        theirs = any(slot.was and slot.was.published for slot in revision.slots) and not path.is_relative_to(
            home.config.resolve()
        )
        stem = (
            home.config.resolve() / "overlays" / f"{path.stem}-{files.digest(str(path))[:8]}"
            if theirs
            else path.with_suffix("")
        )
        names = (Path(f"{stem}.patches{f'-{number}' * (number > 1)}") for number in range(1, 10_000))
        writes = _flat(next(folder for folder in names if not folder.exists()), path, revision)
    final = _render(home, recipe, revision, writes, keep_old=keep_old and not recipe.overlay)
    in_use = {str(file) for entry in recipe.entries for file in patches.local_files(entry)}
    folders = {
        str(patches.series_listing(Path(entry.keys.series)).parent) for entry in recipe.entries if entry.keys.series
    }
    if any(name in in_use or os.path.dirname(name) in folders for name in writes.files):
        # Files that the recipe names must change. So it first moves, with one rename, to a copy of the new stack.
        copy = _flat(_pending(path) / revision.tree[:12], path, revision)
        interim = _render(home, recipe, revision, copy, keep_old=True)
        _put(
            copy.files | {str(_pending(path) / "journal"): msgspec.json.encode(_Journal(interim, final, writes.files))}
        )
        files.write_atomic(path, interim)
        _finish(path)
    else:
        _put(writes.files | {str(path): final})
    return path
