"""Unpacks tar archives, which cannot write outside their folder."""

import os
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import zstandard

from rocmforge.errors import WorkError

MAX_UNPACKED = 128 << 30
MAX_MEMBERS = 1_000_000

Rename = Callable[[str], str | None]  # a member's path, or None to leave it out


class NoRoomError(WorkError):
    """The archive may be sound, but does not fit."""


def _inside(path: Path, folder: Path, name: str) -> Path:
    """Refuse a path that is outside the folder, or behind a link."""
    if os.path.realpath(path) != str(path) or not path.is_relative_to(folder):
        raise WorkError(f"the archive is unsafe: {name} leads outside it", "get it from another place")
    return path


def _extract(tar: tarfile.TarFile, into: Path, rename: Rename, limit: int) -> None:
    room = min(limit, shutil.disk_usage(into).free)
    size = 0
    links = []
    for count, member in enumerate(tar, 1):
        size += member.size
        if count > MAX_MEMBERS or size > room:
            fix = f"free disk space; the limits are {limit >> 30} GiB and {MAX_MEMBERS} files"
            raise NoRoomError(f"the archive does not fit in {room >> 20} MiB", fix)
        if (name := rename(member.name)) is None:
            continue
        path = _inside(into / name, into, name)
        (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
        if member.issym():
            path.symlink_to(member.linkname)
            links.append(path)
        elif member.islnk():
            path.hardlink_to(_inside(into / (rename(member.linkname) or ".."), into, name))
        elif member.isreg() and (content := tar.extractfile(member)):
            with path.open("wb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
        elif not member.isdir():
            raise WorkError(f"the archive is unsafe: {name} is a device or a pipe", "get it from another place")
    for link in links:  # last, as one link can change where another leads
        _inside(Path(os.path.realpath(link)), into, str(link.relative_to(into)))


def unpack_stream(file: IO[bytes], into: Path, rename: Rename, limit: int = MAX_UNPACKED) -> None:
    """Unpack an archive as it is read. This does not use tarfile's filters, which Debian 12's Python lacks."""
    try:
        with tarfile.open(fileobj=file, mode="r|*", bufsize=1 << 16) as tar:
            _extract(tar, into.resolve(), rename, limit)
    except (tarfile.TarError, EOFError, zstandard.ZstdError) as error:
        raise WorkError(f"the archive is damaged: {error}", "get it from another place") from error


def unpack(archive: Path, into: Path, rename: Rename = lambda name: name) -> None:
    """Unpack a tar file that is plain, or compressed with gzip, bzip2 or xz."""
    with archive.open("rb") as file:
        unpack_stream(file, into, rename)
