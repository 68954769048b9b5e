"""Times commands on an input and on a tenth of it, through the command line and the library.

The builds are copies of a real one's manifest and results with other build numbers. Needs `upstream` built.
"""

import os
import random
import tempfile
import time
from pathlib import Path

import msgspec
from commands import ROCMFORGE, measure

from rocmforge import files, manifest
from rocmforge.home import Home
from rocmforge.measure import compare, results, sources, stats
from rocmforge.recipe.check_settings import PRESETS
from rocmforge.store.builds import Store
from rocmforge.store.names import Reference
from rocmforge.toolchain import failures
from rocmforge.workflows import gc

replace = msgspec.structs.replace


def fill(home, real, count):
    """Half of the builds have a name."""
    store, rng, run = Store(home), random.Random(1), results.new_run()
    tests = [results.Test(kind, "240", depth) for kind in ("pp", "tg") for depth in PRESETS["published"]["depth"]]
    for number in range(count):
        plan = replace(real.manifest.plan, source=replace(real.manifest.plan.source, number=number))
        folder = store.builds / plan.id
        files.write_atomic(
            folder / manifest.LOCATION, files.pretty_json(replace(real.manifest, id=plan.id, plan=plan)), durable=False
        )
        real.local.write(folder)
        rows = [results.Row(test, stats.figure([rng.gauss(100, 1) for _ in range(6)])) for test in tests]
        results.save(home, results.Result(str(number), rows, {}, plan.id, run, number))
        if number % 2:
            store.set_reference(f"recipe{number}", Reference(plan.id))
    return [id[:12] for id in store.ids()]


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began, 0


def figures(work, real, tenths):
    home = Home.at(work / f"home{tenths}")
    ids, env = fill(home, real, 100 * tenths), {"ROCMFORGE_HOME": str(home.data)}
    text, log = (real.path / "build.log").read_bytes(), work / "log"
    with log.open("wb") as file:
        while file.tell() < 20_000_000 * tenths:
            file.write(text)
        file.write(b"ROCm error: invalid device function\n")
    os.sync()
    with log.open("rb") as file:
        return {
            "list": measure([*ROCMFORGE, "list"], env=env),
            "compare": measure([*ROCMFORGE, "compare", *ids], env=env),
            "compare, library": timed(lambda: compare.compare(sources.gather(home, ids))),
            "gc --dry-run, library": timed(lambda: gc.gc(home, dry_run=True)),
            "gc": measure([*ROCMFORGE, "gc"], env=env),
            "explain": measure([*ROCMFORGE, "explain", log]),
            "explain, library": timed(lambda: failures.read(file)),
        }


def main():
    real = Store(Home.default()).find("upstream")
    with tempfile.TemporaryDirectory() as work:
        small, large = (figures(Path(work), real, tenths) for tenths in (1, 10))
    print("| | a tenth, s | 1,000 builds or 200 MB, s | ratio | peak memory, MiB |\n|---|---|---|---|---|")
    for name, (seconds, peak) in large.items():
        print(
            f"| {name} | {small[name][0]:.2f} | {seconds:.2f} | {seconds / small[name][0]:.1f} | {round(peak) or ''} |"
        )


if __name__ == "__main__":
    main()
