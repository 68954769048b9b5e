"""Moves a recipe's patches to another upstream commit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import msgspec

from rocmforge import files
from rocmforge.errors import WorkError
from rocmforge.patches import hunks, stack_files
from rocmforge.patches.replay import Replay, touched
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, pin, tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change

MAX_CAUSES = 10


class PatchStatus(msgspec.Struct):
    name: str
    status: Literal["clean", "merged", "upstreamed", "conflict", "skipped"]
    files: list[str]  # of a conflict, those that conflict; else all that the patch changes
    commits: list[dict[str, str]] = []  # upstream's, that caused a conflict
    follows: str | None = None  # the earlier conflict, if this one is only its consequence
    lost: list[str] = []
    remembered: bool = False


@dataclass(frozen=True)
class NewBase:
    """Where to go: an upstream commit, and perhaps a release whose patches replace some of the recipe's."""

    commit: str
    build: int | None = None
    release: tuple[Change, ...] = ()
    item: dict[str, Any] | None = None
    replaces: int = 0  # how many patches at the start of the stack


@dataclass(frozen=True)
class RebaseResult:
    onto: str
    patches: list[PatchStatus]
    old: Sequence[Change] = ()
    revision: stack_files.Revision | None = None  # None after a conflict or a loss
    patched: tree.Patched | None = None
    folder: Path | None = None
    range_diff: str = ""

    @property
    def trouble(self) -> str:
        conflicts = [status.name for status in self.patches if status.status == "conflict"]
        lost = [f"{status.name} lost {', '.join(status.lost)}" for status in self.patches if status.lost]
        return "; ".join(lost + [f"conflicts in {', '.join(conflicts)}"] * bool(conflicts))


@dataclass
class Rebase:
    store: GitStore
    recipe: Recipe
    target: NewBase
    old: Sequence[Change]  # the recipe's whole stack
    replay: Replay
    skipped: set[int] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)  # files that the user removed on purpose

    def _diffs(self, git: Git, chain: Sequence[str]) -> list[Change | None]:
        """Each step of a chain as a patch, or None where it stands still."""
        mails = iter(patchstore.as_changes(git, chain[0], chain[-1]))
        return [None if before == after else next(mails) for before, after in pairwise(chain)]

    def _lost(self, replay: Replay, index: int, before: bytes, after: bytes) -> list[str]:
        home = self.store.home
        names = []
        for path, line in hunks.losses(replay.git, replay.old[index + 1], replay.new[index + 1], before, after):
            key = (files.sha256(hunks.essence(before)), path)
            if path in self.dropped:
                home.pins.put("dropped", key, True)
            elif not (index in replay.reused and home.pins.get("dropped", key, bool)):
                names.append(f"{path}:{line}" if line else path)
        return names

    def _judge(
        self, replay: Replay, conflicts: Collection[int]
    ) -> tuple[list[PatchStatus], list[stack_files.StackItem]]:
        statuses, slots = [], []
        pairs = zip(
            self.old[self.target.replaces :],
            self._diffs(replay.git, replay.old),
            self._diffs(replay.git, replay.new),
            strict=True,
        )
        for index, (change, before, after) in enumerate(pairs):
            assert before
            status = PatchStatus(change.name, "upstreamed", touched(before.diff), remembered=index in replay.reused)
            statuses.append(status)
            if index in self.skipped:
                status.status = "skipped"
            elif after and index not in conflicts:
                status.lost = self._lost(replay, index, before.diff, after.diff)
                clean = hunks.essence(before.diff) == hunks.essence(after.diff)
                if after.diff or not before.diff:
                    status.status = "clean" if clean else "merged"
                    fresh = replace(change, diff=after.diff, origin=None)
                    slots.append(stack_files.StackItem(change if after.diff == before.diff else fresh, change, clean))
                elif status.lost or self.dropped & set(status.files):  # nothing is left of it, and not by upstream
                    status.status = "skipped"
        return statuses, slots

    def _conflicted(self, paths: list[str]) -> RebaseResult:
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
                touches = self.replay.files(index)
                renamed = not set(names) <= set(touches)  # then upstream's history is under the old names too
                causes = self.replay.causes([*names, *touches] if renamed else names)
                status.commits = [{"commit": commit, "subject": subject} for commit, subject in causes[:MAX_CAUSES]]
            else:
                status.follows = next(earlier, statuses[min(conflicts)]).name
        return RebaseResult(self.target.commit, statuses)

    def finish(self, *, compare: bool = False) -> RebaseResult:
        replay, target = self.replay, self.target
        if paths := replay.advance():
            return self._conflicted(paths)
        statuses, slots = self._judge(replay, ())
        if any(status.lost for status in statuses):
            return RebaseResult(target.commit, statuses)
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
        revision = stack_files.Revision(target.commit, target.build, result, slots, target.item)
        ranges = (f"{chain[0]}..{chain[-1]}" for chain in (replay.old, replay.new))
        range_diff = replay.git.maybe("range-diff", "--no-color", *ranges) if compare else None
        return RebaseResult(target.commit, statuses, self.old, revision, patched, range_diff=range_diff or "")


def _is_own(recipe: Recipe, change: Change) -> bool:
    entry = recipe.entries[change.entry or 0]
    return entry.file == recipe.path and bool(entry.keys.file or entry.keys.series)


def start(store: GitStore, recipe: Recipe, target: NewBase, folder: Path) -> Rebase:
    patched = tree.prepare(store, recipe)
    old = tree.commits(store, patched)[target.replaces :]
    onto = tree.commits(store, tree.apply(store, target.commit, target.release))[-1]
    replay = Replay(store, Replay.repo(store, folder), old, [onto], (recipe.repo, patched.commit, target.commit))
    return Rebase(store, recipe, target, patched.changes, replay)


def target_at(store: GitStore, recipe: Recipe, ref: str | None) -> NewBase:
    ref = ref or recipe.track
    commit = store.resolve(ref, recipe.repo, recipe.mirrors)
    number = pin.tag_number(ref)
    return numbered(store, recipe, commit) if number is None else NewBase(commit, number)


def numbered(store: GitStore, recipe: Recipe, commit: str) -> NewBase:
    """A recipe that states its build number goes on doing so."""
    return NewBase(commit, None if recipe.build_number is None else store.build_number(commit, recipe.repo) or None)


def attempt(store: GitStore, recipe: Recipe, target: NewBase, *, compare: bool = False) -> RebaseResult:
    """What a rebase would give. Nothing is written."""
    with store.temporary() as folder:
        return start(store, recipe, target, folder).finish(compare=compare)


def rebased_recipe(recipe: Recipe, outcome: RebaseResult) -> Recipe:
    """The recipe to build a rebase's `patched` with."""
    assert outcome.revision
    return msgspec.structs.replace(pin.with_commit(recipe, outcome.onto), build_number=outcome.revision.build)
