"""One name's night: fetch, rebase, build, check, and only then move the pin and the name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rocmforge.errors import NotInTreeError, RocmforgeError, TreeError
from rocmforge.measure.checks import Check, Report
from rocmforge.patches import overlay, rebase, rebase_state, releases, save
from rocmforge.recipe import withdrawn
from rocmforge.recipe.model import Recipe
from rocmforge.share import diff
from rocmforge.source import pin
from rocmforge.source.gitstore import GitStore
from rocmforge.source.tree import Patched
from rocmforge.store.builds import Build, Store
from rocmforge.store.names import Request
from rocmforge.workflows import building, naming, requested
from rocmforge.workflows.executor import LocalExecutor
from rocmforge.workflows.nightly_report import NightResult
from rocmforge.workflows.search import last_good

MAX_LISTED = 200  # upstream commits in a report


class UndecidedError(Exception):
    """A check did not run, so nothing is known of this commit, or would be of another."""

    def __init__(self, report: Report) -> None:
        self.report = report


class _OutOfBuildsError(Exception):
    """The night may not compile any more."""


class _FailedCheckError(RocmforgeError):
    """A build fails the recipe's checks."""


@dataclass(frozen=True)
class _Good:
    """A build that passed, and the name that it may have."""

    build: Build
    recipe: Recipe
    place: naming.Placement
    checks: list[Check]


def _upstreamed(outcome: rebase.RebaseResult) -> set[str]:
    return {status.name for status in outcome.patches if status.status == "upstreamed"}


