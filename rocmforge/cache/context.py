"""What all compiles of one build have in common: their folder, their keys, and answers worked out once."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rocmforge import files
from rocmforge.cache import VERSION, inputs
from rocmforge.cache.driver import OUTPUT
from rocmforge.cache.inputs import Inputs, PathMap
from rocmforge.cache.storage import Storage

T = TypeVar("T")

FOLDER = ".rocmforge"
# Each compile reads this header first. A file that uses the time then fails on an invalid paste, and is run plainly.
NO_CLOCK = f"{FOLDER}/no-clock.h"
NO_CLOCK_TEXT = "#pragma GCC system_header\n" + "".join(
    f"#undef {name}\n#define {name} +##-\n" for name in ("__DATE__", "__TIME__", "__TIMESTAMP__")
)


class CompileError(Exception):
    """A job failed. The plain command is run, so that the user sees the compiler's own words."""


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
        """Have the launcher run a program, and return what it printed."""
        status, said = self.start(phase, [word.replace(OUTPUT, output) for word in argv])
        if status:
            raise CompileError
        return said


class CompileContext:
    """The storage, the paths and the memory that the compiles of one build share."""

    def __init__(self, path_map: PathMap, storage: Storage) -> None:
        self.path_map = path_map
        self.storage = storage
        self.inputs = Inputs(path_map)
        self.no_clock = ["-include", f"{path_map.folder}/{NO_CLOCK}"]
        self._answers: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def once(self, key: object, work: Callable[[], T]) -> T:
        """Share a result among the threads of this build."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = work()
            return self._answers[key]  # type: ignore[no-any-return]

    def key(self, *parts: object) -> str:
        """The name of an entry, for this toolchain and this version of the cache."""
        return files.digest(VERSION, self.path_map.toolchain, parts)

    def host(self, path: str) -> Path:
        """The host's path for one of the compiler's."""
        return Path(self.path_map.on_host(path))

    def reads(self, invocation: Invocation, depfile: str) -> list[str]:
        """The files in a dependency file, without the cache's own."""
        listed = inputs.read_depfile(self.path_map.on_host(depfile))
        paths = (self.path_map.shorten(path, invocation.cwd) for path in listed)
        return [path for path in dict.fromkeys(paths) if not path.startswith(f"{FOLDER}/")]
