"""Fetch, rebase, build, check, and only then move the pin."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from rocmforge.builder import local, resolve
from rocmforge.errors import InputError, RocmforgeError, TreeError
from rocmforge.home import Home
from rocmforge.measure import checks
from rocmforge.measure.checks import Check, Report
from rocmforge.patches import overlay, rebase, rebase_state, releases, save
from rocmforge.recipe import load, withdrawn
from rocmforge.recipe.model import Recipe
from rocmforge.runtime import use
from rocmforge.share import diff
from rocmforge.source.gitstore import GitStore
from rocmforge.store.builds import Request, Store
from rocmforge.workflows.executor import LocalExecutor

MAX_LISTED = 200  # upstream commits in a report


class Result(msgspec.Struct):
    recipe: str
    status: Literal["built", "unchanged", "held-back", "conflict", "failed", "blocked", "postponed"] = "failed"
    build: str | None = None  # what the recipe's name points to afterwards
    old: str | None = None
    new: str | None = None
    release: str | None = None
    commits: list[dict[str, str]] = []
    patches: list[rebase.PatchStatus] = []
    checks: list[Check] = []
    gpu_files: list[str] = []
    first_bad: str | None = None
    untried: int = 0  # commits between the new pin and `first_bad`
    error: str | None = None
    notices: list[releases.Notice] = []
    warnings: list[str] = []
    builds_tried: int = 0
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return self.status in ("built", "unchanged", "postponed")


class _UndecidedError(Exception):
    """A check did not run, so nothing is known of this commit, or would be of another."""

    def __init__(self, report: Report) -> None:
        self.report = report


@dataclass(frozen=True)
class _Good:
    outcome: rebase.RebaseResult
    built: local.Built
    env: dict[str, str]
    checks: list[Check]


def last_good(count: int, good: Callable[[int], bool | None]) -> tuple[int, int]:
    """Search 0..count-1, the last first, for the last good index (or -1) and the first bad one (or count).

    `good` gives None when it may not try any more.
    """
    low, high, probe = -1, count, count - 1
    while high - low > 1 and (verdict := good(probe)) is not None:
        low, high = (probe, high) if verdict else (low, probe)
        probe = (low + high) // 2
    return low, high


@dataclass
class _Night:
    shop: LocalExecutor
    recipe: Recipe
    request: Request
    max_builds: int
    result: Result

    def __post_init__(self) -> None:
        self.home = self.shop.home
        self.store = GitStore(self.home)

    def _fault(self, built: local.Built, env: dict[str, str]) -> str | None:
        """Why a build fails the recipe's checks. The baseline is the one that it would replace."""
        if not self.recipe.checks.run:
            return None
        baseline = checks.baseline(self.home, self.recipe.checks, Store(self.home).named(self.recipe.name))
        report = self.shop.test(built.build.with_env(env), self.recipe.checks, baseline)
        self.result.checks = report.checks
        if report.status in ("skipped", "postponed"):
            raise _UndecidedError(report)
        return report.trouble or None

    def _build(self, outcome: rebase.RebaseResult) -> _Good | str | None:
        """The build, or why there is none; None if the night's builds are used up."""
        try:
            resolved = resolve.requested(
                self.home, rebase.rebased_recipe(self.recipe, outcome), self.request, outcome.patched
            )
        except TreeError as error:
            return error.message
        id = resolved.plan.id
        if known := self.home.verdicts.get("broken", id, str):
            return known
        if not Store(self.home).get(id):
            if self.result.builds_tried == self.max_builds:
                return None
            self.result.builds_tried += 1
        try:
            built = self.shop.build(resolved)
        except (TreeError, InputError) as error:  # an option may be gone from this commit
            return self.home.verdicts.put("broken", id, "\n".join(filter(None, (error.message, error.where))))
        return self._fault(built, resolved.env) or _Good(outcome, built, resolved.env, self.result.checks)

    def _search(self, targets: Sequence[Callable[[], rebase.NewBase]]) -> _Good | None:
        """The newest target that works. Rebasing is cheap, so it narrows the range before any build."""
        outcomes: dict[int, rebase.RebaseResult] = {}
        verdicts: dict[int, _Good | str] = {}

        def rebases(index: int) -> bool:
            if index not in outcomes:
                outcomes[index] = rebase.attempt(self.store, self.recipe, targets[index]())
            if not outcomes[index].revision:
                verdicts[index] = outcomes[index].trouble
            return index not in verdicts

        def builds(index: int) -> bool | None:
            if rebases(index):
                if (verdict := self._build(outcomes[index])) is None:
                    return None
                verdicts[index] = verdict
            return isinstance(verdicts[index], _Good)

        good, bad = last_good(last_good(len(targets), rebases)[1], builds)
        result = self.result
        result.status = "built"
        if bad < len(targets):
            conflict = not outcomes[bad].revision
            result.status = "held-back" if good >= 0 else "conflict" if conflict else "failed"
            result.first_bad, result.error, result.untried = outcomes[bad].onto, str(verdicts[bad]), bad - good - 1
        result.patches = outcomes[
            bad if bad < len(targets) and not outcomes[bad].revision else max(good, bad * (good < 0))
        ].patches
        best = verdicts.get(good)
        return best if isinstance(best, _Good) else None

    def _targets(self, old: str) -> list[Callable[[], rebase.NewBase]]:
        store, recipe = self.store, self.recipe
        if recipe.releases:
            self.result.release, target, replaced = releases.newest(store, recipe)
            self.result.notices += replaced
            return [lambda: target] if target else []
        tip = store.resolve(recipe.track, recipe.repo, recipe.mirrors)
        if tip == old:
            return []

        def at(commit: str) -> rebase.NewBase:
            return rebase.numbered(store, recipe, store.obtain(commit, recipe.repo, recipe.mirrors))

        return [partial(at, commit) for commit, _ in store.between(old, tip, recipe.repo)]

    def run(self) -> None:
        home, recipe, result = self.home, self.recipe, self.result
        if rebase_state.is_waiting(folder := rebase_state.folder_of(self.store, recipe)):
            result.status, result.error = "conflict", f"a rebase is waiting in {folder}"
            return
        result.old = result.new = self.store.obtain(recipe.commit, recipe.repo, recipe.mirrors)
        result.notices = releases.moved_patches(self.store, recipe)
        result.warnings += filter(None, [overlay.stale(home, recipe)])
        path, store = recipe.path, Store(home)
        before = store.reference(recipe.name)
        if targets := self._targets(result.old):
            if not (best := self._search(targets)):
                return
            assert best.outcome.revision
            path = save.save(home, recipe, best.outcome.old, best.outcome.revision)
            built, env, result.new = best.built, best.env, best.outcome.onto
            result.checks = best.checks
            listed = (
                self.store.between(result.old, result.new, recipe.repo)[-MAX_LISTED:]
                if result.new != result.old
                else []
            )
            result.commits = [{"commit": commit, "subject": subject} for commit, subject in listed]
        else:
            resolved = resolve.requested(home, recipe, self.request)
            built, env = self.shop.build(resolved), resolved.env
            same = before and (before.id, before.env) == (built.id, env)
            if not same and (fault := self._fault(built, env)):
                result.error = fault
                return
            result.status = "unchanged" if same else "built"
        store.set_reference(recipe.name, built.id, env, msgspec.structs.replace(self.request, recipe=str(path)))
        if result.status != "unchanged":
            use.follow(home, recipe.name)
        result.warnings += withdrawn.warnings(home, built.build.manifest)
        if before and (previous := store.get(before.id)):
            result.gpu_files = diff.gpu_files(previous.manifest, built.build.manifest)


def run_one(shop: LocalExecutor, what: str, given: Request, *, max_builds: int = 4) -> Result:
    """Options that are not given are those of the recipe's last build."""
    home, began = shop.home, time.monotonic()
    result = Result(Path(what).stem if "/" in what or what.endswith(".yaml") else what)
    try:
        with save.editing(home, load.load(home, what)) as recipe:
            result.recipe = recipe.name
            request = Store(home).request(recipe.name, given)
            _Night(shop, recipe, request, max_builds, result).run()
    except _UndecidedError as undecided:
        result.status = "blocked" if undecided.report.status == "skipped" else "postponed"
        result.error = undecided.report.trouble
    except (RocmforgeError, OSError) as error:
        result.status = "failed"
        result.error = error.text if isinstance(error, RocmforgeError) else str(error)
    reference = Store(home).reference(result.recipe)
    result.build = reference.id if reference else None
    result.seconds = round(time.monotonic() - began, 1)
    return result


def built_before(home: Home) -> list[str]:
    """The files of the recipes that have a build."""
    paths = (reference.request.recipe for reference in Store(home).references().values())
    return [path for path in paths if path and Path(path).exists()]
