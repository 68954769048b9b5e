"""Builds every variant and, with a model, tests, benches and ranks them."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from rocmforge.errors import InputError, RocmforgeError
from rocmforge.home import Home
from rocmforge.measure import compare, devices, results
from rocmforge.measure.checks import Check, baseline
from rocmforge.recipe import adjust, create
from rocmforge.recipe.check_settings import Checks
from rocmforge.recipe.model import Recipe
from rocmforge.store.builds import Build
from rocmforge.store.names import Request
from rocmforge.workflows import building, executor, requested, variants
from rocmforge.workflows.executor import LocalExecutor
from rocmforge.workflows.variants import Variant


class Cell(msgspec.Struct):
    """How one variant did."""

    recipe: str
    vary: dict[str, str]
    status: Literal["built", "failed", "wrong", "untested"] = "failed"
    build: str | None = None
    error: str | None = None
    checks: list[Check] = []
    rank: int | None = None  # among those for the same targets
    speed: float | None = None  # of whole requests, over that of the first one that was ranked
    verdict: str | None = None  # against that first one
    run: str | None = None  # for `compare`

    @property
    def label(self) -> str:
        return variants.label(self.recipe, self.vary)


@dataclass
class _Contender:
    variant: Variant
    recipe: Recipe
    cell: Cell
    build: Build | None = None


def _prepared(machines: LocalExecutor, variant: Variant, given: dict[str, Any]) -> _Contender:
    recipe = requested.overridden(
        machines.home, variant.base, variant.request.overridden(Request(settings={"checks": given}))
    )
    if "model" in given:  # for the binaries that they need
        wanted = recipe.checks.only(*(recipe.checks.run or ("start", "gpu", "quality")), "speed")
        recipe = msgspec.structs.replace(recipe, checks=wanted)
    return _Contender(variant, recipe, Cell(variant.base.name, variant.choices))


def _build(machines: LocalExecutor, entry: _Contender) -> None:
    try:
        entry.build = building.realise(machines, entry.variant.request, entry.recipe)[0]
        entry.cell.status, entry.cell.build = "built", entry.build.id
    except RocmforgeError as error:
        entry.cell.error = error.text


def _trusted(machines: LocalExecutor, first: _Contender, given: dict[str, Any]) -> Build | None:
    """What judges quality where no baseline is named. A variant could not find its own fault."""
    wanted = first.recipe.checks
    if wanted.baseline or "quality" not in wanted.run:
        return first.build
    unchanged = _prepared(machines, first.variant.unchanged, given)
    _build(machines, unchanged)
    if not unchanged.build:
        machines.home.report.warn(f"{first.cell.recipe} does not build as it is, so {first.cell.label} is the baseline")
    return unchanged.build or first.build


def _test(machines: LocalExecutor, entry: _Contender, trusted: Build | None) -> None:
    assert entry.build
    wanted = entry.recipe.checks
    names = (name for name in wanted.run if name != "speed" and (name != "gpu" or devices.wants_gpu(entry.build)))
    try:
        report = machines.test(entry.build, wanted.only(*names), baseline(machines.home, wanted, trusted))
    except RocmforgeError as error:
        entry.cell.status, entry.cell.error = "untested", error.text
        return
    entry.cell.checks = report.checks
    if report.status != "passed":
        entry.cell.status, entry.cell.error = "wrong" if report.status == "failed" else "untested", report.trouble


def _rank(machines: LocalExecutor, entries: Sequence[_Contender], wanted: Checks) -> None:
    try:
        measured = machines.bench(
            [entry.build for entry in entries if entry.build], [entry.cell.label for entry in entries], wanted
        )
    except RocmforgeError as error:
        for entry in entries:
            entry.cell.status, entry.cell.error = "untested", error.text
        return
    comparison = compare.compare(measured)
    lines = comparison.requests or comparison.rows
    for column, entry in enumerate(entries):
        ratios = (line.ratios[column] or 1 for line in lines)
        entry.cell.speed = statistics.geometric_mean(ratios) ** (-1 if comparison.requests else 1)
        verdicts = {line.verdicts[column] for line in lines} - {compare.UNCLEAR}
        entry.cell.verdict = "mixed" if len(verdicts) > 1 else next(iter(verdicts), compare.UNCLEAR) if column else None
        entry.cell.run = measured[0].run
    for rank, entry in enumerate(sorted(entries, key=lambda entry: -(entry.cell.speed or 0)), 1):
        entry.cell.rank = rank


def _run(machines: LocalExecutor, combinations: Sequence[Variant], checks: dict[str, Any]) -> list[Cell]:
    entries = [_prepared(machines, variant, checks) for variant in combinations]
    machines.each(lambda entry: _build(machines, entry), entries)
    groups: dict[str | None, list[_Contender]] = defaultdict(list)
    for entry in entries:
        if entry.build and "model" in checks:
            groups[entry.variant.request.gfx].append(entry)

    def measure(group: list[_Contender]) -> None:
        trusted = _trusted(machines, group[0], checks)
        for entry in group:
            _test(machines, entry, trusted)
        if passed := [entry for entry in group if entry.cell.status == "built"]:
            _rank(machines, passed, passed[0].recipe.checks)

    machines.each(measure, list(groups.values()))
    return [entry.cell for entry in entries]


def matrix(
    home: Home,
    recipes: Sequence[str],
    vary: Sequence[str] = (),
    overrides: Request | None = None,
    *,
    write: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **keys: Any,
) -> list[Cell]:
    """Build every combination of `K=V1,V2` choices. With a `model` among `keys`, also test, bench and rank them.

    `keys` are those of a recipe's `checks`. `write` names a new recipe for the fastest. No name moves.
    """
    checks = adjust.check_keys(keys)
    if write and ("model" not in checks or len(variants.axes(vary, len(recipes)).get("gfx", ())) > 1):
        raise InputError("--write needs one ranking", "give --model, and do not vary gfx")
    path = create.place(home, write) if write else None
    if "model" in checks and not scheduler:
        results.model_facts(home, str(checks["model"]))
    combinations = variants.combinations(home, recipes, vary, overrides or Request())
    with executor.start(home, jobs, scheduler) as machines:
        cells = _run(machines, combinations, checks)
    for variant, cell in zip(combinations, cells, strict=True):
        if path and cell.rank == 1:
            home.report.note(f"wrote {variants.write(home, variant, path)}; all figures: rocmforge compare {cell.run}")
            if cell.verdict == compare.UNCLEAR:
                home.report.warn("it is not clearly faster than the first; more --rounds would tell")
    return cells
