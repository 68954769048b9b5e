"""Writes a changed stack back to a recipe and its patch files, all or nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from rocmforge import files
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.patches import overlay, stack_files
from rocmforge.patches.stack_files import FileEdits, Revision
from rocmforge.recipe import load
from rocmforge.recipe.edit import RecipeEditor
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, tree
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change


class _Journal(msgspec.Struct):
    interim: bytes
    final: bytes
    files: dict[str, bytes | None]


def _render(home: Home, recipe: Recipe, revision: Revision, writes: FileEdits, *, keep_old: bool) -> bytes:
    text = overlay.text_of(home, recipe)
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
    if not (
        path.exists() and any(str(folder.name) in str(item) for item in RecipeEditor(path).data.get("patches", ()))
    ):
        files.remove_tree(folder)


@contextmanager
def editing(home: Home, recipe: Recipe) -> Iterator[Recipe]:
    """Hold a recipe against other writers, and give it as it is now."""
    path = overlay.own_path(home, recipe)
    with home.lock(f"recipe-{files.digest(str(path))[:32]}", f"changing {recipe.name}"):
        _finish(path)
        yield load.load(home, path if path.exists() else recipe.path)


def save(home: Home, recipe: Recipe, old: Sequence[Change], revision: Revision) -> Path:
    """Call within `editing`. `old` is the stack that the revision was made from.

    At every moment, the recipe names a complete old stack or a complete new one.
    """
    now = load.load(home, recipe.path)
    if now.commit != recipe.commit or list(
        tree.prepare(GitStore(home), msgspec.structs.replace(now, trees=())).changes
    ) != list(old):
        raise WorkError(f"{recipe.path} was changed meanwhile, and is left as it is", "run the command again")
    path = overlay.own_path(home, recipe)
    writes = stack_files.in_place(home, recipe, path, old, revision)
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
        writes = stack_files.flat(next(folder for folder in names if not folder.exists()), path, revision)
    final = _render(home, recipe, revision, writes, keep_old=keep_old and not recipe.overlay)
    in_use = {str(file) for entry in recipe.entries for file in patchstore.local_files(entry)}
    folders = {
        str(patchstore.series_listing(Path(entry.keys.series)).parent) for entry in recipe.entries if entry.keys.series
    }
    if any(name in in_use or os.path.dirname(name) in folders for name in writes.files):
        # Files that the recipe names must change. So it first moves, with one rename, to a copy of the new stack.
        copy = stack_files.flat(_pending(path) / revision.tree[:12], path, revision)
        interim = _render(home, recipe, revision, copy, keep_old=True)
        _put(
            copy.files | {str(_pending(path) / "journal"): msgspec.json.encode(_Journal(interim, final, writes.files))}
        )
        files.write_atomic(path, interim)
        _finish(path)
    else:
        _put(writes.files | {str(path): final})
    return path
