"""The part of a bundle that a rebuild without the network needs: commits, patches and the web page."""

from pathlib import Path

from rocmforge import files, process
from rocmforge.builder import from_manifest
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.plan import Plan
from rocmforge.project import webui
from rocmforge.source import patchstore, tree
from rocmforge.source.git import Git
from rocmforge.source.gitstore import GitStore


def _commits(store: GitStore, root: str, repo: str) -> list[str]:
    return [
        found
        for _, url, commit in tree.submodules(store, root, repo, ())
        for found in (commit, *_commits(store, commit, url))
    ]


def collect(home: Home, plan: Plan, scratch: Path) -> dict[str, Path | bytes]:
    """The members that `pack --sources` adds."""
    store = GitStore(home)
    commit = store.obtain(plan.source.commit, plan.source.repo, plan.source.mirrors)
    patched = tree.apply(store, commit, from_manifest.changes_of(store, plan))
    commits = [commit, *_commits(store, patched.tree, plan.source.repo)]
    objects = store.git.run("rev-list", "--objects", "--no-walk", "--no-object-names", *commits).stdout
    # No deltas: zstd does better, and the bytes do not depend on how the store happens to be packed.
    options = ("--quiet", "--threads=1", "--no-reuse-object", "--window=0", "--compression=0")
    name = store.git("pack-objects", *options, scratch / "objects", input=objects)
    members: dict[str, Path | bytes] = {
        "sources/objects.pack": scratch / f"objects-{name}.pack",
        "sources/commits": "\n".join(commits).encode(),
    }
    for patch in plan.patches:
        if patch.origin and (data := patchstore.kept(store, patch.sha256)):
            members[f"sources/patches/{patch.sha256}"] = data
    if plan.ui.digest:
        assets = webui.folder(home, plan.ui.digest)
        if not assets.exists():
            raise WorkError("this build's web page is not here", "run `rocmforge reproduce` on it first")
        members |= {f"sources/page/{path.relative_to(assets)}": path for path in files.walk(assets)}
    return members


def adopt(home: Home, folder: Path) -> None:
    """Take a bundle's sources in. Each is kept under its own hash, so a false one can only go unused."""
    sources = folder / "sources"
    if not sources.exists():
        return
    store = GitStore(home)
    with store.temporary() as scratch:
        carrier = Git(scratch)
        carrier.init("--bare")
        (sources / "objects.pack").rename(pack := sources / "taken.pack")
        carrier("index-pack", pack)
        for path in sources.glob("taken.*"):
            (scratch / "objects/pack" / path.name).symlink_to(path)
        commits = [
            line
            for line in process.text(files.read_limited(sources / "commits", 1 << 20)).split()
            if len(line) == 40 and line.isalnum()
        ]
        (scratch / "shallow").write_text("".join(f"{commit}\n" for commit in commits))
        for commit in commits:
            store.obtain(commit, str(scratch))
    for path in sources.glob("patches/*"):
        patchstore.keep(store, path.read_bytes())
    if (sources / "page").is_dir():
        webui.keep(home, sources / "page")
