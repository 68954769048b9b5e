"""checkout, patch, rebase, update and reset."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rocmforge.cli import options, output
from rocmforge.errors import WorkError
from rocmforge.wording import abbrev

if TYPE_CHECKING:
    from rocmforge.patches.rebase import RebaseResult
    from rocmforge.patches.releases import Notice


@click.command()
@click.argument("recipe")
@click.argument("folder", metavar="DIR", type=Path)
@options.source
@output.json_option
def checkout(
    recipe: str, folder: Path, at: str | None, added: tuple[str, ...], removed: tuple[str, ...], as_json: bool
) -> None:
    """Write RECIPE's sources to DIR as a git repo, with one commit a patch."""
    from rocmforge.workflows import editing

    made = editing.checkout(output.home(), recipe, folder, at=at, added=added, removed=removed)
    output.result(as_json, made, made.path)


@click.group()
def patch() -> None:
    """Add patches to a recipe, or write edited ones back."""


@patch.command()
@click.argument("recipe")
@click.argument("what")
@click.option("--branch", help="WHAT is a fork's URL or path, and this is its branch.")
@output.json_option
def add(recipe: str, what: str, branch: str | None, as_json: bool) -> None:
    """Add WHAT to RECIPE: a file, a folder, a stack, a URL, a pull request (number or URL), or FORK#BRANCH."""
    from rocmforge.workflows import editing

    path, item = editing.add_patches(output.home(), recipe, what, branch=branch)
    output.result(as_json, {"path": path, "added": item}, path)


@patch.command()
@click.argument("folder", metavar="[DIR]", type=Path, default=".")
@click.option("--recipe", help="Default: the one that DIR was checked out from.")
@click.option("--branch", default="HEAD", show_default=True)
@click.option("--base", metavar="REF", help="The upstream commit that the branch starts from. It becomes the pin.")
@output.json_option
def export(folder: Path, recipe: str | None, branch: str, base: str | None, as_json: bool) -> None:
    """Write the commits in DIR back as the recipe's patches."""
    from rocmforge.workflows import editing

    exported = editing.export_patches(output.home(), folder, recipe=recipe, branch=branch, base=base)
    output.result(as_json, exported, exported.path)


def show_notices(notices: Sequence["Notice"]) -> None:
    for notice in notices:
        builds = ", ".join(abbrev(id) for id in notice.builds) or "none"
        output.say("notice:", f"{notice.patch}: {notice.change}; builds with the old one: {builds}", "yellow")


def _show(name: str, outcome: "RebaseResult", as_json: bool, **more: object) -> None:
    lines = []
    for status in outcome.patches:
        remark = (
            f" (only follows from {status.follows})"
            if status.follows
            else " (by a remembered resolution)" * status.remembered
        )
        lines.append(f"{status.status:<11}{status.name}{remark}")
        details = [f"lost {place}" for place in status.lost] + (status.files if status.status == "conflict" else [])
        details += [f"upstream {abbrev(commit['commit'])} {commit['subject']}" for commit in status.commits]
        lines += [f"{'':<13}{detail}" for detail in details]
    summary = {"onto": outcome.onto, "patches": outcome.patches, "path": outcome.folder, **more}
    output.result(
        as_json, summary, "\n".join(filter(None, [*lines, outcome.range_diff, str(outcome.folder or outcome.onto)]))
    )
    if outcome.trouble:
        go_on = f"in {outcome.folder}, then run `rocmforge rebase {name} --continue`"
        fix = f"resolve the first {go_on}, --skip or --abort"
        if any(status.lost for status in outcome.patches):
            fix = f"put it back {go_on}; if it is meant to go, add --drop FILE"
        output.show_error(WorkError(f"{outcome.trouble}; the recipe is unchanged", fix if outcome.folder else None))
        sys.exit(1)


@click.command()
@click.argument("name", metavar="RECIPE")
@click.option("--onto", metavar="REF", help="Default: the tip of source.track.")
@click.option("--dry-run", is_flag=True, help="Report, and change nothing.")
@click.option("--continue", "resume", is_flag=True, help="Go on from the resolved files in the work folder.")
@click.option("--skip", is_flag=True, help="Drop the patch that conflicts, and go on.")
@click.option("--abort", is_flag=True, help="Delete the work folder.")
@click.option("--drop", metavar="FILE", multiple=True, help="With --continue: changes to FILE were removed on purpose.")
@click.option("--range-diff", "compare", is_flag=True, help="Show how each patch changed.")
@output.json_option
def rebase(
    name: str,
    onto: str | None,
    dry_run: bool,
    resume: bool,
    skip: bool,
    abort: bool,
    drop: tuple[str, ...],
    compare: bool,
    as_json: bool,
) -> None:
    """Move RECIPE and its patches to a newer upstream commit."""
    from rocmforge.workflows import editing

    if bool(onto or dry_run) + resume + skip + abort > 1:
        raise click.UsageError("--continue, --skip and --abort go alone")
    flags: dict[editing.Action, bool] = {"dry-run": dry_run, "continue": resume, "skip": skip, "abort": abort}
    action = next((action for action, given in flags.items() if given), None) or "start"
    outcome = editing.rebase(output.home(), name, onto=onto, action=action, drop=drop, range_diff=compare)
    if abort:
        return output.result(as_json, {"onto": None, "patches": []}, f"{name} stays at {outcome.onto}")
    _show(name, outcome, as_json)


@click.command()
@click.argument("name", metavar="RECIPE")
@click.option("--dry-run", is_flag=True, help="Report, and change nothing.")
@output.json_option
def update(name: str, dry_run: bool, as_json: bool) -> None:
    """Move RECIPE to its patch repo's newest release, and report pinned patches that have moved."""
    from rocmforge.workflows import editing

    home = output.home()
    updated = editing.update(home, name, dry_run=dry_run)
    show_notices(updated.notices)
    news = "new" if updated.is_new else "nothing new"
    home.report.note(f"release {updated.release}: {news}" if updated.release else "this recipe follows no releases")
    saved = bool(updated.rebase.revision and not dry_run)
    _show(name, updated.rebase, as_json, release=updated.release, updated=saved, notices=updated.notices)


@click.command()
@click.argument("name", metavar="RECIPE")
@output.json_option
def reset(name: str, as_json: bool) -> None:
    """Go back from your overlay to the shipped recipe. The overlay is set aside, not deleted."""
    from rocmforge.workflows import editing

    aside = editing.reset(output.home(), name)
    output.result(as_json, {"path": aside}, aside)


COMMANDS = (checkout, patch, rebase, update, reset)
