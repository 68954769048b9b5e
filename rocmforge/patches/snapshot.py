"""Reads what a folder holds now into a git tree, with its uncommitted edits and its submodules.

A tree holds only a submodule's commit, which a build fetches from the submodule's URL. So a submodule that holds
anything else is refused, unless the user has asked for its files to be copied into the tree.
"""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rocmforge.errors import InputError, WorkError
from rocmforge.patches import untracked
from rocmforge.plan import Mirror
from rocmforge.recipe.model import Recipe
from rocmforge.source import tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore
from rocmforge.wording import abbrev

COPY_KEY = "rocmforge.copy"


def _command(git: Git, *words: str) -> str:
    return f"`{shlex.join(['git', '-C', str(git.path), *words])}`"


def _is_checked_out(folder: Path) -> bool:
    return (folder / ".git").exists()


def _show_hidden_edits(git: Git, env: dict[str, str]) -> None:
    """Clear the marks with which git overlooks edits. What a sparse checkout leaves out keeps its mark."""
    marked = [row[2:] for row in git.names("ls-files", "-v", "--stage", env=env) if row[0] in "hsS"]
    if present := "".join(f"{row}\0" for row in marked if (git.path / row.partition("\t")[2]).is_file()):
        # Entered anew, they also have no time stamp, which could hide an edit of the same size and second.
        git("update-index", "-z", "--index-info", input=os.fsencode(present), env=env)


@contextmanager
def _staged(store: GitStore, git: Git, top: Git) -> Iterator[dict[str, str]]:
    """The environment of a scratch index with all edits, new source files, and each submodule's present commit."""
    if unmerged := git.names("diff", "--name-only", "--diff-filter=U"):
        raise InputError(f"{git.path} has a conflict in {unmerged[0]}", "resolve it, and `git add` the file")
    index = git.path / git("rev-parse", "--git-path", "index")
    if not index.exists():
        raise InputError(f"{git.path} has no files checked out", f"run {_command(git, 'checkout')}")
    with store.temporary() as folder:
        env = {"GIT_INDEX_FILE": os.fspath(shutil.copy2(index, folder / "index"))}
        _show_hidden_edits(git, env)
        untracked.stage(store.home, git, env, git.path.relative_to(top.path))
        for path in tree.links(git, git("write-tree", env=env)):
            inner = git.path / path
            if _is_checked_out(inner):  # `git add` may have been told to ignore it
                git("update-index", "--cacheinfo", "160000", Git(inner)("rev-parse", "HEAD"), path, env=env)
            elif inner.is_dir() and any(inner.iterdir()):
                steps = f"{_command(git, 'rm', '--cached', path)} and {_command(git, 'add', path)}"
                fix = f"to build those, run {steps}; to build the submodule, move them away"
                raise InputError(f"the submodule {inner} is not checked out, but its folder holds files", fix)
        yield env


def _copy_in(store: GitStore, git: Git, path: str, env: dict[str, str], top: Git) -> None:
    """Put a submodule's files in its place in the index, with those of its own submodules."""
    inner = Git(git.path / path)
    if not _is_checked_out(inner.path):
        fix = f"run {_command(git, 'submodule', 'update', '--init', '--recursive', '--', path)}"
        raise InputError(f"the submodule {inner.path} is to be copied, but is not checked out", fix)
    with _staged(store, inner, top) as inner_env:
        for nested in tree.links(inner, inner("write-tree", env=inner_env)):
            _copy_in(store, inner, nested, inner_env, top)
        files = inner("write-tree", env=inner_env)
    pack = inner.run("pack-objects", "--quiet", "--revs", "--stdout", input=f"{files}\n".encode()).stdout
    git("unpack-objects", "-q", input=pack)
    git("update-index", "--force-remove", "--", path, env=env)
    git("read-tree", f"--prefix={path}/", files, env=env)


def _unfetchable(store: GitStore, git: Git, root: str, path: str, repo: str, mirrors: Sequence[Mirror]) -> str | None:
    """Why a build could not get the commit that a tree has for a submodule, if it could not."""
    commit, url = tree.links(git, root)[path], tree.submodule_urls(git, root, repo).get(path)
    if not url:
        return "has no URL in .gitmodules"
    try:
        tree.obtain_submodule(store, path, url, commit, repo, mirrors)
    except WorkError as error:
        return f"is at {abbrev(commit)}, which a build cannot fetch\n{error.message.splitlines()[-1]}"
    return None


def _difference(store: GitStore, git: Git, root: str, path: str, repo: str, recipe: Recipe, top: Git) -> str | None:
    """How a submodule, or one inside it, differs from what a build of this tree would fetch for it."""
    inner = Git(git.path / path)
    if not _is_checked_out(inner.path):
        return None
    with _staged(store, inner, top) as env:
        held = inner("write-tree", env=env)
    name = inner.path.relative_to(top.path)
    if edited := inner.names("diff-tree", "-r", "--name-only", "--ignore-submodules=none", "HEAD", held):
        return f"the submodule {name} has uncommitted changes, such as in {edited[0]}"
    if cause := _unfetchable(store, git, root, path, repo, recipe.mirrors):
        return f"the submodule {name} {cause}"
    url = tree.submodule_urls(git, root, repo)[path]
    found = (_difference(store, inner, held, nested, url, recipe, top) for nested in tree.links(inner, held))
    return next(filter(None, found), None)


def take(store: GitStore, git: Git, recipe: Recipe) -> str:
    """The tree from which a build gets just what the folder holds. The user's index and files stay as they are."""
    copied = {os.path.normpath(path) for path in (git.maybe("config", "--get-all", COPY_KEY) or "").splitlines()}
    with _staged(store, git, git) as env:
        root = git("write-tree", env=env)
        for path in tree.links(git, root):
            if path in copied:
                store.home.report.note(f"taking all files of the submodule {path}")
                _copy_in(store, git, path, env, git)
            elif difference := _difference(store, git, root, path, recipe.repo, recipe, git):
                fix = (
                    f"run {_command(git, 'config', '--add', COPY_KEY, path)}, and all its files go into the build and"
                    " its manifest; or commit there, and push to its URL in .gitmodules"
                )
                raise InputError(difference, fix)
        return git("write-tree", env=env)


def refuse_unpublished(store: GitStore, git: Git, base: str, tip: str, recipe: Recipe) -> None:
    """Refuse a branch that moves a submodule to a commit which no build of the recipe could fetch."""
    before = tree.links(git, base)
    for path, commit in tree.links(git, tip).items():
        if commit != before.get(path) and (cause := _unfetchable(store, git, tip, path, recipe.repo, recipe.mirrors)):
            fix = "push its commit to a repo, give that as its `url` in .gitmodules, and commit that file"
            raise InputError(f"the submodule {path} {cause}", fix)
