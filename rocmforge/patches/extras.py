"""Merges the patches of `--with` into a recipe's source. Neither the recipe nor their files change."""

import msgspec

from rocmforge import files
from rocmforge.errors import TreeError
from rocmforge.home import Home
from rocmforge.patches import rebase
from rocmforge.recipe.model import Recipe
from rocmforge.source import tree
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change


class _Merged(msgspec.Struct):
    changes: list[Change]
    remarks: list[str]  # the user is told these each time


class ConflictError(TreeError):
    """The patches of `--with` need a person. `key` stands for them and the source under them."""

    key = ""


def remember(home: Home, recipe: Recipe, key: str, result: rebase.RebaseResult) -> _Merged:
    """Keep what a finished merge made of the patches of `--with`, for later builds."""
    assert result.patched
    remarks = [f"{status.name}: {remark}" for status in result.patches for remark in rebase.remarks_on(status)]
    remarks += [
        f"{status.name} is left out: {status.status}"
        for status in result.patches
        if status.status in ("upstreamed", "skipped")
    ]
    merged = [change for change in result.patched.changes if recipe.entries[change.entry or 0].is_extra]
    return home.caches.put("merged", key, _Merged(merged, remarks))


def prepare(store: GitStore, recipe: Recipe) -> tree.Patched:
    """A recipe's source, with the patches of `--with` merged in from the bases that they were written for."""
    own, extra = rebase.own_stack(store, recipe)
    if not extra:
        return own
    key = files.digest(own.commit, own.tree, [(each.name, each.digest, each.origin, each.entry) for each in extra])
    known = store.home.caches.get("merged", key, _Merged)
    if known is None:
        result = rebase.attempt(store, recipe, rebase.in_place(store, recipe))
        if not result.patched:
            places = [path for status in result.patches if status.status == "conflict" for path in status.files]
            error = ConflictError("\n".join([result.trouble, *places]), "`rocmforge build` lets you resolve it")
            error.key = key
            raise error
        known = remember(store.home, recipe, key, result)
    for remark in known.remarks:
        store.home.report.warn(remark)
    return tree.apply(store, own.commit, [*own.changes, *known.changes])
