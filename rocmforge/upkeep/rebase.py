"""Moves a recipe's patches to another upstream commit."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import msgspec

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.recipe.model import Recipe
from rocmforge.source import hunks, patches, tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.source.replay import Replay, touched
from rocmforge.upkeep import save

MAX_CAUSES = 10


class Status(msgspec.Struct):
    name: str
    status: Literal["clean", "merged", "upstreamed", "conflict", "skipped"]
    files: list[str]  # of a conflict, those that conflict; else all that the patch changes
    commits: list[dict[str, str]] = []  # upstream's, that caused a conflict
    follows: str | None = None  # the earlier conflict, if this one is only its consequence
    lost: list[str] = []
    remembered: bool = False


@dataclass(frozen=True)
class Target:
    """Where to go: an upstream commit, and perhaps a release whose patches replace some of the recipe's."""

    commit: str
    build: int | None = None
    release: tuple[Change, ...] = ()
    item: dict[str, Any] | None = None
    replaces: int = 0  # how many patches at the start of the stack


@dataclass(frozen=True)
class Outcome:
    onto: str
    patches: list[Status]
    old: Sequence[Change] = ()
    revision: save.Revision | None = None  # None after a conflict or a loss
    patched: tree.Patched | None = None
    folder: Path | None = None
    range_diff: str = ""

    @property
    def trouble(self) -> str:
        conflicts = [status.name for status in self.patches if status.status == "conflict"]
        lost = [f"{status.name} lost {', '.join(status.lost)}" for status in self.patches if status.lost]
        return "; ".join(lost + [f"conflicts in {', '.join(conflicts)}"] * bool(conflicts))


class _Saved(msgspec.Struct):
    """A rebase that waits for a person."""

    fingerprint: str
    target: Target
    old: list[str]
    new: list[str]
    taken: set[int]
    reused: set[int]
    skipped: set[int]
    dropped: set[str]
    resolved: set[int]


@dataclass
class _Run:
    store: GitStore
    recipe: Recipe
    target: Target
    changes: Sequence[Change]
    replay: Replay
    skipped: set[int] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)  # files that the user removed on purpose
    resolved: set[int] = field(default_factory=set)

    def _diffs(self, git: Git, chain: Sequence[str]) -> list[Change | None]:
        """Each step of a chain as a patch, or None where it stands still."""
        mails = iter(patches.as_changes(git, chain[0], chain[-1]))
        return [None if before == after else next(mails) for before, after in pairwise(chain)]

    def _lost(self, replay: Replay, index: int, before: bytes, after: bytes) -> list[str]:
        home = self.store.home
        names = []
        for path, line in hunks.losses(replay.git, replay.old[index + 1], replay.new[index + 1], before, after):
            key = (files.sha256(hunks.essence(before)), path)
            if path in self.dropped:
                home.keep("dropped", key, True)
            elif not (index in replay.reused and home.recall("dropped", key, bool)):
                names.append(f"{path}:{line}" if line else path)
        return names

    def _judge(self, replay: Replay, conflicts: Collection[int]) -> tuple[list[Status], list[save.Slot]]:
        statuses, slots = [], []
        pairs = zip(self.changes, self._diffs(replay.git, replay.old), self._diffs(replay.git, replay.new), strict=True)
        for index, (change, before, after) in enumerate(pairs):
            assert before
            status = Status(change.name, "upstreamed", touched(before.diff), remembered=index in replay.reused)
            statuses.append(status)
            if index in self.skipped:
                status.status = "skipped"
            elif after and index not in conflicts:
                status.lost = self._lost(replay, index, before.diff, after.diff)
                clean = hunks.essence(before.diff) == hunks.essence(after.diff)
                if after.diff or not before.diff:
                    status.status = "clean" if clean else "merged"
                    fresh = replace(change, diff=after.diff, preamble=change.preamble, origin=None)
                    slots.append(save.Slot(change if after.diff == before.diff else fresh, change, clean))
                elif index in self.resolved:
                    status.status = "merged"
        return statuses, slots

    def _conflicted(self, paths: list[str]) -> Outcome:
        left_out, apparent = self.replay.survey(paths, "skip")
        _, real = self.replay.survey(paths, "force")
        conflicts = apparent | real
        statuses, _ = self._judge(left_out, conflicts)
        for status in statuses[min(conflicts) :]:
            status.lost = []  # judged once the conflicts before it are resolved
        for index, names in conflicts.items():
            status = statuses[index]
            earlier = (
                statuses[other]
                for other in sorted(conflicts, reverse=True)
                if other < index and set(self.replay.files(other)) & set(self.replay.files(index))
            )
            status.status, status.files = "conflict", names
            if index in real:
                causes = self.replay.causes(
                    [
                        *names,
                        *(path for path in self.replay.files(index) if not set(names) <= set(self.replay.files(index))),
                    ]
                )
                status.commits = [{"commit": commit, "subject": subject} for commit, subject in causes[:MAX_CAUSES]]
            else:
                status.follows = next(earlier, statuses[min(conflicts)]).name
        return Outcome(self.target.commit, statuses)

    def finish(self, *, compare: bool = False) -> Outcome:
        replay, target = self.replay, self.target
        if paths := replay.advance():
            return self._conflicted(paths)
        statuses, slots = self._judge(replay, ())
        if any(status.lost for status in statuses):
            return Outcome(target.commit, statuses)
        result = replay.git("rev-parse", f"{replay.new[-1]}^{{tree}}")

        def applied(changes: list[Change]) -> tree.Patched | None:
            """The files that will be written must give the merged tree."""
            try:
                patched = tree.apply(self.store, target.commit, [*target.release, *changes])
            except WorkError:
                return None
            return patched if patched.tree == result else None

        # A published patch that still applies stays as it is, so that the recipe can keep pointing at it.
        as_they_are = [
            slot.was if slot.intact and slot.was and not _is_own(self.recipe, slot.was) else slot.change
            for slot in slots
        ]
        if not (patched := applied(as_they_are)):
            slots = [replace(slot, intact=slot.change is slot.was) for slot in slots]
            patched = applied([slot.change for slot in slots])
        if not patched:
            raise WorkError(
                "the refreshed patches do not give the merged tree, so nothing was changed", "please report this"
            )
        revision = save.Revision(target.commit, target.build, result, slots, target.item)
        ranges = (f"{chain[0]}..{chain[-1]}" for chain in (replay.old, replay.new))
        range_diff = replay.git.maybe("range-diff", "--no-color", *ranges) if compare else None
        return Outcome(target.commit, statuses, self.changes, revision, patched, range_diff=range_diff or "")


