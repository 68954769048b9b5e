"""How the library reports progress. The base class is silent."""

from collections.abc import Iterator
from contextlib import contextmanager


class Step:
    """One piece of work. Its `title` may be rewritten to say how it ended."""

    def __init__(self, title: str) -> None:
        self.title = title

    def advance(self, done: int, total: int | None) -> None:
        pass


class Reporter:
    @contextmanager
    def step(self, title: str) -> Iterator[Step]:
        yield Step(title)

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


SILENT = Reporter()
