"""The cache's folder in a build, and one command's way to run the compiler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rocmforge.cache.driver import OUTPUT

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
