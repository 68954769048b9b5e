"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from rocmforge.home import Home
    from rocmforge.manifest import Manifest
    from rocmforge.recipe.check_settings import Checks
    from rocmforge.recipe.model import Recipe
    from rocmforge.store.builds import Build

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


patches = together(
    click.option("--with", "added", metavar="P", multiple=True, help="Add a stack, a patch file, a folder or a URL."),
    click.option("--without", "removed", metavar="P", multiple=True, help="Leave out a stack or a patch."),
)
source = together(
    click.option("--at", metavar="REF", help="Use this branch, tag or commit instead of the pinned one."), patches
)
machine = together(
    click.option("--rocm", metavar="VERSION_OR_PATH", help="An installed ROCm, or else AMD's archive of it."),
    click.option("--toolchain", metavar="NAME", help="rocm, debian, system, or a name from `toolchain list`."),
    click.option("--gfx", metavar="LIST", help="Targets, families or cards: gfx1201, rdna4, R9700."),
    click.option("-j", "--jobs", type=click.IntRange(1), help="Compilers at once. Default: what fits the memory."),
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
# These two are keys of a recipe's `checks`.
checking = together(
    click.option("--check", "run", metavar="LIST", help="start, gpu, ops, quality, speed. Default: the recipe's."),
    click.option("--baseline", metavar="BUILD", help="The build to compare quality and speed with."),
    click.option("--ops", metavar="LIST", help="Test only these operations, as in MUL_MAT,FLASH_ATTN_EXT."),
    click.option("--text", metavar="FILE", help="The text to measure perplexity on."),
)
workload = together(
    click.option("--model", metavar="FILE", help="A GGUF model."),
    click.option("--preset", metavar="NAME", help="quick, or published: pp 2520 and tg 240, at depths to 65,536."),
    click.option("--pp", metavar="LIST", help="Prompt sizes. Default: 512."),
    click.option("--tg", metavar="LIST", help="Tokens to generate. Default: 128."),
    click.option("--depth", metavar="LIST", help="Tokens already in the context. Default: 0."),
    click.option("--rounds", metavar="N", help="Turns for each build. Default: 6."),
    click.option("--timeout", metavar="SECONDS", help="For one run of a binary. Default: 7200."),
)


def check_keys(given: dict[str, str | None]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value is not None}


def checks(base: "Checks", given: dict[str, str | None]) -> "Checks":
    from rocmforge.recipe.check_settings import merged
    from rocmforge.recipe.schema import CheckKeys

    return merged(
        base, CheckKeys(**check_keys(given)), Path.cwd(), lambda key: "--check" if key == "run" else f"--{key}"
    )


def load(home: "Home", what: str, added: tuple[str, ...] = (), removed: tuple[str, ...] = ()) -> "Recipe":
    """A recipe with --with and --without applied. Says which file it is."""
    from rocmforge.recipe import adjust, load

    recipe = load.load(home, what)
    home.report.note(f"recipe {recipe.name}: {recipe.path}")
    if recipe.overlay:
        from rocmforge.patches import overlay

        if stale := overlay.stale(home, recipe):
            home.report.warn(stale)
    return adjust.without_patches(adjust.with_patches(home, recipe, added), removed)


def command_line(words: tuple[str, ...]) -> tuple[str, ...]:
    words = words[1:] if words[:1] == ("--",) else words
    if not words:
        raise click.UsageError("name a program to run, after --")
    return words


def is_working_folder(home: "Home", what: str) -> bool:
    """A recipe's name wins over a folder of that name, which can be written as ./NAME."""
    from rocmforge.recipe import lookup

    return os.path.isdir(what) and what not in lookup.available(home, "recipes")


def find(home: "Home", what: str) -> "Build":
    from rocmforge.recipe import withdrawn
    from rocmforge.store.builds import Store

    build = Store(home).find(what)
    withdrawn.warn(home, build.manifest)
    return build


def is_bundle(what: str) -> bool:
    if not os.path.isfile(what):
        return False
    with open(what, "rb") as file:
        return file.read(4) == b"\x28\xb5\x2f\xfd" or what.endswith(".zst")


def manifest_of(home: "Home", what: str) -> "Manifest":
    """Of a build, or of a bundle, which is checked."""
    if not is_bundle(what):
        return find(home, what).manifest
    from rocmforge.share import bundle

    with bundle.opened(home, Path(what)) as (_, made, _):
        return made
