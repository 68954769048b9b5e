"""Writes a new recipe: one that extends another, one for a repo, or the recipe of a build."""

import re
import shlex
from pathlib import Path
from typing import Any

from rocmforge.builder import from_manifest
from rocmforge.errors import InputError, RocmforgeError, WorkError
from rocmforge.home import Home
from rocmforge.manifest import Manifest
from rocmforge.project import layout
from rocmforge.recipe import create, load, lookup, values
from rocmforge.recipe.from_cmake import Imported
from rocmforge.source import commits, pin
from rocmforge.source.gitstore import GitStore
from rocmforge.toolchain import debian
from rocmforge.wording import abbrev


def _head(home: Home, path: Path, extends: str, repo: str | None, at: str | None) -> dict[str, Any]:
    """The keys that say where a new recipe's tree comes from. Its commit is pinned if `repo` or `at` is given."""
    if repo:
        store = GitStore(home)
        repo = values.location(repo, Path.cwd(), "--repo")
        source = {"repo": repo, "commit": store.resolve(at or "HEAD", repo)}
        return {"source": source | ({"track": at} if at and f"refs/heads/{at}" in store.list_refs(repo, at) else {})}
    head = {"extends": create.reference_to(home, lookup.find(home, "recipes", extends), path)}
    return head | ({"source": pin.source_keys(home, load.load(home, extends), at)} if at else {})


def _keep_declared(home: Home, commit: str, script: Imported) -> None:
    """Give back to a script those of its options that upstream retired, but that its own tree still declares."""
    for name in layout.read(GitStore(home), commit).options:
        if name in script.retired:
            script.keys.setdefault("cmake", {})[name] = script.retired[name]
            del script.dropped[name]


def _patch_argument(repo: str, ref: str, own_repo: str) -> str:
    """A merged ref as `patch add` takes it."""
    pull = re.fullmatch(r"pull/(\d+)/(?:head|merge)", ref)
    if pull and repo in ("", own_repo):
        return pull[1]
    if pull and repo.startswith("http"):
        return f"{repo.removesuffix('.git')}/pull/{pull[1]}"
    return f"{repo or own_repo}#{ref}"


def of_script(home: Home, name: str, extends: str, repo: str | None, at: str | None, script: Imported) -> Path:
    """Write the recipe of a pasted script: its source and what it merges are pinned. `repo` and `at` win over it."""
    source, parent = script.source, "" if repo else load.load(home, extends).repo
    is_fork = source.repo and source.repo.rstrip("/").removesuffix(".git") != parent.removesuffix(".git")
    path = create.place(home, name)
    head = _head(home, path, extends, repo or (source.repo if is_fork else None), at or source.ref)
    if script.retired and "source" in head:
        _keep_declared(home, head["source"]["commit"], script)
    create.write(home, path, head | script.keys, {})
    if source.merged:
        from rocmforge.workflows import editing

        wanted = [_patch_argument(*ref, source.repo or parent) for ref in source.merged]
        try:
            added = editing.add_patches(home, path, *wanted).rebase
        except RocmforgeError:
            path.unlink()
            raise
        if added.folder:
            fix = f"resolve it in {added.folder}, then run: rocmforge rebase {path} --continue"
            raise WorkError(f"{path} is written, but what the script merges has {added.trouble}", fix)
    return path


def _settings(manifest: Manifest) -> dict[str, Any]:
    """The keys of a build's recipe, but for its patches."""
    plan, identity = manifest.plan, manifest.plan.toolchain
    recipe = from_manifest.recipe_of(plan, manifest.recipe)
    source = {"repo": plan.source.repo, "commit": recipe.commit, "build": recipe.build_number}
    is_own_root = identity.packages and not identity.name.startswith(debian.SHARED)
    keys = {
        "description": f"From build {abbrev(manifest.id)}",
        "source": source | ({"mirrors": plan.source.mirrors} if plan.source.mirrors else {}),
        "tree": plan.tree,
        "backend": recipe.backends,
        "gfx": recipe.gfx,
        "cpu": recipe.cpu,
        "rccl": "on" if recipe.rccl == "on" else None,
        "libraries": recipe.libraries,
        "sysroot": None if recipe.sysroot else "off",
        "cmake": recipe.cmake,
        "hip_flags": [shlex.quote(flag) for flag in recipe.hip_flags],
        "binaries": recipe.binaries,
        "ui": None if recipe.ui == "source" else recipe.ui,
        **(
            {"toolchain": identity.name.rpartition("-")[0].partition(debian.WITH)[0]}
            if is_own_root
            else {"rocm": identity.version}
        ),
    }
    return {key: value for key, value in keys.items() if value}


def of_build(home: Home, manifest: Manifest, name: str) -> Path:
    """Write a build's recipe, with the patches that travel in its manifest as files beside it."""
    path = create.place(home, name)
    folder = path.with_suffix(".patches")
    if folder.exists():
        raise InputError(f"{folder} exists", "pick another name")
    items: list[dict[str, Any]] = []
    local = {}
    for number, patch in enumerate(manifest.plan.patches, 1):
        origin = patch.origin
        if origin is None:
            file = folder / commits.file_name(Path(patch.name).stem.lstrip("0123456789-"), number)
            local[file] = patch.embedded or b"From: rocmforge\nSubject: Empty\n\n"
            item: dict[str, Any] = {"file": f"{folder.name}/{file.name}"}
        elif origin.url:
            item = {"url": origin.url, "sha256": patch.sha256}
        elif origin.path:
            item = {"repo": origin.repo, "commit": origin.commit, "paths": {origin.path: patch.sha256}}
        else:
            item = {"repo": origin.repo, "range": f"{origin.base}..{origin.commit}"}
        if item not in items[-1:]:
            items.append(item)
    return create.write(home, path, _settings(manifest) | ({"patches": items} if items else {}), local)
