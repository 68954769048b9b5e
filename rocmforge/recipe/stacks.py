"""Checks the items of a `patches` list, and expands named stacks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from rocmforge import yamlfile
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.recipe import lookup, values
from rocmforge.recipe.model import PatchEntry
from rocmforge.recipe.schema import PatchKeys, StackKeys

MAX_CHAIN = 32

# The key that names each kind of item, the keys that it needs, and those that it may have.
_KINDS: dict[str, tuple[set[str], set[str]]] = {
    "stack": (set(), set()),
    "file": (set(), {"sha256"}),
    "url": ({"sha256"}, set()),
    "paths": ({"repo", "commit"}, set()),
    "range": (set(), {"repo", "branch", "series"}),  # `series` holds its patches as they were merged
    "pr": ({"head"}, {"repo", "base", "series"}),
    "series": (set(), set()),
}


def check_chain(chain: Sequence[Path], path: Path, verb: str, where: str | None) -> None:
    """Refuse files that lead back to themselves, or too far."""
    if path in chain:
        loop = " -> ".join(link.stem for link in (*chain[chain.index(path) :], path))
        raise InputError(f"a loop in `{verb}`: {loop}", "remove one of these links", where)
    if len(chain) >= MAX_CHAIN:
        raise InputError(f"`{verb}` is nested more than {MAX_CHAIN} deep", "merge some of the files", where)


def _paths(paths: list[str] | dict[str, str], where: str) -> list[str] | dict[str, str]:
    return {path: values.sha256(pin, where) for path, pin in paths.items()} if isinstance(paths, dict) else paths


def _range(value: str, where: str) -> str:
    if ".." not in value:
        raise InputError(f"{value!r} is not a range", "write BASE..TIP", where)
    return "..".join(values.commit(end, where) for end in value.split("..", 1))


def checked(keys: PatchKeys, folder: Path, where: str) -> PatchKeys:
    """An item with its values checked, and its paths made absolute."""
    given: dict[str, Any] = msgspec.to_builtins(keys)
    kind = next((kind for kind in _KINDS if kind in given), None)
    if kind is None:
        raise InputError("this item names no patch", f"give it one of {', '.join(_KINDS)}", where)
    needed, optional = _KINDS[kind]
    if missing := " and ".join(sorted(needed - set(given))):
        raise InputError(f"a `{kind}` item needs {missing}", "`rocmforge patch add` pins it for you", where)
    if extra := " and ".join(sorted(set(given) - needed - optional - {kind})):
        raise InputError(f"{extra} cannot go with `{kind}`", "start a new item with `- `", where)
    readers: dict[str, Callable[[Any, str], object]] = {
        **dict.fromkeys(("file", "series"), lambda value, _: str(values.path(value, folder))),
        **dict.fromkeys(("commit", "head", "base"), values.commit),
        "sha256": values.sha256,
        "url": values.url,
        "repo": lambda value, where: values.location(value, folder, where),
        "paths": _paths,
        "range": _range,
    }
    return msgspec.structs.replace(keys, **{key: readers[key](given[key], where) for key in given if key in readers})


def add_stack(
    home: Home, entries: list[PatchEntry], name: str, beside: Path | None, where: str, chain: tuple[Path, ...] = ()
) -> None:
    """Append a stack after those that it requires. A stack that is there already is not added again."""
    path = lookup.find(home, "patches", name, beside=beside, where=where)
    check_chain(chain, path, "requires", where)
    if any(entry.stack == path.stem for entry in entries):
        return
    document = yamlfile.read(path)
    stack = lookup.typed(document, StackKeys)
    if not {"patches", "requires", "withdrawn"} & set(document.data or ()):
        raise InputError(f"the stack {path.stem} lists no patches", "add `patches:` to it", str(path))
    required = values.words(stack.requires)
    for other in required:
        add_stack(home, entries, other, path, document.where("requires"), (*chain, path))
    # An empty item marks the stack as present even if it only gathers others.
    entries.append(PatchEntry(PatchKeys(), where, path, path.stem, needs=required))
    add_items(home, entries, stack.patches, document, (*chain, path))


def add_items(
    home: Home,
    entries: list[PatchEntry],
    items: list[PatchKeys],
    document: yamlfile.Document,
    chain: tuple[Path, ...] = (),
) -> None:
    """Append the entries of a file's `patches` list."""
    for index, item in enumerate(items):
        where = document.where("patches", index)
        keys = checked(item, document.path.parent, where)
        first = len(entries)
        if keys.stack:
            add_stack(home, entries, keys.stack, document.path, where, chain)
        else:
            entries.append(PatchEntry(keys, where, document.path, chain[-1].stem if chain else None))
        entries[first:] = [msgspec.structs.replace(entry, item=(document.path, index)) for entry in entries[first:]]
