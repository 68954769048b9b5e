"""Turns what people call their GPU into gfx targets."""

import re
from collections.abc import Iterable

from rocmforge.errors import InputError, suggest
from rocmforge.home import load_table

TARGET = re.compile(r"gfx[0-9]{1,2}[0-9][0-9a-f]|gfx[0-9]+(-[0-9])?-generic")


def _fold(name: str) -> str:
    return re.sub(r"\b(amd|radeon|instinct|ai|pro)\b|\brx|[\s_-]", "", name.lower())


def is_igpu(target: str) -> bool:
    return "igpu" in load_table("gpus").get(target, {})


def _names() -> dict[str, list[str]]:
    gpus = load_table("gpus")
    names = {card: [target] for target, gpu in gpus.items() for card in gpu.get("cards", ())}
    for family in {gpu["family"] for gpu in gpus.values()}:
        members = [target for target, gpu in gpus.items() if gpu["family"] == family]
        names[family] = [target for target in members if not is_igpu(target)] or members
    return names


def label(target: str) -> str:
    cards = load_table("gpus").get(target, {}).get("cards")
    return f"{target} ({', '.join(cards[:2])})" if cards else target


def closest(name: str, targets: Iterable[str]) -> str:
    """A fix for a target that does not exist. Swapped digits are the usual slip."""
    targets = [target for target in targets if target in load_table("gpus")]
    swapped = [target for target in targets if sorted(target) == sorted(name.lower())]
    if swapped:
        nearest = max(swapped, key=lambda target: (sum(map(str.__eq__, target, name.lower())), target))
        return f"did you mean {label(nearest)}?"
    return re.sub(r"gfx\w+(?=\?)", lambda found: label(found[0]), suggest(name, [*targets, *_names()]))


def ordered(targets: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(targets), key=lambda target: (len(target), target)))


def parse(given: str | Iterable[str], where: str | None = None) -> tuple[str, ...]:
    """Targets, families and card names, split at commas and semicolons.

    A well-formed target that the table lacks is let through: the compiler knows newer ones.
    """
    joined = given if isinstance(given, str) else ",".join(given)
    names = {_fold(name): targets for name, targets in _names().items()}
    found: list[str] = []
    for item in filter(None, map(str.strip, re.split(r"[,;]", joined))):
        for word in [item] if _fold(item) in names else item.split():
            if TARGET.fullmatch(word.lower()):
                found.append(word.lower())
            elif _fold(word) in names:
                found += names[_fold(word)]
            else:
                typed = word if item.lower().startswith("g") else item
                raise InputError(
                    f"{typed!r} is not a GPU that rocmforge knows", closest(typed, load_table("gpus")), where
                )
    if not found:
        raise InputError("the list of GPU targets is empty", "name one, such as gfx1201 or R9700", where)
    return ordered(found)
