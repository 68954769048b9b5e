"""Follows a patch repo's releases, and notices pinned patches that have moved on."""

import posixpath
from collections.abc import Collection, Sequence
from itertools import takewhile

import msgspec

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.patches import add, rebase
from rocmforge.plan import public_url
from rocmforge.recipe import values
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, tree
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.store.builds import Store
from rocmforge.wording import abbrev


class _Optional(msgspec.Struct):
    dir: str
    sha256: str


class _Release(msgspec.Struct):
    release: str
    base: str
    tree: str
    patches: dict[str, str]
    base_tree: str | None = None
    optional: dict[str, _Optional] = {}


class Notice(msgspec.Struct):
    """A pinned patch whose source now holds something else, and the stored builds with the old one."""

    patch: str
    change: str
    builds: list[str]


def _notices(store: GitStore, found: Sequence[tuple[str, str, Collection[Change]]]) -> list[Notice]:
    builds = Store(store.home).each() if found else ()
    held = {build.path.name: {patch.sha256 for patch in build.manifest.plan.patches} for build in builds}
    return [
        Notice(name, change, [id for id, hashes in held.items() if any(patch.sha256 in hashes for patch in old)])
        for name, change, old in found
    ]


def newest(store: GitStore, recipe: Recipe) -> tuple[str, rebase.NewBase | None, list[Notice]]:
    """The newest release's name, where it leads (None if the recipe has it), and the patches that it replaces."""
    spec = recipe.releases
    assert spec
    where = f"{spec.file} of {public_url(spec.repo)}"
    commit = store.resolve(spec.track, spec.repo)
    try:
        release = msgspec.json.decode(
            patchstore.from_repo(store, spec.repo, commit, spec.file, None, where)[1], type=_Release
        )
    except msgspec.DecodeError as error:
        raise WorkError(
            f"cannot read the release: {error}", "its format may have changed; `rebase` still works", where
        ) from error

    current = tree.prepare(store, recipe)
    theirs = list(
        takewhile(lambda change: public_url(change.published or "/") == public_url(spec.repo), current.changes)
    )
    pins = {posixpath.join(spec.folder, name): release.patches[name] for name in sorted(release.patches)}
    default = len(pins)
    names = {change.name for change in theirs}
    for name, extra in sorted(release.optional.items()):
        if name in names:
            pins[posixpath.join("" if "/" in extra.dir else "optional", extra.dir, name)] = extra.sha256
    if current.commit.startswith(release.base) and [change.sha256 for change in theirs] == list(pins.values()):
        return release.release, None, []

    base = store.obtain(values.commit(release.base, where), recipe.repo, recipe.mirrors, where)
    changes = [
        change
        for path, pin in pins.items()
        for change in patchstore.changes_in(patchstore.from_repo(store, spec.repo, commit, path, pin, where), where)
    ]
    patched = tree.fit_and_apply(store, base, changes)
    changes, trees = list(patched.changes), patched.trees
    for stated, actual in ((release.base_tree, trees[0]), (release.tree, trees[len(changes) - len(pins) + default])):
        if stated and stated != actual:
            raise WorkError(
                f"release {release.release} gives tree {actual}, not the {stated} that it states",
                "tell its author",
                where,
            )
    item = {"repo": spec.repo, "commit": commit, "paths": pins}
    target = rebase.NewBase(base, rebase.numbered(store, recipe, base).build, tuple(changes), item, len(theirs))
    replaced = [
        (old.name, f"replaced in release {release.release}", [old]) for old in theirs if old.sha256 not in pins.values()
    ]
    return release.release, target, _notices(store, replaced)


def moved_patches(store: GitStore, recipe: Recipe) -> list[Notice]:
    """Pull requests and URLs are never pinned anew unasked: their new content is a stranger's code."""
    changes = patchstore.gather(store, recipe)
    found = []
    for index, entry in enumerate(recipe.entries):
        keys, old = entry.keys, [change for change in changes if change.entry == index]
        try:
            if keys.pr and keys.head:
                head = add.pull_head(store, keys.repo or recipe.repo, keys.pr)
                if not head.startswith(keys.head):
                    found.append(
                        (f"pull request {keys.pr}", f"its head moved from {abbrev(keys.head)} to {abbrev(head)}", old)
                    )
            elif keys.url and (now := files.sha256(patchstore.from_url(store, keys.url, None)[1])) != keys.sha256:
                found.append((public_url(keys.url), f"it now has sha256 {now}", old))
        except (WorkError, InputError) as error:
            store.home.report.warn(f"cannot tell whether a pinned patch has moved: {error.message}")
    return _notices(store, found)
