"""bisect and matrix."""

import sys

import click

from rocmforge.cli import options, output
from rocmforge.errors import InputError, WorkError
from rocmforge.wording import abbrev


@click.command()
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
    **given: str | None,
) -> None:
    """Find the patch, or the upstream commit, that broke a check, a command or the speed."""
    from rocmforge.recipe import adjust
    from rocmforge.source.gitstore import GitStore
    from rocmforge.store.builds import Request, Store
    from rocmforge.workflows import candidates, executor
    from rocmforge.workflows.ablate import ablate as measure_steps
    from rocmforge.workflows.bisect import bisect as search

    if (bad and not good) or (ablate and (good or command)) or (command and given["run"]):
        raise click.UsageError("--bad needs --good; --ablate, --command and --check do not go together")
    home = output.home()
    keys = options.check_keys(given) | ({"run": "speed"} if ablate else {"run": ""} if command else {})
    recipe = adjust.with_keys(home, options.load(home, name, added, removed), {"checks": keys})
    request = Store(home).request(recipe.name, Request("", rocm, toolchain, gfx))
    with executor.start(home, jobs) as here:
        store = GitStore(home)
        states = (
            candidates.commits(store, recipe, good, bad) if good else candidates.patches(store, recipe, by_stack=ablate)
        )
        if ablate:
            steps = measure_steps(here, states, request, recipe.checks)
            rows = [
                (step.name, gain.test, f"{gain.value:.2f}", f"{gain.ratio:.3f}x, {gain.verdict}" if gain.ratio else "")
                for step in steps
                for gain in step.gains
            ]
            for step in steps:
                if step.error:
                    home.report.warn(f"{step.name} does not build, so the next gain includes it: {step.error}")
            return output.table(as_json, steps, ("with", "test", "t/s", "over the step before"), rows)
        found = search(here, states, request, recipe.checks, command)
    output.result(as_json, found, "\n".join(dict.fromkeys([*found.candidates, found.title])).strip())
    if not found.first_bad:
        output.show_error(WorkError("the first bad one is among these; all but the last could not be tried"))
        sys.exit(1)


@click.command()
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
    **given: str | None,
) -> None:
    """Build every combination. With --model, also test, bench and rank them."""
    from rocmforge.measure import compare, results
    from rocmforge.source import create
    from rocmforge.store.builds import Request
    from rocmforge.workflows import executor, matrix, variants

    home = output.home()
    if winner and (not given["model"] or len(variants.axes(vary, len(names)).get("gfx", ())) > 1):
        raise InputError("--write needs one ranking", "give --model, and do not vary gfx")
    path = create.place(home, winner) if winner else None
    if given["model"] and not scheduler:
        results.model_facts(home, given["model"])
    combinations = variants.combinations(
        home, [options.load(home, name) for name in names], vary, Request("", rocm, toolchain, gfx)
    )
    with executor.start(home, jobs, scheduler) as machines:
        cells = matrix.run(machines, combinations, options.check_keys(given))
    rows = []
    for variant, cell in zip(combinations, cells, strict=True):
        if cell.error:
            output.show_error(WorkError(f"{variant.label}: {cell.error}"))
        speed = f"{cell.speed:.3f}x" + f", {cell.verdict}" * bool(cell.verdict) if cell.speed else "-"
        rows.append((variant.label, cell.status, abbrev(cell.build or "-"), cell.rank or "-", speed))
        if path and cell.rank == 1:
            home.report.note(
                f"wrote {variants.write(home, variant, path)}; for all figures: rocmforge compare {cell.run}"
            )
            if cell.verdict == compare.UNCLEAR:
                home.report.warn("it is not clearly faster than the first; more --rounds would tell")
    width = 5 if given["model"] else 3
    output.table(as_json, cells, ("variant", "status", "build", "rank", "speed")[:width], (row[:width] for row in rows))
    sys.exit(any(cell.status != "built" for cell in cells))


COMMANDS = (bisect, matrix)
