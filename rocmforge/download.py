"""Downloads that resume and are checked, and archives that cannot write outside their folder."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from rocmforge import files
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.plan import public_url
from rocmforge.progress import Step

if TYPE_CHECKING:
    from tarfile import TarFile

CONNECT_SECONDS = 5
STALL_SECONDS = 30
ATTEMPTS = 4
MAX_DOWNLOAD = 32 << 30
MAX_UNPACKED = 128 << 30
MAX_MEMBERS = 1_000_000

Rename = Callable[[str], str | None]  # a member's path, or None to leave it out


class NotFoundError(WorkError):
    """The server answered that it has no such file."""


def _append(url: str, part: Path, limit: int, step: Step) -> None:
    import httpx2

    have = part.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    timeout = httpx2.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS)
    with httpx2.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
        if response.status_code == 416 and have:
            part.write_bytes(b"")
            return _append(url, part, limit, step)
        if not response.is_success:
            kind = NotFoundError if response.status_code in (403, 404) else WorkError
            raise kind(f"{public_url(url)} answered {response.status_code}", "check the address")
        have = have if response.status_code == 206 else 0
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else None
        with part.open("ab" if have else "wb") as file:
            for chunk in response.iter_bytes():
                have += file.write(chunk)
                if max(have, total or 0) > limit:
                    file.truncate(0)
                    raise WorkError(f"{public_url(url)} is over the limit of {limit >> 20} MiB")
                step.advance(have, total)


def _transfer(url: str, part: Path, limit: int, step: Step) -> None:
    """Fill `part`, and try again for as long as that gets further."""
    import httpx2

    if url.startswith("file:"):
        source = Path(unquote(urlsplit(url).path))
        if not source.is_file():
            raise NotFoundError(f"{source} does not exist", "check the address")
        shutil.copyfile(source, part)
        return
    for attempt in range(1, ATTEMPTS + 1):
        before = part.stat().st_size
        try:
            return _append(url, part, limit, step)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if attempt == ATTEMPTS or part.stat().st_size == before:
                fix = "check the network and run the command again: the download resumes"
                raise WorkError(f"cannot download {public_url(url)}: {error}", fix) from error


@contextmanager
def fetched(
    home: Home,
    url: str,
    sha256: str | None,
    *,
    limit: int = MAX_DOWNLOAD,
    step: Step | None = None,
    resume: bool = False,
) -> Iterator[tuple[Path, str]]:
    """The file at a URL and its hash. The file is deleted when the block succeeds.

    Without a hash, `resume` is only safe for a URL whose content never changes.
    """
    name = sha256 or files.digest(url)
    part = home.downloads / name
    part.parent.mkdir(parents=True, exist_ok=True)
    with home.lock(f"download-{name}", f"downloading {public_url(url)}"):
        if not (resume or sha256):
            part.unlink(missing_ok=True)
        resumed = part.exists() and part.stat().st_size > 0
        part.touch()
        actual = files.file_sha256(part)
        for _ in range(1 + resumed):  # what an earlier run left may be of another file
            if actual == sha256:
                break
            _transfer(url, part, limit, step or Step(""))
            actual = files.file_sha256(part)
            if sha256 is None:
                break
            if actual != sha256:
                part.write_bytes(b"")
        if sha256 and actual != sha256:
            part.unlink()
            raise WorkError(
                f"{public_url(url)} has sha256 {actual}, not {sha256}",
                "the file was replaced or damaged; use another mirror, or pin the new hash if you trust it",
            )
        yield part, actual
        part.unlink()


def _inside(path: Path, folder: Path, name: str) -> Path:
    """Nothing is written outside the folder, or through a link."""
    if os.path.realpath(path) != str(path) or not path.is_relative_to(folder):
        raise WorkError(f"the archive is unsafe: {name} leads outside it", "get it from another place")
    return path


def _extract(tar: "TarFile", into: Path, rename: Rename, limit: int) -> None:
    room = min(limit, shutil.disk_usage(into).free)
    size = 0
    links = []
    for count, member in enumerate(tar, 1):
        size += member.size
        if count > MAX_MEMBERS or size > room:
            fix = f"free disk space; the limits are {limit >> 30} GiB and {MAX_MEMBERS} files"
            raise WorkError(f"the archive does not fit in {room >> 20} MiB", fix)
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


def _unpack(file: IO[bytes], into: Path, rename: Rename, limit: int) -> None:
    """This does not use tarfile's filters, which Debian 12's Python lacks."""
    import tarfile

    import zstandard

    try:
        with tarfile.open(fileobj=file, mode="r|*", bufsize=1 << 16) as tar:
            _extract(tar, into.resolve(), rename, limit)
    except (tarfile.TarError, EOFError, zstandard.ZstdError) as error:
        raise WorkError(f"the archive is damaged: {error}", "get it from another place") from error


def unpack(archive: Path, into: Path, rename: Rename = lambda name: name) -> None:
    with archive.open("rb") as file:
        _unpack(file, into, rename, MAX_UNPACKED)


def unpack_zstd(file: IO[bytes], into: Path, rename: Rename, limit: int = MAX_UNPACKED) -> None:
    import zstandard

    _unpack(zstandard.ZstdDecompressor().stream_reader(file), into, rename, limit)
