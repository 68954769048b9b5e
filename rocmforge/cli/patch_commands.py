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
    from rocmforge.patches import checkout
    from rocmforge.source import pin
    from rocmforge.source.gitstore import GitStore

    home = output.home()
    loaded = options.load(home, recipe, added, removed)
    patched = checkout.checkout(GitStore(home), pin.at(home, loaded, at) if at else loaded, folder)
    output.result(as_json, {"path": folder.resolve(), "tree": patched.tree}, folder.resolve())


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
    from rocmforge.patches import add
    from rocmforge.source.gitstore import GitStore

    home = output.home()
    path, item = add.add(GitStore(home), options.load(home, recipe), what, branch)
    output.result(as_json, {"path": path, "added": item}, path)


@patch.command()
@click.argument("folder", metavar="[DIR]", type=Path, default=".")
@click.option("--recipe", help="Default: the one that DIR was checked out from.")
@click.option("--branch", default="HEAD", show_default=True)
@click.option("--base", metavar="REF", help="The upstream commit that the branch starts from. It becomes the pin.")
@output.json_option
def export(folder: Path, recipe: str | None, branch: str, base: str | None, as_json: bool) -> None:
    """Write the commits in DIR back as the recipe's patches."""
    from rocmforge.patches import checkout
    from rocmforge.source.gitstore import GitStore

    store = GitStore(output.home())
    path, patched = checkout.export(store, checkout.open_folder(store, folder, recipe), branch, base)
    output.result(
        as_json, {"path": path, "tree": patched.tree, "patches": [change.name for change in patched.changes]}, path
    )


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
    from rocmforge.patches import rebase, rebase_state, save
    from rocmforge.source.gitstore import GitStore

    if bool(onto or dry_run) + resume + skip + abort > 1:
        raise click.UsageError("--continue, --skip and --abort go alone")
    home = output.home()
    store = GitStore(home)
    with save.editing(home, options.load(home, name)) as recipe:
        if abort:
            rebase_state.abort(store, recipe)
            return output.result(as_json, {"onto": None, "patches": []}, f"{recipe.name} stays at {recipe.commit}")
        if resume or skip:
            outcome = rebase_state.resume(store, recipe, skip=skip, drop=drop, compare=compare)
        else:
            outcome = (rebase.attempt if dry_run else rebase_state.begin)(
                store, recipe, rebase.target_at(store, recipe, onto), compare=compare
            )
    _show(name, outcome, as_json)


@click.command()
@click.argument("name", metavar="RECIPE")
@click.option("--dry-run", is_flag=True, help="Report, and change nothing.")
@output.json_option
def update(name: str, dry_run: bool, as_json: bool) -> None:
    """Move RECIPE to its patch repo's newest release, and report pinned patches that have moved."""
    from rocmforge.patches import rebase, rebase_state, releases, save
    from rocmforge.source.gitstore import GitStore

    home = output.home()
    store = GitStore(home)
    with save.editing(home, options.load(home, name)) as recipe:
        release, target, notices = releases.newest(store, recipe) if recipe.releases else (None, None, [])
        notices += releases.moved_patches(store, recipe)
        outcome = rebase.RebaseResult(recipe.commit, [])
        if target:
            outcome = (rebase.attempt if dry_run else rebase_state.begin)(store, recipe, target)
    show_notices(notices)
    home.report.note(
        f"release {release}: {'new' if target else 'nothing new'}" if release else "this recipe follows no releases"
    )
    _show(name, outcome, as_json, release=release, updated=bool(outcome.revision and not dry_run), notices=notices)


@click.command()
@click.argument("name", metavar="RECIPE")
@output.json_option
def reset(name: str, as_json: bool) -> None:
    """Go back from your overlay to the shipped recipe. The overlay is set aside, not deleted."""
    from rocmforge.patches import overlay, save
    from rocmforge.recipe import load

    home = output.home()
    with save.editing(home, load.load(home, name)) as recipe:
        aside = overlay.reset(recipe)
    output.result(as_json, {"path": aside}, aside)


COMMANDS = (checkout, patch, rebase, update, reset)
