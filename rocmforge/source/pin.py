"""Moves a recipe to another upstream commit."""

import re

import msgspec

from rocmforge.home import Home
from rocmforge.recipe.model import Recipe
from rocmforge.source.gitstore import GitStore


def moved(recipe: Recipe, commit: str, ref: str | None = None) -> Recipe:
    """The recipe at a commit. Its `tree` and build number no longer apply, but a tag bN gives one."""
    if commit == recipe.commit:
        return recipe
    tag = re.fullmatch(r"b(\d{1,6})", ref or commit)
    return msgspec.structs.replace(recipe, commit=commit, build=int(tag[1]) if tag else None, trees=())


def at(home: Home, recipe: Recipe, ref: str) -> Recipe:
    return moved(recipe, GitStore(home).resolve(ref, recipe.repo, recipe.mirrors), ref)
