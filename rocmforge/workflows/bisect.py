"""Finds the first commit or patch that broke a check, a user's command or the speed."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec

from rocmforge import process
from rocmforge.errors import InputError, TreeError, WorkError
from rocmforge.measure import compare, runner
from rocmforge.recipe.check_settings import Checks
from rocmforge.runtime import shims
from rocmforge.store.builds import Build, Request, Store
from rocmforge.workflows import candidates
from rocmforge.workflows.candidates import Candidate
from rocmforge.workflows.executor import LocalExecutor
from rocmforge.workflows.nightly import last_good

SKIP_STATUS = 125  # as for `git bisect run`


class Trial(msgspec.Struct, frozen=True):
    name: str
    verdict: Literal["good", "bad", "skipped"]
    detail: str
    build: str | None = None
    speeds: dict[str, float] = {}  # over the good end's, of the tests that are clearly slower


class Found(msgspec.Struct):
    first_bad: str | None  # None if states that cannot be tried hide it
    title: str
    candidates: list[str]
    last_good: str
    trials: list[Trial]


def search(count: int, good: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last good index and the first bad one, given that 0 is good and the last is bad. None skips one."""
    left = list(range(count))
    while True:
        asked: list[int] = []

        def ask(place: int, left: list[int] = left, asked: list[int] = asked) -> bool | None:
            asked.append(left[place + 1])
            return good(asked[-1])

        low, high = (place + 1 for place in last_good(len(left) - 1, ask))
        if high - low == 1:
            return left[low], left[high]
        left = [index for index in left[low : high + 1] if index != asked[-1]]


@dataclass
class _Bisection:
    shop: LocalExecutor
    points: Sequence[Candidate]
    request: Request
    checks: Checks
    command: str | None
    trials: dict[int, Trial]

    @cached_property
    def baseline(self) -> Build:
        return candidates.build(self.shop, self.points[0], self.request)

    def _by_command(self, command: str, build: Build, name: str) -> Trial:
        home = self.shop.home
        with Store(home).scratch() as work:
            path = f"{shims.write(home, work, build)}:{os.environ.get('PATH', os.defpath)}"
            env = os.environ | {"PATH": path, "ROCMFORGE_BUILD": str(build.path)}
            ran = process.run(["/bin/sh", "-c", command], env=env, timeout=self.checks.timeout, check=False)
        if ran.returncode == 127 and name == self.points[0].name:
            raise InputError(f"the command did not start: {process.complaint(ran)}", "check its spelling")
        if ran.returncode == 0:
            return Trial(name, "good", "", build.manifest.id)
        return Trial(
            name, "skipped" if ran.returncode == SKIP_STATUS else "bad", process.complaint(ran), build.manifest.id
        )

    def _by_speed(self, build: Build, index: int) -> Trial:
        """The bad end must be clearly slower. Between the ends, a state counts as the one that it is nearer to."""
        name, id, last = self.points[index].name, build.manifest.id, len(self.points) - 1
        try:
            lines = compare.compare(
                self.shop.bench([self.baseline, build], [self.points[0].name, name], self.checks)
            ).rows
        except runner.BinaryError as error:
            return Trial(name, "skipped", error.message, id)
        ratios = {line.test: line.ratios[1] or 1 for line in lines}
        detail = ", ".join(f"{test} at {ratio:.3f}" for test, ratio in ratios.items())
        if index == last:
            slower = {line.test: ratios[line.test] for line in lines if line.verdicts[1] == compare.SLOWER}
            return Trial(name, "bad" if slower else "good", detail, id, slower)
        test, worst = min(self.trials[last].speeds.items(), key=lambda item: item[1])
        return Trial(name, "bad" if ratios.get(test, 1) < math.sqrt(worst) else "good", detail, id)

    def _by_checks(self, build: Build, name: str) -> Trial:
        report = self.shop.test(build, self.checks, self.baseline)
        if report.status == "postponed":
            raise WorkError(report.trouble, "run the same command later: it goes on from here")
        verdict: Literal["good", "bad", "skipped"] = (
            "good" if report.status == "passed" else "bad" if report.status == "failed" else "skipped"
        )
        return Trial(name, verdict, report.trouble, report.id)

    def trial(self, index: int) -> Trial:
        point = self.points[index]
        try:
            build = candidates.build(self.shop, point, self.request)
        except TreeError as error:
            return Trial(point.name, "skipped", error.message)
        if self.command:
            return self._by_command(self.command, build, point.name)
        if self.checks.run != ("speed",):
            return self._by_checks(build, point.name)
        return self._by_speed(build, index) if index else Trial(point.name, "good", "", build.manifest.id)


def bisect(
    shop: LocalExecutor, states: Sequence[Candidate], request: Request, checks: Checks, command: str | None = None
) -> Found:
    """Verdicts are kept until the search ends, so the same call goes on after an interruption."""
    home = shop.home
    if not command and not checks.run:
        raise InputError("nothing says what is broken", "give --check NAME or --command LINE")
    recipe, patched = states[0].state()
    ends = [patched.tree, states[-1].state()[1].tree]
    key = (repr(recipe), [point.name for point in states], ends, request, checks, command)
    run = _Bisection(shop, states, request, checks, command, home.verdicts.get("bisect", key, dict[int, Trial]) or {})

    def good(index: int) -> bool | None:
        if index not in run.trials:
            trial = run.trials[index] = run.trial(index)
            home.verdicts.put("bisect", key, run.trials)
            home.report.note(f"{trial.name} is {trial.verdict}" + f": {trial.detail}" * bool(trial.detail))
        return {"good": True, "bad": False, "skipped": None}[run.trials[index].verdict]

    for index, end in ((0, "good"), (len(states) - 1, "bad")):
        if good(index) is not (end == "good"):
            home.verdicts.remove("bisect", key)
            trial = run.trials[index]
            raise WorkError(
                f"the {end} end, {trial.name}, is {trial.verdict}: {trial.detail}".rstrip(": "),
                "pick other ends, or another test",
            )
    low, high = search(len(states), good)
    home.verdicts.remove("bisect", key)
    candidates = [point.name for point in states[low + 1 : high + 1]]
    sure = high - low == 1
    return Found(
        candidates[0] if sure else None,
        states[high].title * sure,
        candidates,
        states[low].name,
        list(run.trials.values()),
    )
