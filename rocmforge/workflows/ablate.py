"""Starts from clean upstream, adds a recipe's stacks one at a time, and measures what each gains."""

from collections.abc import Sequence
from itertools import pairwise

import msgspec

from rocmforge.errors import TreeError, WorkError
from rocmforge.measure import compare, results
from rocmforge.recipe.check_settings import Checks
from rocmforge.store.builds import Request
from rocmforge.workflows import candidates
from rocmforge.workflows.candidates import Candidate
from rocmforge.workflows.executor import LocalExecutor


class Gain(msgspec.Struct):
    test: str
    value: float | None
    ratio: float | None  # over the step before
    verdict: str | None


class Step(msgspec.Struct):
    name: str
    build: str | None = None
    error: str | None = None  # if it does not build, the next step's gain includes it
    gains: list[Gain] = []


def ablate(shop: LocalExecutor, states: Sequence[Candidate], request: Request, checks: Checks) -> list[Step]:
    results.model_facts(shop.home, checks.model)
    steps, builds = [Step(point.name) for point in states], []
    for point, step in zip(states, steps, strict=True):
        try:
            builds.append(candidates.build(shop, point, request))
            step.build = builds[-1].manifest.id
        except TreeError as error:
            step.error = error.message
    built = [step for step in steps if step.build]
    if len(built) < 2:
        raise WorkError(f"fewer than two steps build: {next(step.error for step in steps if step.error)}")
    measured = shop.bench(builds, [step.name for step in built], checks)
    built[0].gains = [Gain(row.test.name, row.speed.mean, None, None) for row in measured[0].rows]
    for step, pair in zip(built[1:], pairwise(measured), strict=True):
        step.gains = [
            Gain(line.test, line.values[1], line.ratios[1], line.verdicts[1]) for line in compare.compare(pair).rows
        ]
    return steps
