"""build and checkout."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rocmforge.cli import options, output

if TYPE_CHECKING:
    from rocmforge.build.draft import Draft
    from rocmforge.home import Home


def _dry_run(home: "Home", draft: "Draft", as_json: bool) -> None:
    call = draft.preview(home)
    toolchain = draft.toolchain
    summary = {
        "recipe": draft.recipe.path,
        "cmake": call.configure,
        "env": call.env,
        "gfx": draft.targets.gfx,
        "toolchain": {"name": toolchain.name, "version": toolchain.version, "installed": toolchain.present},
        "binaries": draft.binaries,
        "run_env": draft.recipe.env,
    }
    lines = [*(f"{name}={shlex.quote(value)}" for name, value in call.env.items()), shlex.join(call.configure[:7])]
    output.result(as_json, summary, " \\\n".join([*lines, *(f"  {shlex.quote(word)}" for word in call.configure[7:])]))


@click.command()
@click.argument("recipe")
@options.machine
@options.source
@click.option("-D", "defines", metavar="K=V", multiple=True, help="Set a CMake option.")
@click.option("--set", "settings", metavar="KEY=V", multiple=True, help="Set a recipe key, as in ui=none.")
@click.option("--no-cache", is_flag=True, help="Compile everything with the plain compiler.")
@click.option("--dry-run", is_flag=True, help="Print the CMake call; fetch and install nothing.")
@output.json_option
def build(
    recipe: str,
    rocm: str | None,
    toolchain: str | None,
    gfx: str | None,
    jobs: int | None,
    at: str | None,
    added: tuple[str, ...],
    removed: tuple[str, ...],
    defines: tuple[str, ...],
    settings: tuple[str, ...],
    no_cache: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Build RECIPE, a name or a path, and print the build's folder."""
    from rocmforge.build import builder, draft, resolve
    from rocmforge.recipe import adjust
    from rocmforge.source import pin

    home = output.home()
    loaded = adjust.with_settings(home, options.load(home, recipe, added, removed), defines, settings)
    if at:
        loaded = pin.moved(loaded, at) if dry_run else pin.at(home, loaded, at)
    drafted = draft.make(home, loaded, gfx=gfx, rocm=rocm, toolchain=toolchain)
    if drafted.targets.gfx:
        home.report.note(f"targets {', '.join(drafted.targets.gfx)}: {drafted.targets.reason}")
    home.report.note(f"using {drafted.toolchain.label}" + ("" if drafted.toolchain.present else ", to be downloaded"))
    if dry_run:
        return _dry_run(home, drafted, as_json)
    built = builder.build(home, resolve.resolve(home, drafted), builder.Effort(jobs, not no_cache))
    home.report.note(f"{'already built' if built.reused else 'built'}: {built.id[:12]}")
    summary = {"id": built.id, "path": built.build.path, "manifest": built.build.manifest_path, "reused": built.reused}
    output.result(as_json, summary, built.build.path)


@click.command()
@click.argument("recipe")
@click.argument("folder", metavar="DIR", type=Path)
@options.source
@output.json_option
def checkout(
    recipe: str, folder: Path, at: str | None, added: tuple[str, ...], removed: tuple[str, ...], as_json: bool
) -> None:
    """Write RECIPE's sources to DIR as a git repo, with one commit a patch."""
    from rocmforge.source import pin, tree
    from rocmforge.source.gitstore import GitStore

    home = output.home()
    loaded = options.load(home, recipe, added, removed)
    patched = tree.checkout(GitStore(home), pin.at(home, loaded, at) if at else loaded, folder)
    output.result(as_json, {"path": folder.resolve(), "tree": patched.tree}, folder.resolve())


COMMANDS = (build, checkout)
