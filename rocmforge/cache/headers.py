"""Precompiles the headers that files share, where that leaves their objects the same."""

import os
import shutil
import time
from dataclasses import dataclass

from rocmforge import files
from rocmforge.cache import driver, ir
from rocmforge.cache.driver import Job
from rocmforge.cache.inputs import State
from rocmforge.cache.preamble import Choice
from rocmforge.cache.workshop import FOLDER, CompileError, Task, Workshop, depfile_options


@dataclass(frozen=True)
class Precompiled:
    path: str
    reads: list[str]
    state: State
    said: bytes


def _keeps_order(shop: Workshop, task: Task, job: Job, stem: str, state: State) -> bool:
    """Whether the code that the headers themselves define comes out the same from their precompiled form.

    Clang emits it in the order in which it is loaded, and that is not always the order in which it was written.
    """
    argv = job.for_header("-emit-obj")
    key = shop.key("order", driver.portable(argv, shop.site.folder), state.digest)
    if (same := shop.shelf.get(key, bool)) is None:
        shutil.copyfile(shop.host(f"{stem}.h"), shop.host(f"{stem}.user"))
        precompiled = ["-include-pch", f"{stem}.pch"]

        def output(argv: list[str], *options: str) -> bytes:
            task.run("headers", [*argv, f"{stem}.user", "-w", *options], f"{stem}.o")
            return shop.host(f"{stem}.o").read_bytes()

        text = output(job.for_header("-emit-llvm"), "-disable-llvm-passes", *precompiled)
        shop.shelf.put(key, same := ir.definitions(text) < 2 or output(argv) == output(argv, *precompiled))
    return same


def precompiled(shop: Workshop, task: Task, job: Job, choice: Choice, search: list[str]) -> Precompiled | None:
    argv = job.for_header("-emit-pch")

    def make() -> Precompiled | None:
        stem = f"{shop.site.folder}/{FOLDER}/tmp/header-{files.digest(argv, choice.headers)[:16]}"
        names = (name if name[0] == "<" else f'"{os.path.join(shop.site.folder, name)}"' for name in choice.headers)
        shop.host(f"{stem}.h").write_bytes(os.fsencode("".join(f"#include {name}\n" for name in names)))
        began = time.time_ns()
        try:
            said = task.run("headers", [*argv, f"{stem}.h", *depfile_options(f"{stem}.d")], f"{stem}.pch")
        except CompileError:
            return None
        reads = shop.reads(task, f"{stem}.d")
        state = shop.inputs.state(reads, search)
        if not state or state.changed >= began or not _keeps_order(shop, task, job, stem, state):
            return None
        return Precompiled(f"{stem}.pch", reads, state, said)

    header = shop.once((tuple(argv), choice.headers), make)
    if header is None or header.state.positional or shop.inputs.state(header.reads, search) != header.state:
        return None
    reached = shop.once(header.path, lambda: {os.path.normpath(path) for path in header.reads})
    return header if reached.isdisjoint(choice.unfinished) else None
