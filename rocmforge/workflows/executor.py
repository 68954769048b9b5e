"""Runs builds, checks and benchmarks on this machine. A cluster answers the same calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rocmforge.builder.local import BuildOptions, Built
from rocmforge.builder.resolve import Resolved
from rocmforge.home import Home
from rocmforge.measure import bench, checks, results
from rocmforge.recipe.check_settings import Checks
from rocmforge.share import binary_cache
from rocmforge.store.builds import Build

T = TypeVar("T")
R = TypeVar("R")


class LocalExecutor:
    """Whatever is made or measured ends up in this home."""

    def __init__(self, home: Home, jobs: int | None = None) -> None:
        self.home, self.jobs = home, jobs

    def each(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """As many at once as there are machines for."""
        return [work(item) for item in items]

    def build(self, resolved: Resolved) -> Built:
        return binary_cache.obtain(self.home, resolved, BuildOptions(self.jobs))

    def _measure(self, work: Callable[..., R], builds: Sequence[Build], *details: object) -> R:
        """`work` takes a home, the builds as they are there, and the details."""
        return work(self.home, builds, *details)

    def test(self, build: Build, wanted: Checks, baseline: Build | None) -> checks.Report:
        return checks.save(self.home, self._measure(_test, [build, *filter(None, [baseline])], wanted))

    def bench(
        self, builds: Sequence[Build], labels: Sequence[str], wanted: Checks, method: bench.Method = bench.PLAIN
    ) -> list[results.Result]:
        measured = self._measure(bench.measure, builds, labels, wanted, method)
        for result in measured:
            results.save(self.home, result)
        return measured


def _test(home: Home, builds: Sequence[Build], wanted: Checks) -> checks.Report:
    return checks.run(home, builds[0], wanted, builds[1] if builds[1:] else None)


@contextmanager
def start(home: Home, jobs: int | None = None, scheduler: str | None = None) -> Iterator[LocalExecutor]:
    """`gc` waits until it is closed."""
    with home.block_gc():
        if scheduler is None:
            yield LocalExecutor(home, jobs)
            return
        from rocmforge.workflows import dask_executor

        with dask_executor.connected(scheduler) as client:
            yield dask_executor.DaskExecutor(home, jobs, client)
