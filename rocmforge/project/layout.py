"""What a source tree says about itself: where its web page is, and what it calls the RPC server."""

import posixpath
import re

import msgspec

from rocmforge.source import tree as trees
from rocmforge.source.gitstore import GitStore


class Layout(msgspec.Struct, frozen=True):
    """What a build needs to know of a tree before it is written out."""

    rpc_server: str
    page_app: str | None = None  # the npm project, whose dist/ CMake embeds
    page_scope: str | None = None  # all that the project reads
    page_tree: str | None = None  # git's hash of that folder


def read(store: GitStore, tree: str) -> Layout:
    """Read the layout of a tree in the git store."""
    git = store.git
    paths = set(git.names("ls-tree", "-r", "--name-only", tree))
    rpc = "tools/rpc/CMakeLists.txt" in paths and re.search(
        r"set\(TARGET ([\w-]+)", git("show", f"{tree}:tools/rpc/CMakeLists.txt")
    )
    name = rpc[1] if rpc else "rpc-server"
    projects = sorted(posixpath.dirname(path) for path in paths if path.endswith("/package-lock.json"))
    # Older trees hold the built page itself, and their npm project has no CMake file.
    app = next(
        (folder for folder in projects if f"{folder}/CMakeLists.txt" in paths and "ui" in folder.split("/")), None
    )
    if app is None or f"{app}/dist/index.html" in paths:
        return Layout(name)
    parts = app.split("/")
    scope = "/".join(parts[: parts.index("ui") + 1])
    return Layout(name, app, scope, git("rev-parse", f"{tree}:{scope}"))


def of_patched(store: GitStore, patched: trees.Patched) -> Layout:
    """The layout of a patched tree, which is read once."""

    def work() -> Layout:
        return read(store, trees.apply(store, patched.commit, patched.changes).tree)

    return store.home.caches.get_or_compute("layout", patched.tree, Layout, work)
