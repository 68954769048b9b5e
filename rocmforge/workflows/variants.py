"""Turns `--vary K=V1,V2` into every combination, each as the keys of a recipe that extends the given one."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from rocmforge.errors import InputError, suggest
from rocmforge.home import Home
from rocmforge.recipe import adjust, lookup
from rocmforge.recipe.model import Recipe
from rocmforge.source import create, pin
from rocmforge.store.builds import Request

MAX_BUILDS = 256
_REQUESTED = ("rocm", "toolchain", "gfx")
_PLATFORM = ("backend", "cpu", "rccl")
_KEYS = (*_REQUESTED, *_PLATFORM, "at", "patch", "hip_flags")
_ALIASES = {"with": "patch", "patches": "patch", "flag": "hip_flags", "flags": "hip_flags"}
_NOTHING = ("", "none")


@dataclass(frozen=True)
class Variant:
    base: Recipe
    choices: dict[str, str]
    request: Request
    keys: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return " ".join([self.base.name, *(f"{key}={value}" for key, value in self.choices.items())])

    @property
    def unchanged(self) -> "Variant":
        """The recipe's own code, options and environment, for the same toolchain and hardware."""
        return Variant(self.base, {}, self.request, {key: self.keys[key] for key in _PLATFORM if key in self.keys})


def axes(given: Sequence[str], recipes: int) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in given:
        key, equals, listed = (part.strip() for part in text.partition("="))
        key = _ALIASES.get(key, key)
        if not equals:
            raise InputError(f"--vary {text} has no values", f"write --vary {key}=V1,V2")
        if key not in _KEYS and not re.fullmatch(r"(env|cmake)\.\w+|[A-Z]\w*", key):
            raise InputError(f"cannot vary {key}", f"name a CMake option or env.NAME, or {suggest(key, _KEYS)}")
        if key.startswith("env.") and key[4:] in os.environ:
            raise InputError(f"{key[4:]} is set in your environment, which wins over every value given", "unset it")
        found[key] = list(dict.fromkeys([*found.get(key, ()), *(value.strip() for value in listed.split(","))]))
    if (size := recipes * math.prod(map(len, found.values()))) > MAX_BUILDS:
        raise InputError(f"this matrix has {size} builds, over the limit of {MAX_BUILDS}", "vary fewer things at once")
    return found


def _item(home: Home, what: str) -> dict[str, str]:
    """With an absolute path, so that it holds wherever the winner is written."""
    item = msgspec.to_builtins(adjust.patch_keys(home, what))
    is_path = "url" not in item and ("stack" not in item or what.endswith(lookup.SUFFIXES))
    return {key: os.path.abspath(value) if is_path else value for key, value in item.items()}


def _variant(home: Home, base: Recipe, choices: dict[str, str], request: Request) -> Variant:
    keys: dict[str, Any] = {}
    for key, value in choices.items():
        if key in _REQUESTED:
            request = msgspec.structs.replace(request, **{key: value.replace("+", ",") if key == "gfx" else value})
        elif key == "at":
            moved = pin.at(home, base, value)
            keys["source"] = {"commit": moved.commit} | ({"build": moved.build_number} if moved.build_number else {})
        elif key == "patch":
            names = [value] if os.path.exists(value) else value.split("+")
            keys |= {"patches": [_item(home, name) for name in names]} if value not in _NOTHING else {}
        elif key == "hip_flags":
            keys |= {key: [*map(shlex.quote, base.hip_flags), value]} if value not in _NOTHING else {}
        elif key in _KEYS:
            keys[key] = value.split("+") if key == "backend" else value
        else:
            group, _, name = key.rpartition(".")
            keys.setdefault(group or "cmake", {})[name] = value
    return Variant(base, choices, request, keys)


def combinations(home: Home, recipes: Sequence[Recipe], vary: Sequence[str], request: Request) -> list[Variant]:
    varied = axes(vary, len(recipes))
    return [
        _variant(home, recipe, dict(zip(varied, values, strict=True)), request)
        for recipe in recipes
        for values in product(*varied.values())
    ]


def write(home: Home, variant: Variant, path: Path) -> Path:
    """As a recipe. What the command line asked for becomes keys too, where a recipe has one for it."""
    request, base = variant.request, variant.base
    asked = {key: value for key in _REQUESTED if (value := getattr(request, key)) and "/" not in value}
    by_name = lookup.available(home, "recipes").get(base.name) == base.path and base.name != path.stem
    extends = base.name if by_name else os.path.relpath(base.path, path.parent)
    return create.write(
        home,
        path,
        {"description": f"The fastest of a matrix: {variant.label}", "extends": extends, **asked, **variant.keys},
        {},
    )
