"""Changes a recipe's patches: one function for each of checkout, patch, rebase, update and reset."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rocmforge.home import Home
from rocmforge.patches import add, checkout as checkouts, overlay, rebase as rebasing, rebase_state, releases, save
from rocmforge.patches.rebase import RebaseResult
from rocmforge.recipe import adjust, load
from rocmforge.recipe.model import Recipe
from rocmforge.source import pin
from rocmforge.source.gitstore import GitStore

Action = Literal["start", "dry-run", "continue", "skip", "abort"]


@dataclass(frozen=True)
class Checkout:
    path: Path
    tree: str


@dataclass(frozen=True)
class Exported:
    path: Path  # the recipe's file
    tree: str
    patches: list[str]


@dataclass(frozen=True)
class Updated:
    rebase: RebaseResult
    release: str | None  # the newest one, if the recipe follows releases
    is_new: bool
    notices: list[releases.Notice]


def _load(home: Home, what: str | Path) -> Recipe:
    recipe = load.load(home, what)
    home.report.note(f"recipe {recipe.name}: {recipe.path}")
    if stale := overlay.stale(home, recipe):
        home.report.warn(stale)
    return recipe


def checkout(
    home: Home,
    recipe: str | Path,
    folder: str | Path,
    *,
    at: str | None = None,
    added: Sequence[str] = (),
    removed: Sequence[str] = (),
) -> Checkout:
    """Write a recipe's sources to a new folder as a git repo, with one commit for each patch."""
    loaded = adjust.without_patches(adjust.with_patches(home, _load(home, recipe), added), removed)
    patched = checkouts.checkout(GitStore(home), pin.at(home, loaded, at) if at else loaded, Path(folder))
    return Checkout(Path(folder).resolve(), patched.tree)


def add_patches(home: Home, recipe: str | Path, what: str, *, branch: str | None = None) -> tuple[Path, dict[str, Any]]:
    """Add a patch to a recipe, pinned."""
    return add.add(GitStore(home), _load(home, recipe), what, branch)


def export_patches(
    home: Home, folder: str | Path = ".", *, recipe: str | None = None, branch: str = "HEAD", base: str | None = None
) -> Exported:
    """Write the commits of a checkout back as its recipe's patches."""
    store = GitStore(home)
    path, patched = checkouts.export(store, checkouts.open_folder(store, Path(folder), recipe), branch, base)
    return Exported(path, patched.tree, [change.name for change in patched.changes])


def rebase(
    home: Home,
    recipe: str | Path,
    *,
    onto: str | None = None,
    action: Action = "start",
    drop: Collection[str] = (),
    range_diff: bool = False,
) -> RebaseResult:
    """Move a recipe and its patches to another upstream commit, or go on with a rebase that waits.

    A conflict raises no error: the result's `trouble` names it, and its `folder` holds it.
    """
    store = GitStore(home)
    with save.editing(home, _load(home, recipe)) as loaded:
        if action == "abort":
            rebase_state.abort(store, loaded)
            return RebaseResult(loaded.commit, [])
        if action in ("continue", "skip"):
            return rebase_state.resume(store, loaded, skip=action == "skip", drop=drop, compare=range_diff)
        run = rebasing.attempt if action == "dry-run" else rebase_state.begin
        return run(store, loaded, rebasing.target_at(store, loaded, onto), compare=range_diff)


def update(home: Home, recipe: str | Path, *, dry_run: bool = False) -> Updated:
    """Move a recipe to its patch repo's newest release, and report pinned patches that have moved."""
    store = GitStore(home)
    with save.editing(home, _load(home, recipe)) as loaded:
        release, target, notices = releases.newest(store, loaded) if loaded.releases else (None, None, [])
        notices += releases.moved_patches(store, loaded)
        run = rebasing.attempt if dry_run else rebase_state.begin
        result = run(store, loaded, target) if target else RebaseResult(loaded.commit, [])
    return Updated(result, release, target is not None, notices)


def reset(home: Home, recipe: str | Path) -> Path:
    """Go back from an overlay to the shipped recipe, and give the folder that keeps the overlay."""
    with save.editing(home, load.load(home, recipe)) as loaded:
        return overlay.reset(loaded)
