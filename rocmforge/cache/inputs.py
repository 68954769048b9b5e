"""The state of everything that a compile read, or would now read instead."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmforge import files

# A file or folder this young may change again without a new time stamp, so it is read every time.
_RACY_NS = 2_000_000_000
_PROBE = re.compile(rb'__has_(?:include|include_next|embed)\s*\(\s*(?:[<"]([^>"\n]+)|(\w))')
_INCLUDE = re.compile(rb'include(?:_next)?\s*[<"]([^>"\n]+)')
_OPAQUE = re.compile(rb'\.(?:incbin|include)\s+\\+"')
_PIECE = 1 << 22
_OVERLAP = 1 << 12


@dataclass(frozen=True)
class PathMap:
    """Where a build runs. Paths in commands are as the compiler sees them."""

    work: Path
    folder: str  # `work`, as the compiler sees it
    root: str | None  # stands for / and never changes; None on the host
    toolchain: str  # the toolchain's digest

    def on_host(self, path: str) -> str:
        if path.startswith(self.folder) and path[len(self.folder) :][:1] in ("", "/"):
            return f"{self.work}{path[len(self.folder) :]}"
        return f"{self.root or ''}{path}" if path.startswith("/") else f"{self.work}/{path}"

    def is_fixed(self, path: str) -> bool:
        return self.root is not None and path.startswith(("/usr/", "/opt/"))

    def shorten(self, path: str, cwd: str) -> str:
        """From the build folder if it is in there; else absolute."""
        return os.path.join(cwd, path).removeprefix(f"{self.folder}/").removeprefix("./")


@dataclass(frozen=True)
class FileInfo:
    sha256: str
    changed: int
    parts: frozenset[str]  # of its own path, and of each name that it includes or probes for
    upward: tuple[str, ...]  # such names that are absolute or hold `..`
    blind: bool  # probes for a name that only the preprocessor knows
    opaque: bool  # has the assembler read files
    positional: bool  # asks where it was included from


@dataclass(frozen=True)
class InputState:
    digest: str
    changed: int  # the newest time stamp
    blind: bool
    opaque: bool
    positional: bool


def read_depfile(path: str) -> list[str]:
    text = os.fsdecode(Path(path).read_bytes()).replace("\\\n", " ").partition(": ")[2].partition("\n")[0]
    if "\\" not in text and "$" not in text:
        return list(filter(None, text.split(" ")))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name) for name in re.findall(r"(?:\\ |[^ ])+", text)]


def depfile(target: str, paths: Iterable[str]) -> bytes:
    names = " ".join(path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#") for path in paths)
    return os.fsencode(f"{target.replace(' ', chr(92) + ' ')}: {names}\n")


def _scan(path: str, host: str, changed: int) -> FileInfo:
    """Generated sources reach a hundred megabytes, so a file is read in pieces that overlap."""
    hasher = hashlib.sha256()
    names: set[str] = set()
    blind = opaque = positional = False
    data = b""
    with open(host, "rb") as file:
        while piece := file.read(_PIECE):
            hasher.update(piece)
            data = data[-_OVERLAP:] + piece
            probes = _PROBE.findall(re.sub(rb"define\s+__has_\w+", b"", data)) if b"__has_" in data else []
            found = (*_INCLUDE.findall(data), *(name for name, _ in probes))
            names |= {os.fsdecode(name) for name in found if b"\0" not in name}
            blind |= any(macro for _, macro in probes) and not path.startswith("/usr/")
            opaque |= b".inc" in data and bool(_OPAQUE.search(data))
            positional |= b"__BASE_FILE__" in data or b"__INCLUDE_LEVEL__" in data
    parts = frozenset("/".join([path, *names]).split("/"))
    upward = tuple(name for name in names if name.startswith("/") or ".." in name.split("/"))
    return FileInfo(hasher.hexdigest(), changed, parts, upward, blind, opaque, positional)


class Inputs:
    def __init__(self, path_map: PathMap) -> None:
        self.path_map = path_map
        self._infos: dict[str, tuple[object, FileInfo]] = {}
        self._listings: dict[str, tuple[int, dict[str, bool]]] = {}
        self._fixed: dict[tuple[str, ...], tuple[frozenset[str], bool]] = {}

    def info(self, path: str) -> FileInfo:
        host = self.path_map.on_host(path)
        status = os.stat(host)
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := self._infos.get(path)) and known[0] == stamp:
            return known[1]
        settled = time.time_ns() - status.st_ctime_ns > _RACY_NS
        facts = _scan(path, host, status.st_ctime_ns)
        if settled:
            self._infos[path] = stamp, facts
        return facts

    def _listing(self, folder: str) -> dict[str, bool]:
        """Each name in a folder, and whether it is a folder too."""
        host = self.path_map.on_host(folder)
        try:
            stamp = os.stat(host).st_ctime_ns
            if (known := self._listings.get(folder)) and known[0] == stamp:
                return known[1]
            settled = time.time_ns() - stamp > _RACY_NS
            with os.scandir(host) as found:
                listing = {entry.name: entry.is_dir() for entry in found}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        if settled:
            self._listings[folder] = stamp, listing
        return listing

    def _reachable(self, folders: set[str], parts: set[str], upward: set[str]) -> list[str]:
        """Every file that an #include could find: a new one may shadow a header, or answer a probe."""
        exists = (os.path.join(folder, name) for folder in folders for name in upward)
        found = [path for path in exists if os.path.lexists(self.path_map.on_host(path))]
        pending, seen = [(folder, 0) for folder in folders], set(folders)
        while pending:
            folder, depth = pending.pop()
            listing = self._listing(folder)
            for name in parts & listing.keys():
                path = f"{folder}/{name}" if folder else name
                if not listing[name]:
                    found.append(path)
                elif path not in seen and depth < 12:  # links can form a loop
                    seen.add(path)
                    pending.append((path, depth + 1))
        return sorted(set(found))

    def state(self, paths: Sequence[str], search: Iterable[str]) -> InputState | None:
        """None if one of the files is gone."""
        is_fixed = self.path_map.is_fixed
        fixed = tuple(filter(is_fixed, paths))
        loose = [path for path in paths if not is_fixed(path)]
        try:
            if fixed not in self._fixed:
                known = [(self._infos.get(path) or (0, self.info(path)))[1] for path in fixed]
                self._fixed[fixed] = (
                    frozenset().union(*(item.parts for item in known)),
                    any(item.opaque for item in known),
                )
            facts = [self.info(path) for path in loose]
        except OSError:
            return None
        parts = set(self._fixed[fixed][0]).union(*(item.parts for item in facts))
        folders = {folder for folder in (*search, *map(os.path.dirname, loose)) if not is_fixed(f"{folder}/")}
        reachable = self._reachable(folders, parts, {name for item in facts for name in item.upward})
        return InputState(
            files.digest(paths, [item.sha256 for item in facts], reachable),
            max((item.changed for item in facts), default=0),
            any(item.blind for item in facts),
            self._fixed[fixed][1] or any(item.opaque for item in facts),
            any(item.positional for item in facts),
        )
