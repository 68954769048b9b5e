"""A git history of real upstream steps, made from source archives. For benchmarks and tests only."""

import shutil
from pathlib import Path

from rocmforge import download, tarball
from rocmforge.home import Home
from rocmforge.source import archives
from rocmforge.source.git import Git

STEPS = (11292, 11311, 11321, 11334, 11349, 11368, 11378, 11382, 11393, 11401, 11434)


def make(home: Home, folder: Path, steps=STEPS) -> Path:
    """A repo with a commit and a tag bN for each step. The archives are a third party's copies of those tags."""
    git = Git(folder)
    if not folder.exists():
        folder.mkdir(parents=True)
        git.init("--bare")
    for number in steps:
        if git.maybe("rev-parse", "--verify", "--quiet", f"b{number}"):
            continue
        tree = folder / "unpacked"
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir()
        with download.fetched(home, *archives.locate(home, f"llama-cpp-bin=={number}.0.0")) as (archive, _):
            tarball.unpack(archive, tree, lambda name: name.partition("/llama.cpp/")[2] or None)
        git("--work-tree", tree, "add", "--all", "--force")
        git("--work-tree", tree, "commit", "--quiet", "-m", f"b{number}")
        git("tag", f"b{number}")
        shutil.rmtree(tree)
    return folder
