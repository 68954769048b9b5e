"""Precompiles the headers that files share, where that leaves their objects the same."""

import os
import shutil
import time
from dataclasses import dataclass

from rocmforge import files
from rocmforge.cache import driver, ir
from rocmforge.cache.context import FOLDER, CompileContext, CompileError, Invocation, depfile_options
from rocmforge.cache.driver import Job
from rocmforge.cache.inputs import InputState
from rocmforge.cache.preamble import HeaderChoice


@dataclass(frozen=True)
class Precompiled:
    path: str
    reads: list[str]
    state: InputState
    said: bytes


def _keeps_order(ctx: CompileContext, invocation: Invocation, job: Job, stem: str, state: InputState) -> bool:
    """Whether the code that the headers themselves define comes out the same from their precompiled form.

    Clang emits it in the order in which it is loaded, and that is not always the order in which it was written.
    """
    argv = job.for_header("-emit-obj")
    key = ctx.key("order", driver.portable(argv, ctx.path_map.folder), state.digest)
    if (same := ctx.storage.get(key, bool)) is None:
        shutil.copyfile(ctx.host(f"{stem}.h"), ctx.host(f"{stem}.user"))
        precompiled = ["-include-pch", f"{stem}.pch"]

        def output(argv: list[str], *options: str) -> bytes:
            invocation.run("headers", [*argv, f"{stem}.user", "-w", *options], f"{stem}.o")
            return ctx.host(f"{stem}.o").read_bytes()

        text = output(job.for_header("-emit-llvm"), "-disable-llvm-passes", *precompiled)
        ctx.storage.put(key, same := ir.definitions(text) < 2 or output(argv) == output(argv, *precompiled))
    return same


def precompiled(
    ctx: CompileContext, invocation: Invocation, job: Job, choice: HeaderChoice, search: list[str]
) -> Precompiled | None:
    argv = job.for_header("-emit-pch")

    def make() -> Precompiled | None:
        stem = f"{ctx.path_map.folder}/{FOLDER}/tmp/header-{files.digest(argv, choice.headers)[:16]}"
        names = (name if name[0] == "<" else f'"{os.path.join(ctx.path_map.folder, name)}"' for name in choice.headers)
        ctx.host(f"{stem}.h").write_bytes(os.fsencode("".join(f"#include {name}\n" for name in names)))
        began = time.time_ns()
        try:
            said = invocation.run("headers", [*argv, f"{stem}.h", *depfile_options(f"{stem}.d")], f"{stem}.pch")
        except CompileError:
            return None
        reads = ctx.reads(invocation, f"{stem}.d")
        state = ctx.inputs.state(reads, search)
        if not state or state.changed >= began or not _keeps_order(ctx, invocation, job, stem, state):
            return None
        return Precompiled(f"{stem}.pch", reads, state, said)

    header = ctx.once((tuple(argv), choice.headers), make)
    if header is None or header.state.positional or ctx.inputs.state(header.reads, search) != header.state:
        return None
    reached = ctx.once(header.path, lambda: {os.path.normpath(path) for path in header.reads})
    return header if reached.isdisjoint(choice.unfinished) else None
