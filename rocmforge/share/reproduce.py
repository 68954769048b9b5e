"""Rebuilds from a manifest alone. A stranger's manifest is code that will run, so it runs isolated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template
from typing import Any, Literal

import msgspec

from rocmforge import files, manifest, yamlfile
from rocmforge.build import builder, draft, resolve
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home, knowledge
from rocmforge.manifest import Manifest
from rocmforge.plan import Patch, Plan
from rocmforge.recipe import gfx as gfx_names
from rocmforge.recipe import load, values
from rocmforge.recipe.model import Recipe
from rocmforge.share import diff
from rocmforge.source import create, patches, tree
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.store import Store
from rocmforge.toolchain import catalog, debian, gpus, identity, manage, needs, sandbox
from rocmforge.toolchain.model import Toolchain

WHERE = "the manifest"


@dataclass(frozen=True)
class Reproduced:
    verdict: Literal["identical", "same GPU code", "different"]
    differences: list[diff.Difference]
    cause: str | None
    id: str
    path: Path


def review(made: Manifest) -> list[str]:
    """What building this would fetch and run, for a person to read first."""
    plan = made.plan
    who = plan.toolchain
    lines = [f"source    {plan.source.repo} at {plan.source.commit}"]
    lines += [f"mirror    {mirror.git or mirror.bundle or mirror.pypi}" for mirror in plan.source.mirrors]
    for patch in plan.patches:
        place = patch.origin and (patch.origin.url or f"{patch.origin.repo} at {patch.origin.commit}")
        lines.append(f"patch     {patch.name}, {f'from {place}' if place else 'inside the manifest'}")
    lines += [f"web page  {plan.ui.url}"] if plan.ui.url else []
    lines.append(f"toolchain {who.image or who.name}: ROCm {who.version or 'none'}, {who.compiler}")
    if not (who.image or sandbox.bubblewrap_works()):
        lines.append("isolation none: bubblewrap does not work here, so this code can see your files and the network")
    lines += [f"option    {name}={value}" for name, value in plan.user_options.items()]
    return lines + [f"HIP flags {' '.join(plan.hip_flags)}"] * bool(plan.hip_flags)


def _location(hint: str) -> str:
    return values.location(hint, Path.cwd(), WHERE)


def _change(store: GitStore, patch: Patch) -> Change:
    origin = patch.origin
    found: list[patches.File] = []
    if (diff := patch.embedded) is not None:
        candidates = [Change(patch.name, diff, sha256=patch.sha256)]
    else:
        if data := patches.kept(store, patch.sha256):
            found = [(patch.name, data, origin)]
        elif origin and origin.url:
            found = [patches.from_url(store, values.url(origin.url, WHERE), patch.sha256)]
        elif origin and origin.repo and origin.commit and origin.path:
            found = [patches.from_repo(store, _location(origin.repo), origin.commit, origin.path, patch.sha256, WHERE)]
        elif origin and origin.repo and origin.commit and origin.base:
            found = patches.from_range(store, _location(origin.repo), origin.base, origin.commit, WHERE)
        candidates = [change for file in found for change in patches.changes_in(file, WHERE)]
    for change in candidates:
        if change.digest == patch.digest:
            return replace(change, name=patch.name)
    raise WorkError(f"the patch {patch.name} is not the one that the manifest's id covers", "get an unedited copy")


def changes_of(store: GitStore, plan: Plan) -> list[Change]:
    return [_change(store, patch) for patch in plan.patches]


def _cpu(features: Sequence[str]) -> str:
    """The highest level that these features cover, and the rest by name."""
    levels = knowledge("cpu")["levels"]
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
    plan, path = made.plan, create.place(name)
    folder = path.with_suffix(".patches")
    if folder.exists():
        raise InputError(f"{folder} exists", "pick another name")
    items: list[dict[str, Any]] = []
    local = {}
    for number, patch in enumerate(plan.patches, 1):
        origin = patch.origin
        if origin is None:
            file = folder / patches.file_name(Path(patch.name).stem.lstrip("0123456789-"), number)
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
        "description": f"From build {made.id[:12]}",
        **recipe_keys(plan),
        **pinned,
        **({"patches": items} if items else {}),
    }
    return create.write(home, path, keys, local)


def _same_toolchain(home: Home, recipe: Recipe, plan: Plan) -> catalog.Choice:
    """The manifest's toolchain if it can be had, or else the nearest."""
    who = plan.toolchain
    if who.image or who.packages:
        return catalog.Choice(manage.same_root(home, who))
    if not who.version:
        return catalog.choose(home, recipe, plan.gfx, None, "system")
    candidates = [
        catalog.equipped(home, recipe, found) for found in catalog.found(home) if found.version == who.version
    ]
    for toolchain in candidates:
        choice = catalog.Choice(toolchain)
        wanted = draft.needs_of(plan.cmake)
        if (
            not needs.missing(home, choice, wanted)
            and identity.identify(home, manage.install(home, choice), wanted).digest == who.digest
        ):
            return choice
    return catalog.choose(home, recipe, plan.gfx, who.version, None)


def _recipe(home: Home, plan: Plan) -> Recipe:
    return load.from_document(home, yamlfile.parse(yamlfile.dump(recipe_keys(plan)).encode(), Path.cwd() / "manifest"))


def toolchain_of(home: Home, plan: Plan) -> Toolchain:
    """What a plan's binaries run on, downloaded if it has to be."""
    return manage.install(home, _same_toolchain(home, _recipe(home, plan), plan))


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
        choice = _same_toolchain(home, recipe, msgspec.structs.replace(plan, gfx=targets.gfx))
    drafted = draft.Draft(recipe, targets, choice)
    return resolve.resolve(home, drafted, patched, isolated=isolated, page_digest=plan.ui.digest)


def _cause(differences: list[diff.Difference]) -> str:
    changed = [
        difference
        for difference in differences
        if difference.kind in ("toolchain", "package", "input", "patch", "option")
    ]
    if not changed:
        return "no input differs: the sources read something that varies, or the manifest's hashes are not of this plan"
    first = min(changed, key=lambda difference: difference.kind != "toolchain" and difference.name != "targets")
    return f"{first.kind} {first.name}: {first.a} in the manifest, {first.b} here"


def reproduce(
    home: Home,
    made: Manifest,
    effort: builder.Effort,
    *,
    gfx: str | None = None,
    rocm: str | None = None,
    toolchain: str | None = None,
) -> Reproduced:
    """The result enters the store if it has no such build. No reference moves, and no shared cache is used."""
    isolated = sandbox.bubblewrap_works()
    resolved = resolve_plan(home, made.plan, made.recipe, gfx, rocm, toolchain, isolated)
    for difference in diff.toolchains(made.plan.toolchain, resolved.plan.toolchain):
        home.report.warn(
            f"the {difference.kind} differs in {difference.name}: {difference.a} there, {difference.b} here"
        )
    store, id = Store(home), resolved.plan.id
    with home.lease(id), builder.compiled(home, resolved, replace(effort, shared=False)) as stage:
        fresh = manifest.read(stage / manifest.LOCATION)
        if store.get(id):
            path = home.data / "reproduced" / id
            files.remove_tree(path)
            path.parent.mkdir(exist_ok=True)
            stage.rename(path)
        else:
            path = store.add(stage, id).path
    found = diff.builds(made, fresh)
    kinds = {difference.kind for difference in found}
    if "file" not in kinds:
        return Reproduced("identical", [], None, id, path)
    same_code = made.plan.gfx and "gpu code" not in kinds
    return Reproduced("same GPU code" if same_code else "different", found, _cause(found), id, path)
