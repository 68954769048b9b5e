"""What all compiles of one build have in common: their folder, their keys, and answers worked out once."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rocmforge import files
from rocmforge.cache import inputs
from rocmforge.cache.driver import OUTPUT
from rocmforge.cache.inputs import Inputs, PathMap

T = TypeVar("T")

VERSION = 1  # of what keys mean
FOLDER = ".rocmforge"


class CompileError(Exception):
    """A job failed. The plain command is run, so that the user sees the compiler's own words."""


class Storage(Protocol):
    def get(self, key: str, kind: type[T]) -> T | None: ...
    def put(self, key: str, value: object) -> None: ...


@dataclass
class Invocation:
    """One command on its way through the cache."""

    cwd: str
    start: Callable[[str, Sequence[str]], tuple[int, bytes]]  # takes a phase, for the profile
    scratch: str  # a prefix for file names
    said: list[bytes] = field(default_factory=list)
    reads: dict[str, None] = field(default_factory=dict)
    parsed: bool = False  # a front end ran
    compiled: bool = False  # a back end ran

    def run(self, phase: str, argv: Sequence[str], output: str = "") -> bytes:
        status, said = self.start(phase, [word.replace(OUTPUT, output) for word in argv])
        if status:
            raise CompileError
        return said


class CompileContext:
    def __init__(self, path_map: PathMap, storage: Storage) -> None:
        self.path_map = path_map
        self.storage = storage
        self.inputs = Inputs(path_map)
        self._answers: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def once(self, key: object, work: Callable[[], T]) -> T:
        """Share a result among the threads of this build."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = work()
            return self._answers[key]  # type: ignore[no-any-return]

    def key(self, *parts: object) -> str:
        return files.digest(VERSION, self.path_map.toolchain, parts)

    def host(self, path: str) -> Path:
        return Path(self.path_map.on_host(path))

    def reads(self, invocation: Invocation, depfile: str) -> list[str]:
        own = f"{FOLDER}/tmp/"
        paths = (
            self.path_map.shorten(path, invocation.cwd) for path in inputs.read_depfile(self.path_map.on_host(depfile))
        )
        return [path for path in dict.fromkeys(paths) if not path.startswith(own)]


def depfile_options(path: str) -> list[str]:
    return ["-dependency-file", path, "-MT", "out", "-sys-header-deps"]
