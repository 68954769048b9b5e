"""bisect and matrix."""

import sys
from typing import Any

import click

import rocmforge
from rocmforge.cli import options, output
from rocmforge.cli.overview import cli
from rocmforge.errors import WorkError
from rocmforge.wording import abbrev


@cli.command()
@click.argument("name", metavar="RECIPE")
@click.option("--good", metavar="REF", help="Search upstream's commits from this one. Default: search the patches.")
@click.option("--bad", metavar="REF", help="With --good. Default: the pinned commit.")
@click.option("--command", metavar="LINE", help="A shell line, with the binaries on its PATH: 0 is good, 125 skips.")
@click.option(
    "--ablate", is_flag=True, help="Add the stacks to clean upstream one at a time, and show what each gains."
)
@options.checking
@options.workload
@options.machine
@options.patches
@output.json_option
def bisect(
    name: str,
    good: str | None,
    bad: str | None,
    command: str | None,
    ablate: bool,
    rocm: str | None,
    toolchain: str | None,
    gfx: str | None,
    jobs: int | None,
    added: tuple[str, ...],
    removed: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Find the patch, or the upstream commit, that broke a check, a command or the speed."""
    home, request = output.home(), rocmforge.Request(name, rocm, toolchain, gfx, None, added, removed)
    if ablate and (good or bad or command):
        raise click.UsageError("--ablate does not go with --good, --bad or --command")
    if ablate:
        steps = rocmforge.ablate(home, request, jobs=jobs, **given)
        rows = [
            (step.name, gain.test, f"{gain.value:.2f}", f"{gain.ratio:.3f}x, {gain.verdict}" if gain.ratio else "")
            for step in steps
            for gain in step.gains
        ]
        for step in steps:
            if step.error:
                home.report.warn(f"{step.name} does not build, so the next gain includes it: {step.error}")
        return output.table(as_json, steps, ("with", "test", "t/s", "over the step before"), rows)
    found = rocmforge.bisect(home, request, good=good, bad=bad, command=command, jobs=jobs, **given)
    output.result(as_json, found, "\n".join(dict.fromkeys([*found.candidates, found.title])).strip())
    if not found.first_bad:
        output.show_error(WorkError("the first bad one is among these; all but the last could not be tried"))
        sys.exit(1)


@cli.command()
@click.argument("names", metavar="RECIPE...", nargs=-1, required=True)
@click.option(
    "--vary",
    metavar="K=V1,V2",
    multiple=True,
    help="K is a CMake option, env.NAME, rocm, toolchain, gfx, backend, cpu, rccl, at, patch or hip_flags.",
)
@click.option("--write", "winner", metavar="NAME", help="With --model: write the fastest as a recipe.")
@options.checking
@options.workload
@options.machine
@options.scheduler
@output.json_option
def matrix(
    names: tuple[str, ...],
    vary: tuple[str, ...],
    winner: str | None,
    rocm: str | None,
    toolchain: str | None,
    gfx: str | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Build every combination. With --model, also test, bench and rank them."""
    machine = rocmforge.Request(rocm=rocm, toolchain=toolchain, gfx=gfx)
    cells = rocmforge.matrix(output.home(), names, vary, machine, write=winner, jobs=jobs, scheduler=scheduler, **given)
    rows = []
    for cell in cells:
        if cell.error:
            output.show_error(WorkError(f"{cell.label}: {cell.error}"))
        speed = ", ".join(filter(None, (f"{cell.speed:.3f}x", cell.verdict))) if cell.speed else "-"
        rows.append((cell.label, cell.status, abbrev(cell.build or "-"), cell.rank or "-", speed))
    width = 5 if given["model"] else 3
    output.table(as_json, cells, ("variant", "status", "build", "rank", "speed")[:width], (row[:width] for row in rows))
    sys.exit(any(cell.status != "built" for cell in cells))
