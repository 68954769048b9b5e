"""Where a recipe's changes are written. A shipped recipe gets an overlay in the user's own folder."""

import shutil
from pathlib import Path

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.home import SHIPPED, Home
from rocmforge.recipe import load, lookup
from rocmforge.recipe.edit import RecipeEditor
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore


def fingerprint(recipe: Recipe) -> str:
    """Changes when the commit or the patches do."""
    local = [path for entry in recipe.entries for path in patchstore.local_files(entry)]
    pinned = [entry.keys for entry in recipe.entries if not (entry.keys.file or entry.keys.series)]
    return files.digest(recipe.commit, pinned, [files.file_sha256(path) for path in local if path.is_file()])[:16]


def own_path(home: Home, recipe: Recipe) -> Path:
    """A shipped recipe is never written to: it gets an overlay of the same name."""
    return (home.config / "recipes" / recipe.path.name).resolve() if lookup.is_shipped(recipe.path) else recipe.path


def text_of(home: Home, recipe: Recipe) -> RecipeEditor:
    path = own_path(home, recipe)
    if path == recipe.path:
        return RecipeEditor(path)
    if path.exists():
        raise InputError(f"{path} already overlays this recipe", f"name it as {recipe.name}, not by its path")
    note = f"# Overlays the shipped recipe. `rocmforge reset {recipe.name}` goes back to that.\n"
    text = RecipeEditor(path, f"{note}extends: {recipe.name}\noverlay: {fingerprint(recipe)}\n".encode())
    text.set(["description"], recipe.description or None)
    return text


def stale(home: Home, recipe: Recipe) -> str | None:
    """A warning, if this is an overlay and the shipped recipe under it has changed."""
    shipped = SHIPPED / "recipes" / recipe.path.name
    if recipe.overlay and shipped.exists() and fingerprint(load.load(home, shipped)) != recipe.overlay:
        return f"the shipped {recipe.name} has changed since your overlay; back to it: rocmforge reset {recipe.name}"
    return None


def reset(recipe: Recipe) -> Path:
    """Set an overlay aside with its patches, and give the folder that they went to. Call within `save.editing`."""
    if not recipe.overlay:
        raise InputError(f"{recipe.path} is not an overlay of a shipped recipe", "there is nothing to go back to")
    aside = recipe.path.parent / f"{recipe.name}.before-{fingerprint(recipe)}"
    aside.mkdir(exist_ok=True)
    folders = list(recipe.path.parent.glob(f"{recipe.name}.patches*"))
    for folder in folders:  # copied, so that the overlay has its patches beside it at every moment
        files.remove_tree(aside / folder.name)
        shutil.copytree(folder, aside / folder.name, symlinks=True)
    recipe.path.replace(aside / recipe.path.name)
    for folder in folders:
        files.remove_tree(folder)
    return aside
