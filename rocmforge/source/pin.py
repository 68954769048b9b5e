"""Moves a recipe to another upstream commit."""

import re

import msgspec

from rocmforge.home import Home
from rocmforge.recipe.model import Recipe
from rocmforge.source.gitstore import GitStore


def tag_number(ref: str) -> int | None:
    """The build number that upstream's tag bN stands for."""
    tag = re.fullmatch(r"b(\d{1,6})", ref)
    return int(tag[1]) if tag else None


def with_commit(recipe: Recipe, commit: str, ref: str | None = None) -> Recipe:
    """The recipe at a commit. Its `tree` and build number no longer apply, but a tag bN gives one."""
    if commit == recipe.commit:
        return recipe
    return msgspec.structs.replace(recipe, commit=commit, build_number=tag_number(ref or commit), trees=())


def at(home: Home, recipe: Recipe, ref: str) -> Recipe:
    return with_commit(recipe, GitStore(home).resolve(ref, recipe.repo, recipe.mirrors), ref)


def source_keys(home: Home, recipe: Recipe, ref: str) -> dict[str, object]:
    """The `source` of a recipe that extends this one, and pins a branch, a tag or a commit."""
    moved = at(home, recipe, ref)
    return {"commit": moved.commit} | ({"build": moved.build_number} if moved.build_number else {})
