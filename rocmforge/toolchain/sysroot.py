"""The old C and C++ libraries that a ROCm in a folder of its own is paired with, as plain files."""

import os
import re
from pathlib import Path

import msgspec

from rocmforge import files
from rocmforge.home import Home
from rocmforge.toolchain import family
from rocmforge.toolchain.base import Toolchain


def _spec(home: Home) -> family.Sysroot | None:
    return family.load(home, "rocm").sysroot


def paired(home: Home, toolchain: Toolchain) -> Toolchain:
    """Add the sysroot to a ROCm in a folder of its own. A root and a distribution's ROCm need none."""
    if not toolchain.private or toolchain.self_contained or not (spec := _spec(home)):
        return toolchain
    folder = home.sysroots / files.digest(spec)[:16]
    return msgspec.structs.replace(toolchain, sysroot=str(folder), gcc=spec.gcc)


def install(home: Home, toolchain: Toolchain) -> None:
    """Download a toolchain's sysroot, if it has one that is missing."""
    if not toolchain.sysroot or (folder := Path(toolchain.sysroot)).exists():
        return
    import zipfile

    import zstandard
    from rattler import Channel

    from rocmforge import download, tarball

    spec = _spec(home)
    assert spec
    channel = (home.settings.conda_mirror or Channel("conda-forge").base_url).rstrip("/")

    def place(name: str) -> str | None:
        found = ((re.fullmatch(pattern, name), to) for pattern, to in spec.files.items())
        return next((match.expand(to) for match, to in found if match), None)

    with home.lock("install-sysroot", "installing the sysroot"):
        if folder.exists():
            return
        with home.report.step("download the sysroot") as step, files.draft_folder(folder) as draft:
            for name, sha256 in spec.packages.items():
                with (
                    download.fetched(home, f"{channel}/{name}", sha256, step=step) as (path, _),
                    zipfile.ZipFile(path) as package,
                ):
                    member = package.open(f"pkg-{Path(name).stem}.tar.zst")
                    tarball.unpack_stream(zstandard.ZstdDecompressor().stream_reader(member), draft, place)
            os.sync()
