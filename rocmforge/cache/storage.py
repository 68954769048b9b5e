"""The cache's files: compressed, written atomically, checked when read, and evicted oldest first."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec
import zstandard

from rocmforge import files
from rocmforge.cache import VERSION
from rocmforge.home import Home, parse_size

T = TypeVar("T")

FETCHED = "s"  # starts the key of an entry from a shared cache


class Storage(Protocol):
    """Keeps values under keys, and may lose any of them."""

    def get(self, key: str, kind: type[T]) -> T | None: ...
    def put(self, key: str, value: object) -> None: ...


class Usage(msgspec.Struct):
    """How full the cache is."""

    path: Path
    entries: int
    bytes: int
    limit: int


def _seal(key: str, packed: bytes) -> bytes:
    hasher = hashlib.sha256(f"{VERSION} {key}".encode())
    hasher.update(packed)
    return hasher.digest()


def pack(value: object) -> bytes:
    """A value as the content of an entry."""
    return zstandard.compress(msgspec.msgpack.encode(value), 1)


def unpack(packed: bytes | None, kind: type[T]) -> T | None:
    """The value in an entry, if there is one."""
    return msgspec.msgpack.decode(zstandard.decompress(packed), type=kind) if packed else None


class LocalStorage:
    """The entries in a home's cache folder."""

    def __init__(self, home: Home) -> None:
        self.folder = home.compile_cache
        self.limit = parse_size(home.settings.cache_size)
        self.written = 0

    def _path(self, key: str) -> Path:
        return Path(f"{self.folder}/{key[:2]}/{key[2:]}")

    def read(self, key: str) -> bytes | None:
        """An entry's content, or None if it is absent, damaged or of another version."""
        path = self._path(key)
        try:
            with path.open("rb") as file:
                seal, packed = file.read(32), file.read()
            os.utime(path)
        except OSError:
            return None
        return packed if seal == _seal(key, packed) else None

    def write(self, key: str, packed: bytes) -> None:
        """Store an entry's content."""
        with suppress(OSError):  # a cache that cannot be written must not fail the build
            files.write_atomic(self._path(key), _seal(key, packed) + packed, durable=False)
            self.written += 1

    def get(self, key: str, kind: type[T]) -> T | None:
        """The value under a key, if there is one."""
        return unpack(self.read(key), kind)

    def put(self, key: str, value: object) -> None:
        """Store a value."""
        self.write(key, pack(value))

    def own_keys(self) -> list[str]:
        """The keys of the entries that were made in this home."""
        keys = ("".join(Path(path).parts[-2:]) for _, _, path in self._listing())
        return [key for key in keys if not key.startswith(FETCHED)]

    def _listing(self) -> list[tuple[float, int, str]]:
        listing = []
        for folder in self.folder.glob("??"):
            with suppress(FileNotFoundError), os.scandir(folder) as found:
                for entry in found:
                    with suppress(FileNotFoundError):
                        listing.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        return listing

    def usage(self) -> Usage:
        """Count the entries and their size."""
        listing = self._listing()
        return Usage(self.folder, len(listing), sum(size for _, size, _ in listing), self.limit)

    def trim(self, limit: int) -> None:
        """Remove the entries that were used longest ago, down to a size."""
        total = 0
        for _, size, path in sorted(self._listing(), reverse=True):
            total += size
            if total > limit:
                Path(path).unlink(missing_ok=True)
