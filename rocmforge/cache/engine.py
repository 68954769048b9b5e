"""Compiles one command through the cache.

Each of clang's jobs is looked up on its own, so there is an entry for each gfx target:

1. If the files that a job read are unchanged, its output is returned and no compiler starts.
2. Else the front end runs, and the back end is cached under the hash of the IR.
"""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import msgspec

from rocmforge import files
from rocmforge.cache import driver, headers, inputs, ir, splice
from rocmforge.cache.command import Command, NotUnderstoodError
from rocmforge.cache.driver import Job
from rocmforge.cache.inputs import Site, State
from rocmforge.cache.preamble import Choice, Preambles
from rocmforge.cache.workshop import Shelf, Task, Workshop, depfile_options

Claim = Callable[[str], AbstractContextManager[object]]  # a lock on a job, among all who share a cache

_DEP_LISTS = 4  # kept for one command
_CLOCK_TICK_NS = 10_000_000  # by which a file's time stamp can lag the clock
_SYSTEM_SEARCH = ("/usr/local/include", "/usr/include", "/usr/include/x86_64-linux-gnu")


class Made(msgspec.Struct, array_like=True):
    data: bytes
    sha256: str
    said: bytes


_STAND_IN = Made(splice.STAND_IN, files.sha256(splice.STAND_IN), b"")


class Engine(Workshop):
    def __init__(self, site: Site, shelf: Shelf, claim: Claim | None = None) -> None:
        super().__init__(site, shelf)
        self.claim = claim
        self.preambles = Preambles(site)

    def _take(self, path: str, said: bytes) -> Made:
        data = self.host(path).read_bytes()
        return Made(data, files.sha256(data), said)

    def _recall(self, task: Task, key: str, search: list[str]) -> Made | None:
        """Level 1: the output, if all that the job read last time is unchanged."""
        for reads in self.shelf.get(key, list[list[str]]) or ():
            state = self.inputs.state(reads, search)
            link = state and self.shelf.get(self.key(key, state.digest), tuple[str, bytes])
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
        self.shelf.put(self.key(key, state.digest), (result, said))

    def _pure(self, task: Task, phase: str, key: str, argv: Callable[[], list[str]], output: str) -> Made:
        """A job whose inputs are all in its key."""
        made = self.shelf.get(key, Made)
        if made is None:
            made = self._take(output, task.run(phase, argv(), output))
            task.compiled = True
            self.shelf.put(key, made)
        task.said.append(made.said)
        return made

    def _code(self, task: Task, job: Job, bitcode: str) -> str:
        """A hash of all that the back end takes from the IR."""
        data = self.host(bitcode).read_bytes()
        if ir.may_hold_places(data):
            task.run(f"{job.side} front end", [*job.printer(), bitcode], f"{bitcode}.ll")
            data = ir.without_places(self.host(f"{bitcode}.ll").read_bytes())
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
        key = self.key("job", here, driver.portable(keyed.argv, site.folder))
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
        header = chosen and headers.precompiled(self, task, job, chosen, search)
        bitcode, depfile = f"{output}.bc", f"{output}.d"
        argv = [*place(job.front_end()), *depfile_options(depfile), *(["-include-pch", header.path] if header else [])]
        said = (header.said if header else b"") + task.run(f"{job.side} front end", argv, bitcode)
        task.parsed = True
        task.said.append(said)
        libraries = [site.shorten(path, task.cwd) for path in job.values("-mlink-builtin-bitcode")]
        reads = list(dict.fromkeys([*(header.reads if header else ()), *self.reads(task, depfile), *libraries]))
        state = self._state(task, reads, search)

        back_end = job.back_end()
        result = self.key("ir", driver.portable(back_end, site.folder), self._code(task, job, bitcode))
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
                    self.host(f"{task.scratch}{index}").write_bytes(made.data)
                return _fill(argv, {index: f"{task.scratch}{index}" for index in given})

            output = f"{task.scratch}{number}"
            if job.compiles:
                products.append(self._compile(task, job, keyed, place, choice, output))
            else:
                products.append(
                    self._pure(task, "other", self.key("tool", keyed.argv), partial(place, job.argv), output)
                )
        return splice.embed(products[-1].data, products[job.inputs[0]].data) if job.embeds else products[-1].data

    def whole(self, task: Task, command: Command, argv: list[str]) -> bytes:
        """The output of a command that is not cut: level 1 only."""
        if any(flag.endswith("=native") for flag in command.flags):
            raise NotUnderstoodError("the option -march=native")
        given = [re.sub("^(-I|-isystem)", "", flag) for flag in command.flags if flag.startswith(("-I", "-isystem"))]
        search = [self.site.shorten(folder, task.cwd) for folder in (*given, *_SYSTEM_SEARCH)]
        key = self.key("whole", task.cwd, argv)

        def compile() -> Made:
            began = time.time_ns()
            depfile = command.depfile or f"{task.scratch}d"
            said = task.run("whole", argv if command.depfile else [*argv, "-MD", "-MF", depfile])
            task.compiled = True
            task.said.append(said)
            made = self._take(os.path.join(task.cwd, command.output), said)
            reads = self.reads(task, os.path.join(task.cwd, depfile))
            state = self._state(task, reads, search)
            self.shelf.put(result := self.key("output", made.sha256, files.sha256(said)), made)
            self._record(key, reads, state, began, result, b"")
            return made

        return self._unless_known(task, key, search, compile).data

    def deliver(self, task: Task, command: Command, data: bytes) -> None:
        self.host(os.path.join(task.cwd, command.output)).write_bytes(data)
        if command.depfile:
            reads = (
                path if path[0] == "/" else f"{self.site.folder}/{path}"
                for path in task.reads
                if not self.site.is_fixed(path)
            )
            self.host(os.path.join(task.cwd, command.depfile)).write_bytes(
                inputs.depfile(command.target or command.output, reads)
            )


def _fill(argv: Sequence[str], values: dict[int, str]) -> list[str]:
    filled = list(argv)
    for index, value in values.items():
        filled = [word.replace(driver.product(index), value) for word in filled]
    return filled
