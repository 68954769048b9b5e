"""Fetches pinned conda-forge packages, and lays out some of their files in one folder. No package script runs."""

import asyncio
import os
import re
from collections.abc import Mapping
from pathlib import Path

from rattler import Channel
from rattler.networking import Client, RetryMiddleware
from rattler.package_streaming import download_and_extract

from rocmforge import files
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.locations import public_url
from rocmforge.progress import Step

ATTEMPTS = 3
SPACE = 1 << 30


async def _fetch(client: Client, url: str, sha256: str, into: Path) -> None:
    for attempt in range(1, ATTEMPTS + 1):
        files.remove_tree(into)
        try:
            actual, _ = await download_and_extract(client, url, into)
            break
        except Exception as error:  # rattler's errors have no base class of their own
            if attempt == ATTEMPTS:
                fix = "check the network, or set ROCMFORGE_CONDA_MIRROR to a mirror of conda-forge"
                raise WorkError(f"cannot download {public_url(url)}", fix) from error
    if actual.hex() != sha256:
        fix = "the file was replaced or damaged; set ROCMFORGE_CONDA_MIRROR to another mirror of conda-forge"
        raise WorkError(f"{public_url(url)} has sha256 {actual.hex()}, not {sha256}", fix)


async def _fetch_all(home: Home, packages: Mapping[str, str], into: Path, step: Step) -> None:
    channel = (home.settings.conda_mirror or Channel("conda-forge").base_url).rstrip("/")
    client = Client([RetryMiddleware(1)])
    for done, (name, sha256) in enumerate(packages.items(), 1):
        await _fetch(client, f"{channel}/{name}", sha256, into / name)
        step.advance(done, len(packages))


def install(
    home: Home,
    title: str,
    folder: Path,
    packages: Mapping[str, str],
    places: Mapping[str, str],
    links: Mapping[str, str],
) -> None:
    """Make `folder` from packages, given with their hashes. `places` maps patterns of their files to paths in it."""
    with home.lock(f"install-{folder.name}", f"installing {title}"):
        if folder.exists():
            return
        with home.report.step(f"download {title}") as step, files.draft_folder(folder) as draft:
            files.need_space(draft, SPACE, title)
            unpacked = draft / ".packages"
            asyncio.run(_fetch_all(home, packages, unpacked, step))
            for name in packages:
                for path in files.walk(unpacked / name):
                    for pattern, place in places.items():
                        if found := re.fullmatch(pattern, str(path.relative_to(unpacked / name))):
                            os.renames(path, draft / found.expand(place).replace("{package}", Path(name).stem))
                            break
            files.remove_tree(unpacked)
            for link, target in links.items():
                (draft / link).parent.mkdir(exist_ok=True)
                (draft / link).symlink_to(target)
            os.sync()
