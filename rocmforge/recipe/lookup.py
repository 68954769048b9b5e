"""Finds recipes, stacks and toolchain files by name."""

from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from rocmforge import yamlfile
from rocmforge.errors import InputError, suggest
from rocmforge.home import SHIPPED, Home
from rocmforge.recipe import schema, values

T = TypeVar("T")
SUFFIXES = (".yaml", ".yml")
_SINGULAR = {"recipes": "recipe", "patches": "patch stack", "toolchains": "toolchain"}


def is_shipped(path: Path) -> bool:
    return any(path.resolve().is_relative_to(SHIPPED.resolve() / kind) for kind in _SINGULAR)


def folders(home: Home, kind: str, beside: Path | None = None) -> list[Path]:
    """The search order: next to the file that asks, here, the user's own, then the shipped."""
    near = [beside.parent / kind, beside.parent.parent / kind] if beside else []
    if beside and kind == "recipes":
        near.insert(0, beside.parent)
    here = [] if is_shipped(Path(kind)) else [Path(kind).absolute()]
    return [*near, *here, home.config / kind, SHIPPED / kind]


def available(home: Home, kind: str) -> dict[str, Path]:
    """Every name, with the file that wins."""
    found: dict[str, Path] = {}
    for folder in folders(home, kind):
        for suffix in SUFFIXES:
            for path in folder.glob(f"[!.]*{suffix}"):
                found.setdefault(path.stem, path)
    return dict(sorted(found.items()))


def find(
    home: Home,
    kind: str,
    what: str,
    *,
    beside: Path | None = None,
    skip: Collection[Path] = (),
    where: str | None = None,
) -> Path:
    """The file that a name or a path means. A name never means a file in `skip` if it can mean another."""
    if "/" in what or what.endswith(SUFFIXES):
        path = values.path(what, beside.parent if beside else Path.cwd())
        if not path.is_file():
            raise InputError(f"there is no {_SINGULAR[kind]} at {path}", "check the path", where)
        return path.resolve()
    paths = [folder / f"{what}{suffix}" for folder in folders(home, kind, beside) for suffix in SUFFIXES]
    found = [path.resolve() for path in paths if path.is_file()]
    if not found:
        raise InputError(f"no {_SINGULAR[kind]} is called {what}", suggest(what, available(home, kind)), where)
    return next((path for path in found if path not in skip), found[0])


def typed(document: yamlfile.Document, kind: type[T]) -> T:
    """The format is checked first, so that a newer file asks for a newer rocmforge."""
    version = document.data.get("format") if isinstance(document.data, dict) else None
    if isinstance(version, str) and version.isdecimal() and int(version) > schema.FORMAT:
        raise InputError(f"this file has format {version}", "upgrade rocmforge", document.where("format"))
    return document.convert(kind)
