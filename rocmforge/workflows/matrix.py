"""Builds every variant and, with a model, tests, benches and ranks them."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from rocmforge.builder import resolve
from rocmforge.errors import RocmforgeError
from rocmforge.measure import compare, devices
from rocmforge.measure.checks import Check, baseline
from rocmforge.recipe import adjust
from rocmforge.recipe.check_settings import Checks
from rocmforge.recipe.model import Recipe
from rocmforge.store.builds import Build
from rocmforge.workflows.executor import LocalExecutor
from rocmforge.workflows.variants import Variant


class Cell(msgspec.Struct):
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


@dataclass
class _Entry:
    variant: Variant
    recipe: Recipe
    cell: Cell
    build: Build | None = None


def _prepared(shop: LocalExecutor, variant: Variant, given: dict[str, Any]) -> _Entry:
    recipe = adjust.with_keys(shop.home, variant.base, variant.keys | {"checks": given})
    if "model" in given:  # for the binaries that they need
        wanted = recipe.checks.only(*(recipe.checks.run or ("start", "gpu", "quality")), "speed")
        recipe = msgspec.structs.replace(recipe, checks=wanted)
    return _Entry(variant, recipe, Cell(variant.base.name, variant.choices))


def _build(shop: LocalExecutor, entry: _Entry) -> None:
    try:
        resolved = resolve.requested(shop.home, entry.recipe, entry.variant.request)
        entry.build = shop.build(resolved).build.with_env(resolved.env)
        entry.cell.status, entry.cell.build = "built", resolved.plan.id
    except RocmforgeError as error:
        entry.cell.error = error.text


def _trusted(shop: LocalExecutor, first: _Entry, given: dict[str, Any]) -> Build | None:
    """What judges quality where no baseline is named. A variant could not find its own fault."""
    wanted = first.recipe.checks
    if wanted.baseline or "quality" not in wanted.run:
        return first.build
    unchanged = _prepared(shop, first.variant.unchanged, given)
    _build(shop, unchanged)
    if not unchanged.build:
        shop.home.report.warn(f"{first.cell.recipe} does not build as it is, so {first.variant.label} is the baseline")
    return unchanged.build or first.build


def _test(shop: LocalExecutor, entry: _Entry, trusted: Build | None) -> None:
    assert entry.build
    wanted = entry.recipe.checks
    names = (name for name in wanted.run if name != "speed" and (name != "gpu" or devices.wants_gpu(entry.build)))
    try:
        report = shop.test(entry.build, wanted.only(*names), baseline(shop.home, wanted, trusted))
    except RocmforgeError as error:
        entry.cell.status, entry.cell.error = "untested", error.text
        return
    entry.cell.checks = report.checks
    if report.status != "passed":
        entry.cell.status, entry.cell.error = "wrong" if report.status == "failed" else "untested", report.trouble


def _rank(shop: LocalExecutor, entries: Sequence[_Entry], wanted: Checks) -> None:
    try:
        measured = shop.bench(
            [entry.build for entry in entries if entry.build], [entry.variant.label for entry in entries], wanted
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


def run(shop: LocalExecutor, variants: Sequence[Variant], checks: dict[str, Any]) -> list[Cell]:
    """`checks` are keys on top of each recipe's own; with `model` among them, the builds are measured.

    No recipe's name moves.
    """
    entries = [_prepared(shop, variant, checks) for variant in variants]
    shop.each(lambda entry: _build(shop, entry), entries)
    groups: dict[str | None, list[_Entry]] = defaultdict(list)
    for entry in entries:
        if entry.build and "model" in checks:
            groups[entry.variant.request.gfx].append(entry)

    def measure(group: list[_Entry]) -> None:
        trusted = _trusted(shop, group[0], checks)
        for entry in group:
            _test(shop, entry, trusted)
        if passed := [entry for entry in group if entry.cell.status == "built"]:
            _rank(shop, passed, passed[0].recipe.checks)

    shop.each(measure, list(groups.values()))
    return [entry.cell for entry in entries]
