"""An image, pinned by digest, as a toolchain. Programs run under podman or docker.

An outline of the image's files is kept in a folder, for finding its ROCm and for the compile cache:
headers and other small files whole, and large ones empty.
"""

import os
import posixpath
import re
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rocmforge import files, process
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.toolchain import kinds, layouts
from rocmforge.toolchain.base import Toolchain

if TYPE_CHECKING:
    from tarfile import TarFile

MARKER = "image"
PINNED = re.compile(r"[a-z0-9][\w./:-]*@sha256:([0-9a-f]{64})")
_WHOLE_UP_TO = 4 << 20


def inspect(folder: Path) -> Toolchain | None:
    """The ROCm in the outline of an image."""
    places = [*sorted(folder.glob("opt/rocm*/core*")), *sorted(folder.glob("opt/rocm*"), reverse=True), folder / "usr"]
    for place in (place for place in places if not place.is_symlink()):
        if found := layouts.inspect(folder.name, Path("/", place.relative_to(folder)), "container", folder):
            return msgspec.structs.replace(found, image=(folder / MARKER).read_text())
    return None


def _outline(tar: "TarFile", into: Path) -> None:
    """Write the outline. Links come last, and relative, so that none leads out or is written through."""
    links = {}
    for member in tar:
        name = posixpath.normpath(f"/{member.name}")
        if not name.startswith(("/usr/", "/opt/", "/etc/alternatives/")) or member.isdir():
            continue
        path = into / name[1:]
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym() or member.islnk():
            target = posixpath.join(posixpath.dirname(name) if member.issym() else "/", member.linkname)
            links[path] = posixpath.relpath(posixpath.normpath(target), posixpath.dirname(name))
        elif content := tar.extractfile(member):
            path.write_bytes(content.read() if member.size <= _WHOLE_UP_TO else b"")
    for path, target in links.items():
        if not os.path.lexists(path):
            path.symlink_to(target)


def install(home: Home, image: str, name: str | None = None) -> Toolchain:
    """Make an image known as a toolchain."""
    import tarfile

    if not (pinned := PINNED.fullmatch(image)):
        raise InputError(
            f"{image} is not pinned by digest", "write NAME@sha256:DIGEST; `podman images --digests` lists them"
        )
    folder = home.toolchains / (name or f"image-{pinned[1][:12]}")
    program = kinds.engine()
    with home.lock(f"install-{folder.name}", f"installing {folder.name}"):
        if not folder.exists():
            with home.report.step(f"read {image}"), files.draft_folder(folder) as draft:
                created = process.text(process.run([program, "create", "--", image, "true"]).stdout).strip()
                try:
                    with (
                        process.started([program, "export", created]) as export,
                        tarfile.open(fileobj=export.stdout, mode="r|") as tar,
                    ):
                        _outline(tar, draft)
                finally:
                    process.run([program, "rm", created], check=False)
                (draft / MARKER).write_text(image)
                if not inspect(draft) or not os.path.lexists(draft / "usr/bin/python3"):
                    raise InputError(
                        f"{image} lacks ROCm or /usr/bin/python3", "use an image with ROCm's development files"
                    )
    found = inspect(folder) if (folder / MARKER).exists() else None
    if not found or found.image != image:
        raise InputError(f"the name {folder.name} is taken", "give another with --name")
    return found
