"""build and cache."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rocmforge.cli import options, output
from rocmforge.errors import InputError
from rocmforge.wording import abbrev

if TYPE_CHECKING:
    from rocmforge.builder.draft import Draft
    from rocmforge.home import Home
    from rocmforge.recipe.model import Recipe
    from rocmforge.source.tree import Patched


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


def _working_folder(home: "Home", folder: Path, dry_run: bool) -> tuple["Recipe", "Patched | None"]:
    from rocmforge.patches import checkout
    from rocmforge.source.gitstore import GitStore

    store = GitStore(home)
    opened = checkout.open_folder(store, folder)
    home.report.note(f"working folder of {opened.recipe.path}")
    return (opened.recipe, None) if dry_run else checkout.source(store, opened)


@click.command()
@click.argument("what", metavar="RECIPE")
@options.machine
@options.source
@click.option("-D", "defines", metavar="K=V", multiple=True, help="Set a CMake option.")
@click.option("--set", "settings", metavar="KEY=V", multiple=True, help="Set a recipe key, as in ui=none.")
@click.option("--no-cache", is_flag=True, help="Compile everything with the plain compiler.")
@click.option("--dev", is_flag=True, help="Keep one build folder outside the store, and compile only what changed.")
@click.option("--why", is_flag=True, help="List the files whose GPU code changed since the recipe's last build.")
@click.option("--dry-run", is_flag=True, help="Print the CMake call; fetch and install nothing.")
@output.json_option
def build(
    what: str,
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
    dev: bool,
    why: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Build RECIPE, and print the build's folder. RECIPE is a name, a path, or a folder from `checkout`."""
    from rocmforge.builder import draft, local, resolve
    from rocmforge.recipe import adjust, withdrawn
    from rocmforge.share import binary_cache, diff
    from rocmforge.source import pin
    from rocmforge.store.builds import Build, Request, Store

    home = output.home(block_gc=not dry_run)
    is_folder = options.is_working_folder(home, what)
    if is_folder and (at or added or removed):
        raise click.UsageError("a working folder is built as it is: --at, --with and --without do not apply")
    recipe, patched = (
        _working_folder(home, Path(what), dry_run) if is_folder else (options.load(home, what, added, removed), None)
    )
    recipe = adjust.with_settings(home, recipe, defines, settings)
    if at:
        recipe = pin.with_commit(recipe, at) if dry_run else pin.at(home, recipe, at)
    drafted = draft.make(home, recipe, gfx=gfx, rocm=rocm, toolchain=toolchain)
    if drafted.targets.gfx:
        home.report.note(f"targets {', '.join(drafted.targets.gfx)}: {drafted.targets.reason}")
    home.report.note(f"using {drafted.toolchain.label}" + ("" if drafted.toolchain.present else ", to be downloaded"))
    if dry_run:
        return _dry_run(home, drafted, as_json)

    resolved = resolve.resolve(home, drafted, patched)
    effort = local.BuildOptions(jobs, not no_cache)
    store = Store(home)
    if dev:
        from rocmforge.builder import dev as dev_folder

        built = local.Built(resolved.plan.id, Build(dev_folder.build(home, resolved, effort)), reused=False)
        reference = store.reference(recipe.name)
        before = reference and reference.id
    else:
        built = binary_cache.obtain(home, resolved, effort)
        request = Request(
            "" if is_folder else str(recipe.path),
            rocm and (drafted.toolchain.rocm if Path(rocm).is_dir() else rocm),
            toolchain,
            gfx,
        )
        before = store.set_reference(recipe.name, built.id, resolved.env, request).previous
    home.report.note(f"{'already built' if built.reused else 'built'}: {abbrev(built.id)}")
    withdrawn.warn(home, built.build.manifest)
    summary = {"id": built.id, "path": built.build.path, "manifest": built.build.manifest_path, "reused": built.reused}
    if why and (previous := store.get(before) if before else None):
        summary["gpu_files"] = changed = diff.gpu_files(previous.manifest, built.build.manifest)
        home.report.note(
            "\n".join([f"since {abbrev(previous.manifest.id)}, the GPU code of {len(changed)} files changed", *changed])
        )
    elif why:
        home.report.note(f"{recipe.name} has no earlier build to compare with")
    output.result(as_json, summary, built.build.path)


@click.group()
def cache() -> None:
    """Look at the compile cache, empty it, or share it."""


@cache.command()
@output.json_option
def stats(as_json: bool) -> None:
    """Show the cache's size and its limit."""
    from rocmforge.cache.storage import LocalStorage

    usage = LocalStorage(output.home()).usage()
    output.result(
        as_json,
        usage,
        f"{usage.entries} entries, {usage.bytes / 2**20:.1f} of {usage.limit / 2**20:.0f} MiB, in {usage.path}",
    )


@cache.command()
@click.option("--keep", metavar="SIZE", default="0", help="Keep this much of what was used last, as in 2G.")
@output.json_option
def clean(keep: str, as_json: bool) -> None:
    """Delete the cache's entries. Builds stay."""
    from rocmforge.cache.storage import LocalStorage
    from rocmforge.home import parse_size

    entries = LocalStorage(output.home())
    entries.trim(parse_size(keep))
    usage = entries.usage()
    output.result(as_json, usage, f"{usage.entries} entries are left")


@cache.command()
@output.json_option
def key(as_json: bool) -> None:
    """Print the public key that signs what this home shares, for others' cache_signers."""
    from rocmforge.cache import signatures

    own = signatures.own(output.home(), make=True)
    assert own
    output.result(as_json, {"key": signatures.public_line(own)}, signatures.public_line(own))


@cache.command()
@click.argument("builds", metavar="[BUILD]...", nargs=-1)
@output.json_option
def push(builds: tuple[str, ...], as_json: bool) -> None:
    """Send each BUILD, and the entries compiled in this home, to the shared cache."""
    from rocmforge.cache import shared
    from rocmforge.share import binary_cache

    home = output.home(block_gc=True)
    remote = shared.writable(home)
    for build in [options.find(home, what) for what in builds]:
        if build.local.installed:
            raise InputError(
                f"{abbrev(build.manifest.id)} came as someone else's binaries", "share only what you built"
            )
        binary_cache.publish(home, remote, build)
    shared.push(home, remote)
    output.result(as_json, {"sent": remote.counts["sent"]}, f"sent {remote.counts['sent']} entries")


COMMANDS = (build, cache)
