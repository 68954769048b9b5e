"""Reads a stack from a git repo that someone edits: for `patch export`, and for building it."""

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.patches import add, hunks, overlay, rebase, rebase_state, save, stack_files, untracked
from rocmforge.recipe import load, lookup, values
from rocmforge.recipe.edit import Item
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, pin, tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.wording import abbrev

if TYPE_CHECKING:
    from git import Repo

# What git leaves in its folder while each of these commands is paused.
_PAUSED = {
    "rebase-apply/applying": "am",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisect",
}


@dataclass(frozen=True)
class WorkingTree:
    """A user's git repo, and the recipe that it is built with."""

    git: Git  # for what must not depend on the user's settings
    repo: "Repo"
    recipe: Recipe
    is_plain_clone: bool = False  # it belongs to no recipe


def _remotes(repo: "Repo") -> dict[str, str]:
    """Each remote's URL, `origin` first."""
    config = repo.config_reader("repository")
    names = sorted((remote.name for remote in repo.remotes), key=lambda name: name != "origin")
    return {name: str(config.get_value(f'remote "{name}"', "url", "")) for name in names}


def _recipe_of_clone(store: GitStore, git: Git, repo: "Repo") -> Recipe:
    """The settings of `upstream`, with the newest commit of the clone that one of its remotes has as the source."""
    head, remotes = _commit(git, "HEAD"), _remotes(repo)
    is_shallow = git("rev-parse", "--is-shallow-repository") == "true"
    published = git("for-each-ref", "--format=%(objectname)", "refs/remotes").split()
    commit, url = head, str(git.path)
    if published and (base := git.maybe("merge-base", head, *set(published))):
        holders = git("for-each-ref", "--format=%(refname)", f"--contains={base}", "refs/remotes")
        commit, url = base, next((url for name, url in remotes.items() if f"refs/remotes/{name}/" in holders), url)
    elif remotes and is_shallow:  # a clone of one tag
        commit, url = git("rev-list", "--max-parents=0", "--first-parent", head), next(iter(remotes.values()))
    home = store.home
    settings = load.load(home, lookup.find(home, "recipes", "upstream", beside=home.config / "recipes/upstream.yaml"))
    return msgspec.structs.replace(
        settings,
        name=re.sub(r"[^A-Za-z0-9_.+-]+", "-", git.path.name).lstrip("_.+-") or "clone",
        repo=values.location(url, git.path, None),
        commit=commit,
        build_number=None if is_shallow else int(git("rev-list", "--count", commit)),
        mirrors=(),
        entries=(),
        trees=(),
    )


def open_folder(store: GitStore, folder: Path, recipe: str | None = None) -> WorkingTree:
    """A folder as a git repo, with the recipe that is given, the one that it came from, or stock settings."""
    import git

    try:
        repo = git.Repo(folder.resolve(), search_parent_directories=recipe is not None, expand_vars=False)
    except (git.InvalidGitRepositoryError, git.NoSuchPathError) as error:
        raise InputError(f"{folder} is not a git repo", "clone one, or run `rocmforge checkout RECIPE DIR`") from error
    inner = Git(Path(repo.working_dir))
    if recipe:
        return WorkingTree(inner, repo, _current(store, recipe))
    if marked := inner.maybe("config", "--local", "rocmforge.recipe"):
        return WorkingTree(inner, repo, _current(store, marked))
    return WorkingTree(inner, repo, _recipe_of_clone(store, inner, repo), is_plain_clone=True)


def _current(store: GitStore, recipe: str) -> Recipe:
    """A recipe by name or path. A shipped one may have gained or lost an overlay since its path was noted."""
    path = Path(recipe) if os.path.isabs(recipe) else lookup.find(store.home, "recipes", recipe)
    return load.load(store.home, lookup.current_file(store.home, path))


