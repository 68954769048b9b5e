"""nightly."""

import sys
from pathlib import Path

import click

from rocmforge.cli import options, output
from rocmforge.cli.patch_commands import show_notices
from rocmforge.errors import InputError, WorkError
from rocmforge.wording import abbrev


@click.command()
@click.argument("names", metavar="[RECIPE]...", nargs=-1)
@options.machine
@options.scheduler
@click.option("--max-builds", type=click.IntRange(1), default=4, show_default=True, help="For each recipe.")
@click.option("--keep", type=click.IntRange(1), default=30, show_default=True, help="Reports to keep.")
@click.option("--on-failure", metavar="COMMAND", help="A shell line; $ROCMFORGE_REPORT names the report.")
@click.option(
    "--schedule", type=click.Choice(["systemd", "cron", "github"]), help="Set this command up to run every night."
)
@click.option("--time", "at", default="03:00", show_default=True, help="With --schedule.")
@click.option("--output", "folder", type=Path, help="With --schedule: the folder to write to.")
@output.json_option
def nightly(
    names: tuple[str, ...],
    rocm: str | None,
    toolchain: str | None,
    gfx: str | None,
    jobs: int | None,
    scheduler: str | None,
    max_builds: int,
    keep: int,
    on_failure: str | None,
    schedule: str | None,
    at: str,
    folder: Path | None,
    as_json: bool,
) -> None:
    """Fetch, rebase, build and check each RECIPE, and only then move its pin. Default: all that have a build."""
    from rocmforge.store.builds import Request
    from rocmforge.workflows import executor, nightly, nightly_report
    from rocmforge.workflows import schedule as schedules

    if schedule:
        given = {
            "rocm": rocm,
            "toolchain": toolchain,
            "gfx": gfx,
            "jobs": jobs,
            "scheduler": scheduler,
            "max-builds": max_builds,
            "keep": keep,
            "on-failure": on_failure,
        }
        arguments = [
            *(f"--{flag}={value}" for flag, value in given.items() if value),
            *(("--", *names) if names else ()),
        ]
        paths, line = schedules.write(schedule, arguments, at, folder)
        return output.result(as_json, {"files": paths, "line": line}, "\n".join([*map(str, paths), line]))
    home = output.home()
    if not (recipes := names or nightly.built_before(home)):
        raise InputError("no recipe has been built yet", "name one: rocmforge nightly RECIPE")

    def night(name: str) -> nightly.Result:
        home.report.note(f"recipe {name}")
        result = nightly.run_one(machines, name, Request("", rocm, toolchain, gfx), max_builds=max_builds)
        show_notices(result.notices)
        for warning in result.warnings:
            home.report.warn(warning)
        if result.error:
            output.show_error(
                WorkError(f"at {abbrev(result.first_bad)}: {result.error}" if result.first_bad else result.error)
            )
        return result

    with executor.start(home, jobs, scheduler) as machines:
        results = machines.each(night, recipes)
    path = nightly_report.write(home, results, keep)
    if path:
        home.report.note(f"report: {path}")
    rows = (
        (result.recipe, result.status, abbrev(result.new or "-"), abbrev(result.build or "-")) for result in results
    )
    output.table(as_json, results, ("recipe", "status", "commit", "build"), rows)
    if path and not all(result.ok for result in results):
        if on_failure:
            nightly_report.on_failure(home, on_failure, results, path)
        sys.exit(1)


COMMANDS = (nightly,)
