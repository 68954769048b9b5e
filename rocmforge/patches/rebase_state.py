"""A rebase that saves its result, or waits in a work folder for a person."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import msgspec

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.patches import overlay, save
from rocmforge.patches.rebase import NewBase, Rebase, RebaseResult, start
from rocmforge.patches.replay import Replay
from rocmforge.recipe.model import Recipe
from rocmforge.source import tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore


class _Saved(msgspec.Struct):
    """A rebase that waits for a person."""

    fingerprint: str
    target: NewBase
    old: list[str]
    new: list[str]
    taken: set[int]
    reused: set[int]
    skipped: set[int]
    dropped: set[str]


def folder_of(store: GitStore, recipe: Recipe) -> Path:
    return store.home.rebases / f"{recipe.name}-{files.digest(str(overlay.own_path(store.home, recipe)))[:8]}"


def _state_file(folder: Path) -> Path:
    return folder / ".git/rocmforge.json"


def is_waiting(folder: Path) -> bool:
    return _state_file(folder).exists()


def _conclude(run: Rebase, folder: Path, compare: bool) -> RebaseResult:
    outcome = run.finish(compare=compare)
    replay = run.replay
    if outcome.revision:
        save.save(run.store.home, run.recipe, outcome.old, outcome.revision)
        files.discard(folder)
        return outcome
    # After a loss, go back to the patch that lost something, so that it can be resolved again.
    first = next((index for index, status in enumerate(outcome.patches) if status.lost), replay.done)
    if first < replay.done:
        result = replay.new[first + 1]
        del replay.new[first + 1 :]
        replay.hand_over(result)
    else:
        replay.hand_over()
    state = _Saved(
        overlay.fingerprint(run.recipe),
        run.target,
        list(replay.old),
        replay.new,
        replay.taken,
        replay.reused,
        run.skipped,
        run.dropped,
    )
    files.write_atomic(_state_file(folder), msgspec.json.encode(state))
    return replace(outcome, folder=folder)


def begin(store: GitStore, recipe: Recipe, target: NewBase, *, compare: bool = False) -> RebaseResult:
    """Rebase and save; or leave a work folder, and the recipe untouched. Call within `save.editing`."""
    folder = folder_of(store, recipe)
    if is_waiting(folder):
        fix = f"finish it with `rocmforge rebase {recipe.name} --continue`, or give it up with --abort"
        raise InputError(f"a rebase of {recipe.name} is waiting in {folder}", fix)
    files.remove_tree(folder)
    return _conclude(start(store, recipe, target, folder), folder, compare)


def _waiting(store: GitStore, recipe: Recipe) -> tuple[Path, _Saved]:
    folder = folder_of(store, recipe)
    if not is_waiting(folder):
        raise InputError(f"no rebase of {recipe.name} is waiting", f"start one: rocmforge rebase {recipe.name}")
    return folder, msgspec.json.decode(_state_file(folder).read_bytes(), type=_Saved)


def abort(store: GitStore, recipe: Recipe) -> None:
    files.discard(_waiting(store, recipe)[0])


def _take_resolution(replay: Replay) -> None:
    git = replay.git
    git("add", "--update")
    markers = git.names("diff", "--cached", "--name-only", "-G^(<{7}|>{7}) ", replay.new[-1])
    expected = git.names("diff", "--name-only", "-G^(<{7}|>{7}) ", replay.old[replay.done], replay.old[replay.done + 1])
    if unresolved := sorted(set(markers) - set(expected)):
        raise WorkError(f"conflict markers are still in {', '.join(unresolved)}", f"resolve them in {git.path}")
    replay.commit_index()


def resume(
    store: GitStore, recipe: Recipe, *, skip: bool = False, drop: Collection[str] = (), compare: bool = False
) -> RebaseResult:
    """Go on from the files in the work folder. `drop` names files whose changes were removed on purpose."""
    folder, state = _waiting(store, recipe)
    if state.fingerprint != overlay.fingerprint(recipe):
        raise InputError(
            f"{recipe.name} has changed since this rebase began",
            "start again after --abort: resolutions are remembered",
        )
    patched = tree.prepare(store, recipe)
    replay = Replay(
        store,
        Git(folder),
        state.old,
        state.new,
        (recipe.repo, patched.commit, state.target.commit),
        state.taken,
        state.reused,
    )
    dropped = state.dropped | {re.sub(r":\d+$", "", name) for name in drop}
    run = Rebase(
        store,
        recipe,
        state.target,
        patched.changes,
        replay,
        state.skipped,
        dropped,
    )
    if skip:
        run.skipped.add(replay.done)
        replay.new.append(replay.new[-1])
    else:
        _take_resolution(replay)
    return _conclude(run, folder, compare)
