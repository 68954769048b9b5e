"""Mirrors that are files: git bundles, and source archives on PyPI that carry git objects."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rocmforge import download, files, tarball
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.locations import is_local
from rocmforge.plan import Mirror
from rocmforge.progress import Step
from rocmforge.source.git import Git

# Objects and the list of cut-off commits: never an archive's config, hooks or alternates.
_WANTED = re.compile(r"(.*\.git(?:/.+?)??)/(shallow|objects/(?:[0-9a-f]{2}/[0-9a-f]{38}|pack/[\w-]+\.(?:pack|idx)))")


def locate(home: Home, release: str, *, wheel: bool = False) -> tuple[str, str | None]:
    """The URL of a release's source archive or of its wheel for this machine, and the hash in the index."""
    import httpx2
    from packaging.requirements import InvalidRequirement
    from unearth import PackageFinder
    from unearth.fetchers import PyPIClient

    index = home.settings.pypi_index or os.environ.get("PIP_INDEX_URL")
    with PyPIClient(timeout=httpx2.Timeout(download.STALL_SECONDS, connect=download.CONNECT_SECONDS)) as session:
        finder = PackageFinder(
            session,  # type: ignore[arg-type,unused-ignore]
            index_urls=[index] if index else [],
            no_binary=[] if wheel else [":all:"],
            only_binary=[":all:"] if wheel else [],
            ignore_compatibility=not wheel,
        )
        try:
            best = finder.find_best_match(release).best
        except (httpx2.HTTPError, InvalidRequirement) as error:
            raise WorkError(f"cannot ask the package index: {error}") from error
    if best is None:
        raise WorkError(f"the package index has no such {'wheel' if wheel else 'source archive'}")
    return best.link.url.partition("#")[0], (best.link.hashes or {}).get("sha256")


def _place(name: str) -> str | None:
    found = _WANTED.fullmatch(name)
    return found and f"{files.digest(found[1])[:16]}/{found[2]}"


@contextmanager
def unpacked(home: Home, mirror: Mirror, step: Step) -> Iterator[Path]:
    """A bundle's file, or a folder that holds a bare repo for each one in a source archive."""
    if mirror.bundle:
        url = Path(mirror.bundle).as_uri() if is_local(mirror.bundle) and "://" not in mirror.bundle else mirror.bundle
        with download.fetched(home, url, mirror.sha256, step=step) as (path, _):
            yield path
        return
    assert mirror.pypi
    url, listed = locate(home, mirror.pypi)
    with (
        download.fetched(home, url, mirror.sha256 or listed, step=step) as (path, _),
        TemporaryDirectory(prefix="rocmforge-") as folder,
    ):
        tarball.unpack(path, Path(folder), _place)
        for repo in Path(folder).iterdir():
            Git(repo).init("--bare")
        yield Path(folder)
