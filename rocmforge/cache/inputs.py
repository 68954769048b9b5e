"""The state of everything that a compile read, or would now read instead."""

import hashlib
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rocmforge import files
from rocmforge.cache import directives
from rocmforge.cache.directives import Lookups

# A file or folder this young may change again without a new time stamp, so it is read every time.
_RACY_NS = 2_000_000_000
_PIECE = 1 << 22
_MAX_DEPTH = 12  # of folders, since links can form a loop


@dataclass(frozen=True)
class PathMap:
    """Translates paths as the compiler sees them into paths of the host."""

    work: Path
    folder: str  # `work`, as the compiler sees it
    root: str | None  # stands for / and never changes; None on the host
    toolchain: str  # the toolchain's digest

    def on_host(self, path: str) -> str:
        """The path by which rocmforge itself can open the file."""
        if path.startswith(self.folder) and path[len(self.folder) :][:1] in ("", "/"):
            return f"{self.work}{path[len(self.folder) :]}"
        return f"{self.root or ''}{path}" if path.startswith("/") else f"{self.work}/{path}"

    def is_fixed(self, path: str) -> bool:
        """Whether the toolchain's digest already vouches for the file."""
        return self.root is not None and path.startswith(("/usr/", "/opt/"))

    def shorten(self, path: str, cwd: str) -> str:
        """The path for a key: from the build folder if it is in there, and else absolute."""
        return os.path.join(cwd, path).removeprefix(f"{self.folder}/").removeprefix("./")


@dataclass(frozen=True)
class Preprocessor:
    """How one job looks for headers."""

    folders: tuple[str, ...]
    definitions: tuple[str, ...]  # the values of -D
    is_gcc: bool = False


@dataclass(frozen=True)
class FileInfo:
    """What the cache keeps in memory about a file's content."""

    sha256: str
    status: os.stat_result
    lookups: Lookups


@dataclass(frozen=True)
class InputState:
    """All that decides a job's result, besides its command."""

    digest: str
    changed: int  # the newest time stamp
    complete: bool  # if not, the job may look for a file that the digest does not cover
    precompiled: bool  # GCC may take a precompiled header in place of one that it names


def read_depfile(path: str) -> list[str]:
    """The files that a compiler says it read."""
    text = os.fsdecode(Path(path).read_bytes()).replace("\\\n", " ").partition(": ")[2].partition("\n")[0]
    if "\\" not in text and "$" not in text:
        return list(filter(None, text.split(" ")))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name) for name in re.findall(r"(?:\\ |[^ ])+", text)]


def depfile(target: str, paths: Iterable[str]) -> bytes:
    """A dependency file for Ninja, as the compiler would write it."""
    names = " ".join(path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#") for path in paths)
    return os.fsencode(f"{target.replace(' ', chr(92) + ' ')}: {names}\n")


def _scan(host: str) -> tuple[str, Lookups]:
    """Generated sources reach a hundred megabytes, so only the pieces near a directive are kept."""
    hasher = hashlib.sha256()
    kept, follows_directive = [], False
    with open(host, "rb") as file:
        while piece := file.read(_PIECE):
            hasher.update(piece)
            has_directive = any(mark in piece for mark in (b"#", b"%", b"?"))
            if (has_directive or follows_directive) and not host.endswith(".bc"):  # a device library is not text
                kept.append(piece)
            follows_directive = has_directive
    return hasher.hexdigest(), directives.scan(b"".join(kept))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _first_equal(values: Iterable[object]) -> list[int]:
    """For each value, the place where it first occurs."""
    first: dict[object, int] = {}
    return [first.setdefault(value, place) for place, value in enumerate(values)]


class Inputs:
    """Works out input states, and reads each file only once in a build."""

    def __init__(self, path_map: PathMap) -> None:
        self.path_map = path_map
        self._infos: dict[str, FileInfo] = {}
        self._listings: dict[str, tuple[int, frozenset[str]]] = {}
        self._fixed_lookups = cache(lambda path: _scan(path_map.on_host(path))[1])  # such files never change

    def _info(self, path: str) -> FileInfo:
        host = self.path_map.on_host(path)
        status = os.stat(host)
        if (known := self._infos.get(path)) and _stamp(known.status) == _stamp(status):
            return known
        settled = time.time_ns() - status.st_ctime_ns > _RACY_NS
        sha256, lookups = _scan(host)
        info = FileInfo(sha256, status, lookups)
        if settled:
            self._infos[path] = info
        return info

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(self.path_map.on_host(path))
        except OSError:
            return None

    def _listing(self, folder: str, stamp: int) -> frozenset[str]:
        if (known := self._listings.get(folder)) and known[0] == stamp:
            return known[1]
        settled = time.time_ns() - stamp > _RACY_NS
        listing = frozenset(os.listdir(self.path_map.on_host(folder)))
        if settled:
            self._listings[folder] = stamp, listing
        return listing

    def _reachable(self, folders: set[str], names: set[str], *, is_gcc: bool) -> dict[str, os.stat_result]:
        """Every file that one of the names could find: a new one may shadow a header, or answer a probe."""
        names = names | {f"{name}.gch" for name in names if is_gcc}
        parts = set("/".join(names).split("/"))
        upward = [name for name in names if name.startswith("/") or ".." in name]
        pending = deque((folder, 0) for folder in sorted(folders))
        pending += [(os.path.join(folder, name), _MAX_DEPTH) for folder in folders for name in upward]
        found, seen = {}, set()
        while pending:
            path, depth = pending.popleft()
            if path in seen or not (status := self._status(path)):
                continue
            seen.add(path)
            if stat.S_ISREG(status.st_mode) or path.endswith(".gch"):
                found[path] = status
            elif stat.S_ISDIR(status.st_mode) and depth < _MAX_DEPTH:
                inside = parts & self._listing(path, status.st_ctime_ns)
                pending += [(os.path.join(path, name), depth + 1) for name in inside]
        return dict(sorted(found.items()))

    def state(self, reads: Sequence[str], preprocessor: Preprocessor) -> InputState | None:
        """The state of a job that read these files, or None if one of them is gone."""
        is_fixed = self.path_map.is_fixed
        loose = [path for path in reads if not is_fixed(path)]
        folders = {*preprocessor.folders, *map(os.path.dirname, loose)}
        defined = "".join(f"#define {item.replace('=', ' ', 1)}\n" for item in preprocessor.definitions)
        try:
            infos = [self._info(path) for path in loose]
            lookups = [*map(self._fixed_lookups, filter(is_fixed, reads)), directives.scan(os.fsencode(defined))]
            lookups += [info.lookups for info in infos]
            reachable = self._reachable(
                {folder for folder in folders if not is_fixed(f"{folder}/")},
                set(map(os.path.basename, reads)).union(*(item.names for item in lookups)),
                is_gcc=preprocessor.is_gcc,
            )
            precompiled = preprocessor.is_gcc and any(path.endswith(".gch") for path in reachable)
            # For `#pragma once`, clang knows a file by its inode. GCC knows it by its content and its time,
            # and leaves the copies that it skipped out of the dependency file.
            if preprocessor.is_gcc and not precompiled:
                infos += map(self._info, reachable)
                identities = _first_equal((info.sha256, int(info.status.st_mtime)) for info in infos)
            else:
                identities = _first_equal((info.status.st_dev, info.status.st_ino) for info in infos)
        except OSError:
            return None
        return InputState(
            files.digest(reads, [info.sha256 for info in infos], identities, list(reachable)),
            max((status.st_ctime_ns for status in (*(info.status for info in infos), *reachable.values())), default=0),
            directives.are_complete(lookups),
            precompiled,
        )