@dataclass
class Night:
    """Repeats a name's Request, and fills in `result`."""

    executor: LocalExecutor
    request: Request
    max_builds: int
    result: NightResult

    def __post_init__(self) -> None:
        self.home = self.executor.home
        self.store = GitStore(self.home)

    def _checked(self, build: Build, recipe: Recipe) -> _Good:
        place = naming.choose(self.home, self.result.name, self.request, build)
        if report := naming.check(self.executor, self.result.name, build, recipe.checks):
            self.result.checks = report.checks
            if report.status in ("skipped", "postponed"):
                raise UndecidedError(report)
            if report.trouble:
                raise _FailedCheckError(report.trouble)
        return _Good(build, recipe, place, self.result.checks)

    def _try(self, recipe: Recipe, patched: Patched | None) -> _Good | str | None:
        """A commit's build, or why it has none; None if the night's builds are used up.

        Only what is the commit's own fault is remembered. Any other error, such as one in the settings, ends the night.
        """
        compiled: list[str] = []

        def admit(id: str) -> None:
            if known := self.home.verdicts.get("broken", id, str):
                raise TreeError(known)
            if self.result.builds_tried == self.max_builds:
                raise _OutOfBuildsError
            self.result.builds_tried += 1
            compiled.append(id)

        try:
            return self._checked(building.realise(self.executor, self.request, recipe, patched, admit)[0], recipe)
        except _OutOfBuildsError:
            return None
        except _FailedCheckError as error:
            return error.message
        except (TreeError, NotInTreeError) as error:
            trouble = "\n".join(filter(None, (error.message, error.where)))
            return self.home.verdicts.put("broken", compiled[0], trouble) if compiled else trouble

    def _search(
        self, written: Recipe, targets: Sequence[Callable[[], rebase.NewBase]]
    ) -> tuple[_Good, rebase.RebaseResult] | None:
        """The newest target that works, and the recipe's own patches there.

        Rebasing is cheap, so it narrows the range before any build. The Request's patches are rebased only to be built.
        """
        wanted = requested.overridden(self.home, written, self.request)
        own: dict[int, rebase.RebaseResult] = {}
        outcomes: dict[int, rebase.RebaseResult] = {}
        verdicts: dict[int, _Good | str] = {}

        def rebases(index: int) -> bool:
            if index not in outcomes:
                target = targets[index]()
                own[index] = outcomes[index] = rebase.attempt(self.store, written, target)
                if own[index].revision and (self.request.with_patches or self.request.without_patches):
                    outcomes[index] = rebase.attempt(self.store, wanted, target)
                # A patch that upstream holds only for a while must not be dropped on the way.
                if fleeting := _upstreamed(own[index]) - _upstreamed(own[len(targets) - 1]):
                    verdicts[index] = f"upstream holds {min(fleeting)} here, but no longer at its tip"
                    outcomes[index] = replace(own[len(targets) - 1], onto=target.commit, revision=None)
            if not outcomes[index].revision:
                verdicts.setdefault(index, outcomes[index].trouble)
            return index not in verdicts

        def builds(index: int) -> bool | None:
            if rebases(index):
                outcome = outcomes[index]
                if (verdict := self._try(rebase.rebased_recipe(wanted, outcome), outcome.patched)) is None:
                    return None
                verdicts[index] = verdict
            return isinstance(verdicts[index], _Good)

        good, bad = last_good(last_good(len(targets), rebases)[1], builds)
        result, conflict = self.result, bad < len(targets) and not outcomes[bad].revision
        result.status = "built"
        if bad < len(targets):
            result.status = "held-back" if good >= 0 else "conflict" if conflict else "failed"
            result.first_bad, result.error, result.untried = outcomes[bad].onto, str(verdicts[bad]), bad - good - 1
        result.patches = outcomes[bad if conflict or good < 0 else good].patches
        best = verdicts.get(good)
        return (best, own[good]) if isinstance(best, _Good) else None

    def _targets(self, recipe: Recipe, old: str) -> list[Callable[[], rebase.NewBase]]:
        store = self.store
        if recipe.releases:
            self.result.release, target, replaced = releases.newest(store, recipe)
            self.result.notices += replaced
            return [lambda: target] if target else []
        ref, tip = pin.tracked(store, recipe)
        if tip == old:
            return []

        def at(commit: str) -> rebase.NewBase:
            return rebase.numbered(store, recipe, store.obtain(commit, recipe.repo, recipe.mirrors))

        if pin.is_pattern(recipe.track):  # the commits between two tags are no releases
            return [partial(rebase.target_at, store, recipe, ref)]
        return [partial(at, commit) for commit, _ in store.between(old, tip, recipe.repo)]

    def _promote(self, good: _Good) -> None:
        home, result, store = self.home, self.result, Store(self.home)
        before = store.named(good.place.name)
        if good.place.reason:
            result.warnings.append(f"{good.place.reason}, so this build is called {good.place.name}")
        result.name, result.checks = good.place.name, good.checks
        naming.move(home, good.place, naming.current(home, self.request), good.build, good.recipe.checks)
        result.warnings += withdrawn.warnings(home, good.build.manifest)
        if before and store.is_readable(before):
            result.gpu_files = diff.gpu_files(before.manifest, good.build.manifest)

    def at_the_pin(self) -> None:
        """Build the Request as `build` would, and check it."""
        recipe, patched = requested.source(self.home, self.request)
        store = Store(self.home)
        held = store.named(self.result.name)
        outputs = held.manifest.outputs if held and store.is_readable(held) else None
        good = self._checked(building.realise(self.executor, self.request, recipe, patched)[0], recipe)
        self.result.old = self.result.new = good.build.manifest.plan.source.commit
        is_same = naming.points_to(store.reference(good.place.name), good.build)
        if is_same and not good.place.reason and outputs != good.build.manifest.outputs:
            is_same = False
            self.result.warnings.append("its stored build was wrong or damaged, and was replaced")
        self.result.status = "unchanged" if is_same else "built"
        self._promote(good)

    def follow_upstream(self, recipe: Recipe) -> None:
        """Move a recipe's pin as far as the Request builds and passes. Call within `save.editing`."""
        home, result = self.home, self.result
        if rebase_state.is_waiting(folder := rebase_state.folder_of(self.store, recipe)):
            result.status, result.error = "conflict", f"a rebase is waiting in {folder}"
            return
        result.old = result.new = self.store.obtain(recipe.commit, recipe.repo, recipe.mirrors)
        items, result.notices = releases.followed(self.store, recipe)
        targets = self._targets(recipe, result.old)
        if items:  # a branch has moved, which is news even at the old pin
            bases = [partial(rebase.in_place, self.store, recipe), *targets]
            targets = [partial(lambda base: replace(base(), items=items), base) for base in bases]
        if not targets:
            return self.at_the_pin()
        result.warnings += filter(None, [overlay.stale(home, recipe)])
        if not (found := self._search(recipe, targets)):
            return
        good, outcome = found
        assert outcome.revision
        backup = save.save(home, recipe, outcome.old, outcome.revision).backup
        result.backup = str(backup) if backup else None
        result.warnings += [
            f"{status.name}: {remark}" for status in outcome.patches for remark in rebase.remarks_on(status)
        ]
        result.new = outcome.onto
        if result.new != result.old:
            listed = self.store.between(result.old, result.new, recipe.repo)[-MAX_LISTED:]
            result.commits = [{"commit": commit, "subject": subject} for commit, subject in listed]
        self._promote(good)
