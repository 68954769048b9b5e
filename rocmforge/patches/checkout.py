"""Reads a stack from a git repo that someone edits: for `patch export`, and for building it."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from rocmforge import files
from rocmforge.errors import InputError, WorkError
from rocmforge.patches import hunks, overlay, rebase, save, stack_files
from rocmforge.recipe import load
from rocmforge.recipe.model import Recipe
from rocmforge.source import patchstore, pin, tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore
from rocmforge.source.patchfile import Change
from rocmforge.wording import abbrev


@dataclass(frozen=True)
class WorkingTree:
    git: Git
    recipe: Recipe
    remotes: dict[str, str]


def open_folder(store: GitStore, folder: Path, recipe: str | None = None) -> WorkingTree:
    import git

    try:
        with git.Repo(folder.resolve(), search_parent_directories=recipe is not None, expand_vars=False) as repo:
            config = repo.config_reader("repository")
            remotes = {
                remote.name: str(config.get_value(f'remote "{remote.name}"', "url", "")) for remote in repo.remotes
            }
            inner = Git(Path(repo.working_dir))
    except (git.InvalidGitRepositoryError, git.NoSuchPathError) as error:
        raise InputError(f"{folder} is not a git repo", "make one with `rocmforge checkout RECIPE DIR`") from error
    recipe = recipe or inner.maybe("config", "--local", "rocmforge.recipe")
    if not recipe:
        raise InputError(
            f"{folder} does not say which recipe it belongs to", "in it, run `git config rocmforge.recipe RECIPE`"
        )
    loaded = load.load(store.home, recipe)
    own = overlay.own_path(store.home, loaded)
    return WorkingTree(inner, load.load(store.home, own) if own.exists() else loaded, remotes)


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
    for name, url in working.remotes.items():
        same = url.removesuffix(".git").rstrip("/") == recipe.repo.removesuffix(".git").rstrip("/")
        fork = same and git.maybe("merge-base", tip, f"refs/remotes/{name}/{recipe.track}")
        if fork and git.maybe("merge-base", "--is-ancestor", pinned, fork) is not None:
            return fork
    return pinned


def _snapshot(store: GitStore, git: Git, head: str) -> str:
    """HEAD, with a commit on top if there are edits or new files. The user's ignore rules hold."""
    with store.temporary() as folder:
        index = git.path / git("rev-parse", "--git-path", "index")
        env = {"GIT_INDEX_FILE": os.fspath(shutil.copy2(index, folder / "index"))}
        git.run("add", "--all", env=env, remote=True)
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
        if (
            was
            and canonical
            and hunks.essence(canonical.diff) == hunks.essence(change.diff)
            and canonical.message == change.message
        ):
            slots.append(stack_files.StackItem(was, was, intact=True))
        else:
            slots.append(stack_files.StackItem(replace(change, name=was.name) if was else change, was))
    return slots


def _read(
    store: GitStore, working: WorkingTree, tip: str, base: str
) -> tuple[tree.Patched, list[stack_files.StackItem], tree.Patched]:
    git = working.git
    if git("rev-list", "--merges", f"{base}..{tip}"):
        raise InputError("the branch holds merge commits, which cannot be patches", "flatten it with `git rebase`")
    if int(git("rev-list", "--count", f"{base}..{tip}")) > patchstore.MAX_COMMITS:
        raise InputError(
            f"the branch holds more than {patchstore.MAX_COMMITS} commits", "name its upstream commit with --base"
        )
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
            stack_files.StackItem(replace(change, name=slot.change.name), slot.was)
            for change, slot in zip(new, slots, strict=True)
        ]
        patched = tree.apply(store, base, [slot.change for slot in slots])
    if patched.tree != wanted:
        raise WorkError("the exported patches do not give the branch's tree", "please report this")
    return old, slots, patched


def source(store: GitStore, working: WorkingTree) -> tuple[Recipe, tree.Patched]:
    """What the folder holds now, uncommitted edits included, as a recipe with a name of its own."""
    head = _commit(working.git, "HEAD")
    base = _base(working, head)
    patched = _read(store, working, _snapshot(store, working.git, head), base)[2]
    recipe = pin.with_commit(working.recipe, base)
    return msgspec.structs.replace(recipe, name=f"{recipe.name}-work"), patched


def export(store: GitStore, working: WorkingTree, branch: str, base: str | None) -> tuple[Path, tree.Patched]:
    """Write a branch's commits back as the recipe's patches."""
    git, home = working.git, store.home
    tip = _commit(git, branch)
    if branch == "HEAD" and git.run("status", "--porcelain", remote=True).stdout:
        home.report.warn("uncommitted edits and untracked files are not exported")
    with save.editing(home, working.recipe) as recipe:
        working = replace(working, recipe=recipe)
        # A checkout knows the stack that it was made from. Exporting it must not undo what came since.
        known = git.maybe("config", "--local", "rocmforge.stack")
        if (
            known
            and known != overlay.fingerprint(recipe)
            and git.maybe("config", "--local", "rocmforge.recipe") == str(recipe.path)
        ):
            fix = "cherry-pick onto a new checkout; or, to overwrite it, `git config --unset rocmforge.stack`"
            raise InputError(f"{recipe.name} has changed since this folder was checked out", fix)
        start = _commit(git, base) if base else _base(working, tip)
        old, slots, patched = _read(store, working, tip, start)
        if start == old.commit and [slot.change for slot in slots] == list(old.changes):
            return recipe.path, patched
        build = recipe.build_number if start == old.commit else rebase.numbered(store, recipe, start).build
        path = save.save(home, recipe, old.changes, stack_files.Revision(start, build, patched.tree, slots))
        if known:
            mark(git, load.load(home, path))
    return path, patched


def mark(git: Git, recipe: Recipe) -> None:
    git("config", "rocmforge.recipe", recipe.path)
    git("config", "rocmforge.stack", overlay.fingerprint(recipe))


def checkout(store: GitStore, recipe: Recipe, into: Path) -> tree.Patched:
    """A git repo with one commit a patch."""
    into = into.resolve()
    if into.exists() and (not into.is_dir() or any(into.iterdir())):
        raise InputError(f"{into} is not an empty folder", "name a new one")
    patched = tree.prepare(store, recipe)
    with store.home.lock(f"checkout-{files.digest(str(into))}", "writing there"), files.draft_folder(into) as draft:
        git = tree.clone(store, patched.commit, tree.commits(store, patched)[-1], draft, recipe.repo, recipe.mirrors)
        mark(git, load.load(store.home, recipe.path))
    return patched