def _is_own(recipe: Recipe, change: Change) -> bool:
    entry = recipe.entries[change.entry or 0]
    return entry.file == recipe.path and bool(entry.keys.file or entry.keys.series)


def _start(store: GitStore, recipe: Recipe, target: Target, folder: Path) -> _Run:
    patched = tree.prepare(store, recipe)
    old = tree.commits(store, patched)[target.replaces :]
    onto = tree.commits(store, tree.apply(store, target.commit, target.release))[-1]
    replay = Replay(store, Replay.repo(store, folder), old, [onto], (recipe.repo, patched.commit, target.commit))
    return _Run(store, recipe, target, patched.changes[target.replaces :], replay)


def target_at(store: GitStore, recipe: Recipe, ref: str | None) -> Target:
    ref = ref or recipe.track
    commit = store.resolve(ref, recipe.repo, recipe.mirrors)
    tag = re.fullmatch(r"b(\d{1,6})", ref)
    return Target(commit, int(tag[1])) if tag else numbered(store, recipe, commit)


def numbered(store: GitStore, recipe: Recipe, commit: str) -> Target:
    """A recipe that states its build number goes on doing so."""
    return Target(commit, None if recipe.build is None else store.build_number(commit, recipe.repo) or None)


def attempt(store: GitStore, recipe: Recipe, target: Target, *, compare: bool = False) -> Outcome:
    """What a rebase would give. Nothing is written."""
    with store.temporary() as folder:
        return _start(store, recipe, target, folder).finish(compare=compare)


def work_folder(store: GitStore, recipe: Recipe) -> Path:
    return store.home.data / "rebases" / f"{recipe.name}-{files.digest(str(save.own_path(store.home, recipe)))[:8]}"


def _state_file(folder: Path) -> Path:
    return folder / ".git/rocmforge.json"


def is_waiting(folder: Path) -> bool:
    return _state_file(folder).exists()


def _conclude(run: _Run, folder: Path, compare: bool) -> Outcome:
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
        save.fingerprint(run.recipe),
        run.target,
        list(replay.old),
        replay.new,
        replay.taken,
        replay.reused,
        run.skipped,
        run.dropped,
        run.resolved,
    )
    files.write_atomic(_state_file(folder), msgspec.json.encode(state))
    return replace(outcome, folder=folder)


def begin(store: GitStore, recipe: Recipe, target: Target, *, compare: bool = False) -> Outcome:
    """Rebase and save; or leave a work folder, and the recipe untouched. Call within `save.editing`."""
    folder = work_folder(store, recipe)
    if is_waiting(folder):
        fix = f"finish it with `rocmforge rebase {recipe.name} --continue`, or give it up with --abort"
        raise InputError(f"a rebase of {recipe.name} is waiting in {folder}", fix)
    files.remove_tree(folder)
    return _conclude(_start(store, recipe, target, folder), folder, compare)


def _waiting(store: GitStore, recipe: Recipe) -> tuple[Path, _Saved]:
    folder = work_folder(store, recipe)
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
) -> Outcome:
    """Go on from the files in the work folder. `drop` names files whose changes were removed on purpose."""
    folder, state = _waiting(store, recipe)
    if state.fingerprint != save.fingerprint(recipe):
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
    run = _Run(
        store,
        recipe,
        state.target,
        patched.changes[state.target.replaces :],
        replay,
        state.skipped,
        dropped,
        state.resolved,
    )
    if skip:
        run.skipped.add(replay.done)
        replay.new.append(replay.new[-1])
    else:
        run.resolved.add(replay.done)
        _take_resolution(replay)
    return _conclude(run, folder, compare)
