"""Goes back from a Plan to a recipe, its patches and its toolchain."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from rocmforge import yamlfile
from rocmforge.builder import draft, resolve
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home, load_table
from rocmforge.manifest import Manifest
from rocmforge.plan import Patch, Plan
from rocmforge.recipe import gfx as gfx_names
from rocmforge.recipe import load, values
from rocmforge.recipe.model import Recipe
from rocmforge.source import create, patchstore, tree
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.toolchain import catalog, debian, gpus, manage
from rocmforge.wording import abbrev

WHERE = "the manifest"


def _location(hint: str) -> str:
    return values.location(hint, Path.cwd(), WHERE)


def _change(store: GitStore, patch: Patch) -> Change:
    origin = patch.origin
    found: list[patchstore.File] = []
    if (diff := patch.embedded) is not None:
        candidates = [Change(patch.name, diff, sha256=patch.sha256)]
    else:
        if data := patchstore.kept(store, patch.sha256):
            found = [(patch.name, data, origin)]
        elif origin and origin.url:
            found = [patchstore.from_url(store, values.url(origin.url, WHERE), patch.sha256)]
        elif origin and origin.repo and origin.commit and origin.path:
            found = [
                patchstore.from_repo(store, _location(origin.repo), origin.commit, origin.path, patch.sha256, WHERE)
            ]
        elif origin and origin.repo and origin.commit and origin.base:
            found = patchstore.from_range(store, _location(origin.repo), origin.base, origin.commit, WHERE)
        candidates = [change for file in found if (change := patchstore.recorded_change(file, patch.digest))]
    for change in candidates:
        if change.digest == patch.digest:
            return replace(change, name=patch.name)
    raise WorkError(f"the patch {patch.name} is not the one that the manifest's id covers", "get an unedited copy")


def changes_of(store: GitStore, plan: Plan) -> list[Change]:
    return [_change(store, patch) for patch in plan.patches]


def _cpu(features: Sequence[str]) -> str:
    """The highest level that these features cover, and the rest by name."""
    levels = load_table("cpu")["levels"]
    level = [name for name, needed in levels.items() if set(needed) <= set(features)][-1]
    return "+".join([level, *(name for name in features if name not in levels[level])])


def recipe_keys(plan: Plan) -> dict[str, Any]:
    """A recipe for a plan, but for its patches."""

    def own(text: str) -> str:
        return Template(text).safe_substitute(home=Path.home())

    source = {
        "repo": plan.source.repo,
        "commit": plan.source.commit,
        "build": plan.source.number,
        "mirrors": plan.source.mirrors,
    }
    page_keys = {"url": plan.ui.url, "sha256": plan.ui.source} if plan.ui.kind == "archive" else None
    keys = {
        "source": {key: value for key, value in source.items() if value != ()},
        "tree": plan.tree,
        "backend": plan.backends,
        "gfx": plan.gfx,
        "cpu": _cpu(plan.cpu),
        "rccl": "on" if plan.libraries.get("rccl") else None,
        "sysroot": "off"
        if plan.toolchain.version and "sysroot" not in plan.toolchain.parts and not plan.toolchain.packages
        else None,
        "cmake": {name: own(value) for name, value in plan.user_options.items()},
        "hip_flags": [own(flag) for flag in plan.hip_flags],
        "binaries": plan.binaries,
        "ui": "none" if plan.ui.kind == "none" else page_keys,
    }
    return {key: value for key, value in keys.items() if value}


def write_recipe(home: Home, made: Manifest, name: str) -> Path:
    """A recipe, with the patches that travel in the manifest as files beside it."""
    plan, path = made.plan, create.place(home, name)
    folder = path.with_suffix(".patches")
    if folder.exists():
        raise InputError(f"{folder} exists", "pick another name")
    items: list[dict[str, Any]] = []
    local = {}
    for number, patch in enumerate(plan.patches, 1):
        origin = patch.origin
        if origin is None:
            file = folder / patchstore.file_name(Path(patch.name).stem.lstrip("0123456789-"), number)
            local[file] = _change(GitStore(home), patch).diff or b"From: rocmforge\nSubject: Empty\n\n"
            item: dict[str, Any] = {"file": f"{folder.name}/{file.name}"}
        elif origin.url:
            item = {"url": origin.url, "sha256": patch.sha256}
        elif origin.path:
            item = {"repo": origin.repo, "commit": origin.commit, "paths": {origin.path: patch.sha256}}
        else:
            item = {"repo": origin.repo, "range": f"{origin.base}..{origin.commit}"}
        items += [item] if item not in items[-1:] else []
    who = plan.toolchain
    pinned = {"rocm": who.version} if who.version else {}
    if who.packages and not who.name.startswith(debian.SHARED):
        pinned = {"toolchain": who.name.rpartition("-")[0]}
    keys = {
        "description": f"From build {abbrev(made.id)}",
        **recipe_keys(plan),
        **pinned,
        **({"patches": items} if items else {}),
    }
    return create.write(home, path, keys, local)


def _recipe(home: Home, plan: Plan) -> Recipe:
    return load.from_document(home, yamlfile.parse(yamlfile.dump(recipe_keys(plan)).encode(), Path.cwd() / "manifest"))


def resolve_plan(
    home: Home,
    plan: Plan,
    name: str,
    gfx: str | None = None,
    rocm: str | None = None,
    toolchain: str | None = None,
    isolated: bool = False,
) -> resolve.Resolved:
    """The plan's CMake call is never run. It is made again from a recipe, which passes a recipe's checks."""
    store = GitStore(home)
    recipe = msgspec.structs.replace(_recipe(home, plan), name=name)
    load.check_owned(recipe)
    patched = tree.apply(store, store.obtain(recipe.commit, recipe.repo, recipe.mirrors), changes_of(store, plan))
    if patched.tree != plan.tree:
        raise WorkError(f"the manifest's patches give tree {patched.tree}, not {plan.tree}", "get an unedited copy")
    targets = gpus.Targets(gfx_names.parse(gfx, "--gfx") if gfx and plan.gfx else plan.gfx, "")
    if rocm or toolchain:
        choice = catalog.choose(home, recipe, targets.gfx, rocm, toolchain)
    else:
        choice = manage.for_plan(home, msgspec.structs.replace(plan, gfx=targets.gfx))
    drafted = draft.Draft(recipe, targets, choice)
    return resolve.resolve(home, drafted, patched, isolated=isolated, page_digest=plan.ui.digest)
