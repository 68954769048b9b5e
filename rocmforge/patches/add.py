"""Adds a patch to a recipe, pinned."""

import re
from pathlib import Path
from typing import Any

import msgspec

from rocmforge import files, yamlfile
from rocmforge.errors import InputError
from rocmforge.patches import overlay, save, stack_files
from rocmforge.recipe import load, lookup, values
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, tree
from rocmforge.source.gitstore import GitStore

_PULL = re.compile(r"(?:#|pr:?)?(\d+)|(https?://.+)/pull/(\d+)(?:/\w*)?(?:#.*)?")
_BRANCH = re.compile(r"(https?://github\.com/[^/]+/[^/]+)/tree/(.+)|(.+)#(?!sha256=)(.+)")


def pull_head(store: GitStore, repo: str, number: int) -> str:
    ref = f"refs/pull/{number}/head"
    if not (head := store.list_refs(repo, ref).get(ref)):
        raise InputError(f"{repo} has no pull request {number}", "check the number")
    return head


def _item(store: GitStore, recipe: Recipe, what: str, branch: str | None) -> dict[str, Any]:
    own = overlay.own_path(store.home, recipe)
    local = Path(what).exists()
    if not branch and not local and (pull := _PULL.fullmatch(what)):
        repo, number = pull[2] or recipe.repo, int(pull[1] or pull[3])
        head = pull_head(store, repo, number)
        item = {"pr": number, "head": head, "base": patchstore.branch_base(store, recipe, repo, head)}
        return item if repo == recipe.repo else item | {"repo": repo}
    if not branch and not local and (fork := _BRANCH.fullmatch(what)):
        what, branch = fork[1] or fork[3], fork[2] or fork[4]
    if branch:
        repo = values.location(what, Path.cwd(), None)
        tip = store.resolve(branch, repo)
        return {"repo": repo, "range": f"{patchstore.branch_base(store, recipe, repo, tip)}..{tip}"}
    if local:
        return {"series" if Path(what).is_dir() else "file": stack_files.relative(Path(what).resolve(), own)}
    if re.match(r"\w+://", what):
        url, _, pin = values.url(what, what).partition("#sha256=")
        return {"url": url, "sha256": files.sha256(patchstore.from_url(store, url, pin or None)[1])}
    if what in lookup.available(store.home, "patches"):
        return {"stack": what}
    raise InputError(f"{what} is not a file, a stack, a URL or a pull request", "for a fork's branch, write URL#BRANCH")


def add(store: GitStore, recipe: Recipe, what: str, branch: str | None = None) -> tuple[Path, dict[str, Any]]:
    """The recipe changes only if the whole stack then applies. A pull request or URL that it has is pinned anew."""
    home = store.home
    with save.editing(home, recipe) as recipe:
        item = _item(store, recipe, what, branch)
        text = overlay.text_of(home, recipe)
        written = text.data.get("patches", [])

        def identity(keys: dict[str, Any]) -> list[str]:
            return [str(keys.get(key)) for key in ("pr", "url", "file", "series", "stack", "repo", "range", "paths")]

        items: list[stack_files.Item] = [
            item if identity(keys) == identity(item) else index for index, keys in enumerate(written)
        ]
        text.set_patches(items if item in items else [*items, item])
        changed = load.from_document(home, yamlfile.parse(text.encode(), text.path))
        patched = tree.prepare(store, msgspec.structs.replace(changed, trees=()))
        if "tree" in text.data:
            text.set(["tree"], patched.tree)
        files.write_atomic(text.path, text.encode())
    return text.path, item
