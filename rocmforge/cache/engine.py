"""Compiles one command through the cache.

Each of clang's jobs is looked up on its own, so there is an entry for each gfx target:

1. If the files that a job read are unchanged, its output is returned and no compiler starts.
2. Else the front end runs, and the back end is cached under the hash of the IR.
"""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from rocmforge import files
from rocmforge.cache import driver, inputs, ir, splice
from rocmforge.cache.command import Command, NotUnderstoodError
from rocmforge.cache.driver import OUTPUT, Job
from rocmforge.cache.inputs import Inputs, Site, State
from rocmforge.cache.preamble import Choice, Preambles

T = TypeVar("T")
Claim = Callable[[str], AbstractContextManager[object]]  # a lock on a job, among all who share a cache

VERSION = 1  # of what keys mean
FOLDER = ".rocmforge"
_DEP_LISTS = 4  # kept for one command
_CLOCK_TICK_NS = 10_000_000  # by which a file's time stamp can lag the clock
_SYSTEM_SEARCH = ("/usr/local/include", "/usr/include", "/usr/include/x86_64-linux-gnu")


class CompileError(Exception):
    """A job failed. The plain command is run, so that the user sees the compiler's own words."""


class Shelf(Protocol):
    def get(self, key: str, kind: type[T]) -> T | None: ...
    def put(self, key: str, value: object) -> None: ...


class Made(msgspec.Struct, array_like=True):
    data: bytes
    sha256: str
    said: bytes


_STAND_IN = Made(splice.STAND_IN, files.sha256(splice.STAND_IN), b"")


@dataclass(frozen=True)
class Precompiled:
    path: str
    reads: list[str]
    state: State
    said: bytes


@dataclass
class Task:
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


