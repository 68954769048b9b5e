"""Turns `--vary K=V1,V2` into every combination, each as the keys of a recipe that extends the given one."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from rocmforge.errors import InputError, suggest
from rocmforge.home import Home
from rocmforge.recipe import adjust, create, lookup
from rocmforge.recipe.model import Recipe
from rocmforge.source import pin
from rocmforge.store.names import Request
from rocmforge.toolchain import gpus
from rocmforge.workflows import requested

MAX_BUILDS = 256
_REQUESTED = ("rocm", "toolchain", "gfx")
_PLATFORM = ("backend", "cpu", "rccl")
_KEYS = (*_REQUESTED, *_PLATFORM, "at", "patch", "hip_flags")
_ALIASES = {"with": "patch", "patches": "patch", "flag": "hip_flags", "flags": "hip_flags"}
_NOTHING = ("", "none")


@dataclass(frozen=True)
class Variant:
    """One combination, as a Request."""

    base: Recipe
    choices: dict[str, str]
    request: Request

    @property
    def unchanged(self) -> "Variant":
        """The recipe's own code, options and environment, for the same toolchain and hardware."""
        kept = {key: value for key, value in self.request.settings.items() if key in _PLATFORM}
        return Variant(self.base, {}, msgspec.structs.replace(self.request, settings=kept))


def label(recipe: str, choices: dict[str, str]) -> str:
    """A variant in a few words."""
    return " ".join([recipe, *(f"{key}={value}" for key, value in choices.items())])


def axes(given: Sequence[str], recipes: int) -> dict[str, list[str]]:
    """The values of each key that --vary names."""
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
            keys["source"] = pin.source_keys(home, base, value)
        elif key == "patch":
            names = [value] if os.path.exists(value) else value.split("+")
            keys |= {"patches": [_item(home, name) for name in names]} if value not in _NOTHING else {}
        elif key == "hip_flags":
            continue
        elif key in _KEYS:
            keys[key] = value.split("+") if key == "backend" else value
        else:
            group, _, name = key.rpartition(".")
            keys.setdefault(group or "cmake", {})[name] = value
    if (flags := choices.get("hip_flags", "")) not in _NOTHING:  # on top of the recipe's, also those of its `when`
        own = base.for_targets(gpus.choose(base, request.gfx).gfx).hip_flags
        keys["hip_flags"] = [*map(shlex.quote, own), flags]
    return Variant(base, choices, request.overridden(Request(str(base.path), settings=keys)))


def combinations(home: Home, names: Sequence[str], vary: Sequence[str], request: Request) -> list[Variant]:
    """Every variant of these recipes."""
    varied = axes(vary, len(names))
    recipes = [requested.recipe_file(home, name) for name in names]
    return [
        _variant(home, recipe, dict(zip(varied, values, strict=True)), request)
        for recipe in recipes
        for values in product(*varied.values())
    ]


def write(home: Home, variant: Variant, path: Path) -> Path:
    """Write a variant as a recipe. What the command line asked for becomes keys too, where a recipe has one for it."""
    request, base = variant.request, variant.base
    asked = {key: value for key in _REQUESTED if (value := getattr(request, key)) and "/" not in value}
    extends = create.reference_to(home, base.path, path)
    return create.write(
        home,
        path,
        {
            "description": f"The fastest of a matrix: {label(base.name, variant.choices)}",
            "extends": extends,
            **asked,
            **request.settings,
        },
        {},
    )
