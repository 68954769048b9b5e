"""How the library reports progress. The base class is silent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Confirm = Callable[[list[str]], None]  # is shown whose code would run, and raises to refuse it


class Step:
    """One piece of work. Its `title` may be rewritten to say how it ended."""

    def __init__(self, title: str) -> None:
        self.title = title

    def advance(self, done: int, total: int | None) -> None:
        """Say how far the work is."""


class Reporter:
    """Is told what the library does. Give a subclass to the Home to show it."""

    @contextmanager
    def step(self, title: str) -> Iterator[Step]:
        """Surround one piece of work."""
        yield Step(title)

    def note(self, message: str) -> None:
        """Tell the user a fact."""

    def warn(self, message: str) -> None:
        """Tell the user of something that may be wrong."""


SILENT = Reporter()
