"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from rocmforge.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""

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
yes = click.option("--yes", is_flag=True, help="Do not ask.")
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


def pairs(given: tuple[str, ...], flag: str) -> dict[str, str]:
    """The KEY=VALUE words of an option."""
    for pair in given:
        if "=" not in pair:
            raise InputError(f"{flag} {pair} has no value", f"write {flag} {pair}=VALUE")
    return dict(pair.split("=", 1) for pair in given)


def recipe_keys(given: tuple[str, ...]) -> dict[str, Any]:
    """The words of --set. A key with a dot, such as env.NAME, lies inside another."""
    keys: dict[str, Any] = {}
    for key, value in pairs(given, "--set").items():
        outer, dot, inner = key.partition(".")
        if not dot and key in ("env", "cmake", "source"):
            raise InputError(f"{key} holds keys of its own", f"write --set {key}.NAME=VALUE")
        before = keys.get(outer)
        keys[outer] = {**(before if isinstance(before, dict) else {}), inner: value} if dot else value
    return keys


def command_line(words: tuple[str, ...]) -> tuple[str, ...]:
    """The program and its arguments that follow `--`."""
    words = words[1:] if words[:1] == ("--",) else words
    if not words:
        raise click.UsageError("name a program to run, after --")
    return words