class Engine:
    def __init__(self, site: Site, shelf: Shelf, claim: Claim | None = None) -> None:
        self.site = site
        self.claim = claim
        self.shelf = shelf
        self.inputs = Inputs(site)
        self.preambles = Preambles(site)
        self._answers: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def once(self, key: object, work: Callable[[], T]) -> T:
        """Share a result among the threads of this build."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = work()
            return self._answers[key]  # type: ignore[no-any-return]

    def _key(self, *parts: object) -> str:
        return files.digest(VERSION, self.site.toolchain, parts)

    def _host(self, path: str) -> Path:
        return Path(self.site.on_host(path))

    def _take(self, path: str, said: bytes) -> Made:
        data = self._host(path).read_bytes()
        return Made(data, files.sha256(data), said)

    def _reads(self, task: Task, depfile: str) -> list[str]:
        own = f"{FOLDER}/tmp/"
        paths = (self.site.shorten(path, task.cwd) for path in inputs.read_depfile(self.site.on_host(depfile)))
        return [path for path in dict.fromkeys(paths) if not path.startswith(own)]

    def _recall(self, task: Task, key: str, search: list[str]) -> Made | None:
        """Level 1: the output, if all that the job read last time is unchanged."""
        for reads in self.shelf.get(key, list[list[str]]) or ():
            state = self.inputs.state(reads, search)
            link = state and self.shelf.get(self._key(key, state.digest), tuple[str, bytes])
            if link and (made := self.shelf.get(link[0], Made)):
                task.said += [link[1], made.said]
                task.reads |= dict.fromkeys(reads)
                return made
        return None

    def _unless_known(self, task: Task, key: str, search: list[str], work: Callable[[], Made]) -> Made:
        """If another machine is at the same job, its result will be in the shared cache when the claim is ours."""
        if made := self._recall(task, key, search):
            return made
        if self.claim is None:
            return work()
        with self.claim(key):
            return self._recall(task, key, search) or work()

    def _state(self, task: Task, reads: list[str], search: list[str]) -> State:
        state = self.inputs.state(reads, search)
        if state is None or state.opaque:
            raise NotUnderstoodError("a file that the assembler reads" if state else "a dependency list")
        task.reads |= dict.fromkeys(reads)
        return state

    def _record(self, key: str, reads: list[str], state: State, began: int, result: str, said: bytes) -> None:
        if state.blind or state.changed > began - _CLOCK_TICK_NS:  # it may not be what the compiler saw
            return
        known = self.shelf.get(key, list[list[str]]) or []
        if reads not in known:
            self.shelf.put(key, [reads, *known][:_DEP_LISTS])
        self.shelf.put(self._key(key, state.digest), (result, said))

    def _pure(self, task: Task, phase: str, key: str, argv: Callable[[], list[str]], output: str) -> Made:
        """A job whose inputs are all in its key."""
        made = self.shelf.get(key, Made)
        if made is None:
            made = self._take(output, task.run(phase, argv(), output))
            task.compiled = True
            self.shelf.put(key, made)
        task.said.append(made.said)
        return made

    def _keeps_order(self, task: Task, job: Job, stem: str, state: State) -> bool:
        """Whether the code that the headers themselves define comes out the same from their precompiled form.

        Clang emits it in the order in which it is loaded, and that is not always the order in which it was written.
        """
        argv = job.for_header("-emit-obj")
        key = self._key("order", driver.portable(argv, self.site.folder), state.digest)
        if (same := self.shelf.get(key, bool)) is None:
            shutil.copyfile(self._host(f"{stem}.h"), self._host(f"{stem}.user"))
            precompiled = ["-include-pch", f"{stem}.pch"]

            def output(argv: list[str], *options: str) -> bytes:
                task.run("headers", [*argv, f"{stem}.user", "-w", *options], f"{stem}.o")
                return self._host(f"{stem}.o").read_bytes()

            text = output(job.for_header("-emit-llvm"), "-disable-llvm-passes", *precompiled)
            self.shelf.put(key, same := ir.definitions(text) < 2 or output(argv) == output(argv, *precompiled))
        return same

    def _precompiled(self, task: Task, job: Job, choice: Choice, search: list[str]) -> Precompiled | None:
        argv = job.for_header("-emit-pch")

        def make() -> Precompiled | None:
            stem = f"{self.site.folder}/{FOLDER}/tmp/header-{files.digest(argv, choice.headers)[:16]}"
            names = (name if name[0] == "<" else f'"{os.path.join(self.site.folder, name)}"' for name in choice.headers)
            self._host(f"{stem}.h").write_bytes(os.fsencode("".join(f"#include {name}\n" for name in names)))
            began = time.time_ns()
            try:
                said = task.run("headers", [*argv, f"{stem}.h", *_depfile_options(f"{stem}.d")], f"{stem}.pch")
            except CompileError:
                return None
            reads = self._reads(task, f"{stem}.d")
            state = self.inputs.state(reads, search)
            if not state or state.changed >= began or not self._keeps_order(task, job, stem, state):
                return None
            return Precompiled(f"{stem}.pch", reads, state, said)

        header = self.once((tuple(argv), choice.headers), make)
        if header is None or header.state.positional or self.inputs.state(header.reads, search) != header.state:
            return None
        reached = self.once(header.path, lambda: {os.path.normpath(path) for path in header.reads})
        return header if reached.isdisjoint(choice.unfinished) else None

    def _code(self, task: Task, job: Job, bitcode: str) -> str:
        """A hash of all that the back end takes from the IR."""
        data = self._host(bitcode).read_bytes()
        if ir.may_hold_places(data):
            task.run(f"{job.side} front end", [*job.printer(), bitcode], f"{bitcode}.ll")
            data = ir.without_places(self._host(f"{bitcode}.ll").read_bytes())
        return files.sha256(data)

    def _compile(
        self,
        task: Task,
        job: Job,
        keyed: Job,
        place: Callable[[Sequence[str]], list[str]],
        choice: Callable[[], Choice | None],
        output: str,
    ) -> Made:
        site = self.site
        here = site.shorten("", task.cwd)
        search = [here, *(site.shorten(folder, task.cwd) for folder in job.values(*driver.SEARCH_OPTIONS))]
        key = self._key("job", here, driver.portable(keyed.argv, site.folder))
        return self._unless_known(
            task, key, search, partial(self._by_ir, task, job, key, search, place, choice, output)
        )

    def _by_ir(
        self,
        task: Task,
        job: Job,
        key: str,
        search: list[str],
        place: Callable[[Sequence[str]], list[str]],
        choice: Callable[[], Choice | None],
        output: str,
    ) -> Made:
        """Level 2."""
        site, began = self.site, time.time_ns()
        chosen = choice()
        header = chosen and self._precompiled(task, job, chosen, search)
        bitcode, depfile = f"{output}.bc", f"{output}.d"
        argv = [*place(job.front_end()), *_depfile_options(depfile), *(["-include-pch", header.path] if header else [])]
        said = (header.said if header else b"") + task.run(f"{job.side} front end", argv, bitcode)
        task.parsed = True
        task.said.append(said)
        libraries = [site.shorten(path, task.cwd) for path in job.values("-mlink-builtin-bitcode")]
        reads = list(dict.fromkeys([*(header.reads if header else ()), *self._reads(task, depfile), *libraries]))
        state = self._state(task, reads, search)

        back_end = job.back_end()
        result = self._key("ir", driver.portable(back_end, site.folder), self._code(task, job, bitcode))
        made = self._pure(task, f"{job.side} back end", result, lambda: [*back_end, bitcode], output)
        self._record(key, reads, state, began, result, said)
        return made

    def jobs(self, task: Task, command: Command) -> list[Job]:
        """Clang is asked once for each set of options."""

        def ask() -> tuple[list[Job], bytes]:
            listing = task.run("other", [*command.argv(command.output), "-###"])
            warnings = b"".join(re.findall(rb"(?m)^\S+: warning: .*\n", listing))
            return driver.parse(os.fsdecode(listing), command), warnings

        jobs, warnings = self.once(
            (task.cwd, command.compiler, command.flags, command.language, bool(command.cuid)), ask
        )
        task.said.append(warnings)
        return [job.bound(command) for job in jobs]

    def split(self, task: Task, command: Command, choice: Callable[[], Choice | None]) -> bytes:
        """The object, from clang's jobs one by one."""
        products: list[Made] = []
        for number, job in enumerate(self.jobs(task, command)):
            given = {index: _STAND_IN if job.embeds else products[index] for index in job.inputs}
            # A key names an input by its content, not by its place in the plan.
            keyed = replace(job, argv=tuple(_fill(job.argv, {index: made.sha256 for index, made in given.items()})))

            def place(argv: Sequence[str], given: dict[int, Made] = given) -> list[str]:
                """The command, with its inputs written out."""
                for index, made in given.items():
                    self._host(f"{task.scratch}{index}").write_bytes(made.data)
                return _fill(argv, {index: f"{task.scratch}{index}" for index in given})

            output = f"{task.scratch}{number}"
            if job.compiles:
                products.append(self._compile(task, job, keyed, place, choice, output))
            else:
                products.append(
                    self._pure(task, "other", self._key("tool", keyed.argv), partial(place, job.argv), output)
                )
        return splice.embed(products[-1].data, products[job.inputs[0]].data) if job.embeds else products[-1].data

    def whole(self, task: Task, command: Command, argv: list[str]) -> bytes:
        """The output of a command that is not cut: level 1 only."""
        if any(flag.endswith("=native") for flag in command.flags):
            raise NotUnderstoodError("the option -march=native")
        given = [re.sub("^(-I|-isystem)", "", flag) for flag in command.flags if flag.startswith(("-I", "-isystem"))]
        search = [self.site.shorten(folder, task.cwd) for folder in (*given, *_SYSTEM_SEARCH)]
        key = self._key("whole", task.cwd, argv)

        def compile() -> Made:
            began = time.time_ns()
            depfile = command.depfile or f"{task.scratch}d"
            said = task.run("whole", argv if command.depfile else [*argv, "-MD", "-MF", depfile])
            task.compiled = True
            task.said.append(said)
            made = self._take(os.path.join(task.cwd, command.output), said)
            reads = self._reads(task, os.path.join(task.cwd, depfile))
            state = self._state(task, reads, search)
            self.shelf.put(result := self._key("output", made.sha256, files.sha256(said)), made)
            self._record(key, reads, state, began, result, b"")
            return made

        return self._unless_known(task, key, search, compile).data

    def deliver(self, task: Task, command: Command, data: bytes) -> None:
        self._host(os.path.join(task.cwd, command.output)).write_bytes(data)
        if command.depfile:
            reads = (
                path if path[0] == "/" else f"{self.site.folder}/{path}"
                for path in task.reads
                if not self.site.is_fixed(path)
            )
            self._host(os.path.join(task.cwd, command.depfile)).write_bytes(
                inputs.depfile(command.target or command.output, reads)
            )


def _fill(argv: Sequence[str], values: dict[int, str]) -> list[str]:
    filled = list(argv)
    for index, value in values.items():
        filled = [word.replace(driver.product(index), value) for word in filled]
    return filled


def _depfile_options(path: str) -> list[str]:
    return ["-dependency-file", path, "-MT", "out", "-sys-header-deps"]