def _commit(git: Git, ref: str) -> str:
    if not (commit := git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")):
        raise InputError(f"{git.path} has no commit {ref}", "`git branch` lists its branches")
    return commit


def _base(working: WorkingTree, tip: str) -> str:
    """The pin, unless the branch was rebased onto a newer commit of a remote that is the recipe's repo."""
    git, recipe = working.git, working.recipe
    pinned = git.maybe("rev-parse", "--verify", "--quiet", f"{recipe.commit}^{{commit}}")
    if not pinned or git.maybe("merge-base", "--is-ancestor", pinned, tip) is None:
        fix = "check the recipe out again, or name the upstream commit that the branch starts from with --base"
        raise InputError(f"the branch does not start from {abbrev(recipe.commit)}, which {recipe.name} pins", fix)
    for name, url in _remotes(working.repo).items():
        same = url.removesuffix(".git").rstrip("/") == recipe.repo.removesuffix(".git").rstrip("/")
        fork = same and git.maybe("merge-base", tip, f"refs/remotes/{name}/{pin.branch_of(recipe)}")
        if fork and git.maybe("merge-base", "--is-ancestor", pinned, fork) is not None:
            return fork
    return pinned


def _snapshot(store: GitStore, git: Git, head: str) -> str:
    """HEAD, with a commit on top if there are edits or new source files."""
    if unmerged := git.names("diff", "--name-only", "--diff-filter=U"):
        raise InputError(f"{git.path} has a conflict in {unmerged[0]}", "resolve it, and `git add` the file")
    with store.temporary() as folder:
        index = git.path / git("rev-parse", "--git-path", "index")
        env = {"GIT_INDEX_FILE": os.fspath(shutil.copy2(index, folder / "index"))}
        untracked.stage(store.home, git, env)
        edited = git("write-tree", env=env)
    same = edited == git("rev-parse", f"{head}^{{tree}}")
    return head if same else git("commit-tree", "-p", head, "-m", "Uncommitted edits", edited)


def _slots(store: GitStore, old: tree.Patched, new: list[Change]) -> list[stack_files.StackItem]:
    """Pair each commit with the patch that it came from: by its diff, or else by its subject."""
    before = patchstore.as_changes(store.git, old.commit, tree.commits(store, old)[-1])
    unpaired = list(zip(old.changes, before, strict=True))
    paired: dict[int, tuple[Change, Change]] = {}
    for key in (lambda change: hunks.essence(change.diff), lambda change: change.message.text.partition("\n")[0]):
        waiting: dict[object, list[tuple[Change, Change]]] = {}
        for pair in unpaired:
            waiting.setdefault(key(pair[1]), []).append(pair)
        for index, change in enumerate(new):
            if index not in paired and (found := waiting.get(key(change))):
                paired[index] = found.pop(0)
        unpaired = [pair for pairs in waiting.values() for pair in pairs]
    slots = []
    for index, change in enumerate(new):
        was, canonical = paired.get(index, (None, None))
        if not was or not canonical:
            slots.append(stack_files.StackItem(change))
        elif canonical.message != change.message:
            slots.append(stack_files.StackItem(replace(change, name=was.name), was))
        elif hunks.essence(canonical.diff) == hunks.essence(change.diff):
            slots.append(stack_files.StackItem(was, was, intact=True))
        else:  # the words before the diff stay as they were written
            slots.append(stack_files.StackItem(replace(change, name=was.name, preamble=was.preamble), was))
    return slots


def _check_size(git: Git, base: str, tip: str) -> None:
    objects = git.run("rev-list", "--objects", f"{base}..{tip}").stdout
    rows = git("cat-file", "--batch-check=%(objecttype) %(objectsize) %(rest)", input=objects).splitlines()
    untracked.check_size(
        [
            (int(size), name)
            for kind, size, *rest in (row.split(" ", 2) for row in rows)
            if kind == "blob"
            for name in rest
        ]
    )


def _tangle(git: Git, base: str, tip: str) -> InputError | None:
    """Why a branch cannot be one patch for each commit, if it cannot."""
    if git("rev-list", "--merges", f"{base}..{tip}"):
        return InputError("the branch holds merge commits, which cannot be patches", "flatten it with `git rebase`")
    if int(git("rev-list", "--count", f"{base}..{tip}")) > patchstore.MAX_COMMITS:
        fix = "name its upstream commit with --base"
        return InputError(f"the branch holds more than {patchstore.MAX_COMMITS} commits", fix)
    return None


def _read(
    store: GitStore, working: WorkingTree, tip: str, base: str
) -> tuple[tree.Patched, list[stack_files.StackItem], tree.Patched]:
    """The recipe's stack, and the branch's: as it pairs with that, and applied."""
    git = working.git
    _check_size(git, base, tip)
    store.obtain(base, str(git.path))
    old = tree.prepare(store, msgspec.structs.replace(working.recipe, trees=()))
    new = patchstore.as_changes(git, base, tip)
    slots = _slots(store, old, new)
    wanted = git("rev-parse", f"{tip}^{{tree}}")
    try:
        patched = tree.apply(store, base, [slot.change for slot in slots])
    except WorkError:
        patched = None
    if not patched or patched.tree != wanted:  # an old file applies at another place now
        slots = [
            stack_files.StackItem(replace(change, name=slot.change.name, preamble=slot.change.preamble), slot.was)
            for change, slot in zip(new, slots, strict=True)
        ]
        patched = tree.apply(store, base, [slot.change for slot in slots])
    if patched.tree != wanted:
        raise WorkError("the exported patches do not give the branch's tree", "please report this")
    return old, slots, patched


def source(store: GitStore, working: WorkingTree) -> tuple[Recipe, tree.Patched]:
    """What a folder holds now, uncommitted edits included, as a recipe with a name of its own."""
    git = working.git
    head = _commit(git, "HEAD")
    base = working.recipe.commit if working.is_plain_clone else _base(working, head)
    tip = _snapshot(store, git, head)
    if _tangle(git, base, tip):
        tip = git("commit-tree", "-p", base, "-m", "All changes", f"{tip}^{{tree}}")
    _, slots, patched = _read(store, working, tip, base)
    changes = [
        slot.change if slot.was else replace(slot.change, name=patchstore.anonymous_name(slot.change)) for slot in slots
    ]
    recipe = pin.with_commit(working.recipe, base)
    return msgspec.structs.replace(recipe, name=f"{recipe.name}-work"), replace(patched, changes=changes)


def _refuse_if_partial(working: WorkingTree, branch: str) -> None:
    """While git has stopped halfway, HEAD lacks patches that the user means to keep."""
    repo = working.repo
    for mark, command in _PAUSED.items():
        if Path(repo.git_dir, mark).exists():
            fix = (
                "end it with `git bisect reset`"
                if command == "bisect"
                else f"end it with `git {command} --continue` or --abort"
            )
            raise InputError(f"{repo.working_dir} is in the middle of `git {command}`", fix)
    if (
        branch == "HEAD"
        and not repo.git.branch(show_current=True)
        and not repo.git.for_each_ref("refs/heads", points_at="HEAD")
    ):
        ahead = repo.git.for_each_ref("refs/heads", contains="HEAD", format="%(refname:short)").split()
        if ahead:
            fix = f"run `git switch {ahead[0]}`, or give this commit a branch with `git switch -c NAME`"
            raise InputError(f"HEAD is detached, and lacks the later commits of {ahead[0]}", fix)


def _unfollowed(
    store: GitStore, recipe: Recipe, old: tree.Patched, slots: list[stack_files.StackItem]
) -> list[Item] | None:
    """The recipe's list with each edited branch no longer followed, since its next push would undo the edits."""
    path, intact = overlay.own_path(store.home, recipe), [slot.was for slot in slots if slot.intact]
    edited = (recipe.entries[change.entry or 0] for change in old.changes if change not in intact)
    moved = {entry.item[1]: entry.keys for entry in edited if entry.keys.branch and entry.item and entry.file == path}
    items: list[Item] = list(range(len(add.own_items(store, recipe))))
    for place, keys in moved.items():
        store.home.report.warn(f"the branch {keys.branch} is no longer followed, as its patches were edited")
        items[place] = (place, add.as_written(msgspec.structs.replace(keys, branch=None), path))
    return items if moved else None


def export(store: GitStore, working: WorkingTree, branch: str, base: str | None) -> tuple[save.Saved, tree.Patched]:
    """Write a branch's commits back as the recipe's patches."""
    git, home = working.git, store.home
    if working.is_plain_clone:
        raise InputError(f"{git.path} does not say which recipe it belongs to", "name one with --recipe")
    _refuse_if_partial(working, branch)
    tip = _commit(git, branch)
    if branch == "HEAD" and working.repo.git.status(porcelain=True):
        home.report.warn("uncommitted edits and untracked files are not exported")
    with save.editing(home, working.recipe) as recipe:
        rebase_state.refuse_if_waiting(store, recipe)
        working, fingerprint = replace(working, recipe=recipe), overlay.fingerprint(recipe)
        # A checkout knows the stack that it was made from. Exporting it must not undo what came since.
        marked, known = (git.maybe("config", "--local", f"rocmforge.{key}") for key in ("recipe", "stack"))
        is_its_recipe = marked is not None and lookup.current_file(home, Path(marked)) == recipe.path
        if known and is_its_recipe and known != fingerprint:
            fix = "cherry-pick onto a new checkout; or, to overwrite it, `git config --unset rocmforge.stack`"
            raise InputError(f"{recipe.name} has changed since this folder was checked out", fix)
        start = _commit(git, base) if base else _base(working, tip)
        if tangle := _tangle(git, start, tip):
            raise tangle
        old, slots, patched = _read(store, working, tip, start)
        saved = save.Saved(recipe.path, None)
        if start != old.commit or [slot.change for slot in slots] != list(old.changes):
            build = recipe.build_number if start == old.commit else rebase.numbered(store, recipe, start).build
            items = _unfollowed(store, recipe, old, slots)
            revision = stack_files.Revision(start, build, patched.tree, slots, fingerprint, items=items)
            saved = save.save(home, recipe, old.changes, revision)
        if is_its_recipe:
            _mark(git, load.load(home, saved.path))
    return saved, patched


def _mark(git: Git, recipe: Recipe) -> None:
    git("config", "rocmforge.recipe", recipe.path)
    git("config", "rocmforge.stack", overlay.fingerprint(recipe))


def checkout(store: GitStore, recipe: Recipe, into: Path) -> tree.Patched:
    """Write a recipe's sources to a new folder, as a git repo with one commit for each patch."""
    into = into.resolve()
    if into.exists() and (not into.is_dir() or any(into.iterdir())):
        raise InputError(f"{into} is not an empty folder", "name a new one")
    patched = rebase.prepare(store, recipe)
    with store.home.lock(f"checkout-{files.digest(str(into))}", "writing there"), files.draft_folder(into) as draft:
        git = tree.clone(store, patched.commit, tree.commits(store, patched)[-1], draft, recipe.repo, recipe.mirrors)
        _mark(git, load.load(store.home, recipe.path))
    return patched
