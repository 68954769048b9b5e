"""Turns what people call their GPU into gfx targets."""

import re
from collections.abc import Iterable

from rocmforge.errors import InputError, suggest
from rocmforge.home import load_table

TARGET = re.compile(r"gfx[0-9]{1,2}[0-9][0-9a-f]|gfx[0-9]+(-[0-9])?-generic")


# One of AMD's families, such as gfx110X or gfx103X-dgpu, or one target with a family's ending.
_FAMILY = re.compile(r"(gfx\d{2,3})([0-9a-fx])(?:-(all|dgpu|igpu|dcgpu))?")
# What drivers print around a card's name, and the features after a target.
_NOISE = re.compile(r"\([^()]*\)|:(xnack|sramecc)[+-]|\b(graphics|gpu|series|dual slot|\d+ ?gb)\b|[®™]", re.IGNORECASE)
# In a line of llama.cpp's or rocminfo's: the label before a device, the facts after it, and the CPU that holds a GPU.
_FRAME = re.compile(
    r"^\s*((device|rocm|vulkan) ?\d+:|ggml_vulkan: \d+ =|(marketing )?name:)"
    r"|(, VMM:| \| ).*|\b(amd )?ryzen[^,;\n]{0,40} w/",
    re.IGNORECASE | re.MULTILINE,
)
_PRINTED = re.compile(r"(?i)\bAMD [^,;\n]{0,80}(?:\(radv (\w+)\)|, (gfx\w+)(?::\w+[+-])* \(0x\w+\))")


def _fold(name: str) -> str:
    return re.sub(r"\b(amd|radeon|instinct|ai|pro)\b|\brx|[\s_-]", "", name.lower())


def is_igpu(target: str) -> bool:
    """Whether a target is a GPU inside a CPU."""
    return "igpu" in load_table("gpus").get(target, {})


def covered(target: str) -> list[str]:
    """The GPUs that run a target's code: itself, or all that a generic target stands for."""
    return [name for name, gpu in load_table("gpus").items() if gpu.get("generic") == target] or [target]


def _cards_first(members: list[str]) -> list[str]:
    return [target for target in members if not is_igpu(target)] or members


def _family(word: str) -> list[str]:
    if not (found := _FAMILY.fullmatch(word.lower())):
        return []
    start, last, ending = found.groups()
    if last != "x":
        return [start + last]
    members = [target for target in load_table("gpus") if target[:-1] == start]
    if ending == "igpu":
        return list(filter(is_igpu, members))
    return members if ending == "all" else _cards_first(members)


def _names() -> dict[str, list[str]]:
    gpus = load_table("gpus")
    names = {name: [target] for target, gpu in gpus.items() for name in (*gpu.get("cards", ()), *gpu.get("chips", ()))}
    for family in {gpu["family"] for gpu in gpus.values()}:
        members = [target for target, gpu in gpus.items() if gpu["family"] == family]
        names[family] = _cards_first(members)
    return names


def label(target: str) -> str:
    """A target with the cards that people know it by."""
    cards = load_table("gpus").get(target, {}).get("cards")
    return f"{target} ({', '.join(cards[:2])})" if cards else target


def closest(name: str, targets: Iterable[str]) -> str:
    """A fix for a target that does not exist. Swapped digits are the usual slip."""
    targets = [target for target in targets if target in load_table("gpus")]
    swapped = [target for target in targets if sorted(target) == sorted(name.lower())]
    if swapped:
        nearest = max(swapped, key=lambda target: (sum(map(str.__eq__, target, name.lower())), target))
        return f"did you mean {label(nearest)}?"
    # A card with another number is another card, however alike the names look.
    alike = [known for known in (*targets, *_names()) if re.findall(r"\d+", known) == re.findall(r"\d+", name)]
    if (fix := suggest(name, alike)).endswith("?"):
        return re.sub(r"gfx\w+(?=\?)", lambda found: label(found[0]), fix)
    return "give its gfx target, which llama.cpp and `rocminfo` print."


def ordered(targets: Iterable[str]) -> tuple[str, ...]:
    """Targets once each, the oldest first."""
    return tuple(sorted(set(targets), key=lambda target: (len(target), target)))


def parse(given: str | Iterable[str], where: str | None = None) -> tuple[str, ...]:
    """The targets for a list of targets, families and card names, as people type them and as tools print them.

    A well-formed target that the table lacks is let through: the compiler knows newer ones.
    """
    joined = given if isinstance(given, str) else ",".join(given)
    names = {_fold(name): targets for name, targets in _names().items()}

    def exact(found: re.Match[str]) -> str:
        """A target or a chip that is printed after a GPU's name stands for that name, which may not be known."""
        name = found[1] or found[2]
        return name if TARGET.fullmatch(name.lower()) or _fold(name) in names else found[0]

    joined = _PRINTED.sub(exact, _FRAME.sub("", joined))
    found: list[str] = []
    for item in map(str.strip, re.split(r"[,;\n]|(?:\bw)?/", _NOISE.sub(" ", joined))):
        for word in [item] if _fold(item) in names else item.split() if _fold(item) else []:
            if targets := [word.lower()] if TARGET.fullmatch(word.lower()) else _family(word) or names.get(_fold(word)):
                found += targets
            else:
                typed = word if item.lower().startswith("g") else item
                fix = closest(typed, load_table("gpus"))
                raise InputError(f"{typed!r} is not a GPU that rocmforge knows", fix, where)
    if not found:
        raise InputError(
            f"{joined!r} names no GPU" if joined.strip() else "the list of GPU targets is empty",
            "name one, such as gfx1201 or R9700",
            where,
        )
    return ordered(found)
