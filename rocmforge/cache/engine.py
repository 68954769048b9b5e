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
from rocmforge.cache.context import CompileContext, Invocation, Storage, depfile_options
from rocmforge.cache.driver import Job
from rocmforge.cache.inputs import InputState, PathMap
from rocmforge.cache.preamble import HeaderChoice, Preambles

Claim = Callable[[str], AbstractContextManager[object]]  # a lock on a job, among all who share a cache

_DEP_LISTS = 4  # kept for one command
_CLOCK_TICK_NS = 10_000_000  # by which a file's time stamp can lag the clock
_SYSTEM_SEARCH = ("/usr/local/include", "/usr/include", "/usr/include/x86_64-linux-gnu")


class CachedOutput(msgspec.Struct, array_like=True):
    data: bytes
    sha256: str
    said: bytes


_STAND_IN = CachedOutput(splice.STAND_IN, files.sha256(splice.STAND_IN), b"")


class Engine(CompileContext):
    def __init__(self, path_map: PathMap, storage: Storage, claim: Claim | None = None) -> None:
        super().__init__(path_map, storage)
        self.claim = claim
        self.preambles = Preambles(path_map)

    def _take(self, path: str, said: bytes) -> CachedOutput:
        data = self.host(path).read_bytes()
        return CachedOutput(data, files.sha256(data), said)

    def _recall(self, invocation: Invocation, key: str, search: list[str]) -> CachedOutput | None:
        """Level 1: the output, if all that the job read last time is unchanged."""
        for reads in self.storage.get(key, list[list[str]]) or ():
            state = self.inputs.state(reads, search)
            link = state and self.storage.get(self.key(key, state.digest), tuple[str, bytes])
            if link and (made := self.storage.get(link[0], CachedOutput)):
                invocation.said += [link[1], made.said]
                invocation.reads |= dict.fromkeys(reads)
                return made
        return None

    def _unless_known(
        self, invocation: Invocation, key: str, search: list[str], work: Callable[[], CachedOutput]
    ) -> CachedOutput:
        """If another machine is at the same job, its result will be in the shared cache when the claim is ours."""
        if made := self._recall(invocation, key, search):
            return made
        if self.claim is None:
            return work()
        with self.claim(key):
            return self._recall(invocation, key, search) or work()

    def _state(self, invocation: Invocation, reads: list[str], search: list[str]) -> InputState:
        state = self.inputs.state(reads, search)
        if state is None or state.opaque:
            raise NotUnderstoodError("a file that the assembler reads" if state else "a dependency list")
        invocation.reads |= dict.fromkeys(reads)
        return state

    def _record(self, key: str, reads: list[str], state: InputState, began: int, result: str, said: bytes) -> None:
        if state.blind or state.changed > began - _CLOCK_TICK_NS:  # it may not be what the compiler saw
            return
        known = self.storage.get(key, list[list[str]]) or []
        if reads not in known:
            self.storage.put(key, [reads, *known][:_DEP_LISTS])
        self.storage.put(self.key(key, state.digest), (result, said))

    def _pure(
        self, invocation: Invocation, phase: str, key: str, argv: Callable[[], list[str]], output: str
    ) -> CachedOutput:
        """A job whose inputs are all in its key."""
        made = self.storage.get(key, CachedOutput)
        if made is None:
            made = self._take(output, invocation.run(phase, argv(), output))
            invocation.compiled = True
            self.storage.put(key, made)
        invocation.said.append(made.said)
        return made

    def _code(self, invocation: Invocation, job: Job, bitcode: str) -> str:
        """A hash of all that the back end takes from the IR."""
        data = self.host(bitcode).read_bytes()
        if ir.may_hold_places(data):
            invocation.run(f"{job.side} front end", [*job.printer(), bitcode], f"{bitcode}.ll")
            data = ir.without_places(self.host(f"{bitcode}.ll").read_bytes())
        return files.sha256(data)

    def _compile(
        self,
        invocation: Invocation,
        job: Job,
        keyed: Job,
        place: Callable[[Sequence[str]], list[str]],
        choice: Callable[[], HeaderChoice | None],
        output: str,
    ) -> CachedOutput:
        path_map = self.path_map
        here = path_map.shorten("", invocation.cwd)
        search = [here, *(path_map.shorten(folder, invocation.cwd) for folder in job.values(*driver.SEARCH_OPTIONS))]
        key = self.key("job", here, driver.portable(keyed.argv, path_map.folder))
        return self._unless_known(
            invocation, key, search, partial(self._by_ir, invocation, job, key, search, place, choice, output)
        )

    def _by_ir(
        self,
        invocation: Invocation,
        job: Job,
        key: str,
        search: list[str],
        place: Callable[[Sequence[str]], list[str]],
        choice: Callable[[], HeaderChoice | None],
        output: str,
    ) -> CachedOutput:
        """Level 2."""
        path_map, began = self.path_map, time.time_ns()
        chosen = choice()
        header = chosen and headers.precompiled(self, invocation, job, chosen, search)
        bitcode, depfile = f"{output}.bc", f"{output}.d"
        argv = [*place(job.front_end()), *depfile_options(depfile), *(["-include-pch", header.path] if header else [])]
        said = (header.said if header else b"") + invocation.run(f"{job.side} front end", argv, bitcode)
        invocation.parsed = True
        invocation.said.append(said)
        libraries = [path_map.shorten(path, invocation.cwd) for path in job.values("-mlink-builtin-bitcode")]
        reads = list(dict.fromkeys([*(header.reads if header else ()), *self.reads(invocation, depfile), *libraries]))
        state = self._state(invocation, reads, search)

        back_end = job.back_end()
        result = self.key("ir", driver.portable(back_end, path_map.folder), self._code(invocation, job, bitcode))
        made = self._pure(invocation, f"{job.side} back end", result, lambda: [*back_end, bitcode], output)
        self._record(key, reads, state, began, result, said)
        return made

    def jobs(self, invocation: Invocation, command: Command) -> list[Job]:
        """Clang is asked once for each set of options."""

        def ask() -> tuple[list[Job], bytes]:
            listing = invocation.run("other", [*command.argv(command.output), "-###"])
            warnings = b"".join(re.findall(rb"(?m)^\S+: warning: .*\n", listing))
            return driver.parse(os.fsdecode(listing), command), warnings

        jobs, warnings = self.once(
            (invocation.cwd, command.compiler, command.flags, command.language, bool(command.cuid)), ask
        )
        invocation.said.append(warnings)
        return [job.bound(command) for job in jobs]

    def split(self, invocation: Invocation, command: Command, choice: Callable[[], HeaderChoice | None]) -> bytes:
        """The object, from clang's jobs one by one."""
        products: list[CachedOutput] = []
        for number, job in enumerate(self.jobs(invocation, command)):
            given = {index: _STAND_IN if job.embeds else products[index] for index in job.inputs}
            # A key names an input by its content, not by its place in the plan.
            keyed = replace(job, argv=tuple(_fill(job.argv, {index: made.sha256 for index, made in given.items()})))

            def place(argv: Sequence[str], given: dict[int, CachedOutput] = given) -> list[str]:
                """The command, with its inputs written out."""
                for index, made in given.items():
                    self.host(f"{invocation.scratch}{index}").write_bytes(made.data)
                return _fill(argv, {index: f"{invocation.scratch}{index}" for index in given})

            output = f"{invocation.scratch}{number}"
            if job.compiles:
                products.append(self._compile(invocation, job, keyed, place, choice, output))
            else:
                products.append(
                    self._pure(invocation, "other", self.key("tool", keyed.argv), partial(place, job.argv), output)
                )
        return splice.embed(products[-1].data, products[job.inputs[0]].data) if job.embeds else products[-1].data

    def whole(self, invocation: Invocation, command: Command, argv: list[str]) -> bytes:
        """The output of a command that is not cut: level 1 only."""
        if any(flag.endswith("=native") for flag in command.flags):
            raise NotUnderstoodError("the option -march=native")
        given = [re.sub("^(-I|-isystem)", "", flag) for flag in command.flags if flag.startswith(("-I", "-isystem"))]
        search = [self.path_map.shorten(folder, invocation.cwd) for folder in (*given, *_SYSTEM_SEARCH)]
        key = self.key("whole", invocation.cwd, argv)

        def compile() -> CachedOutput:
            began = time.time_ns()
            depfile = command.depfile or f"{invocation.scratch}d"
            said = invocation.run("whole", argv if command.depfile else [*argv, "-MD", "-MF", depfile])
            invocation.compiled = True
            invocation.said.append(said)
            made = self._take(os.path.join(invocation.cwd, command.output), said)
            reads = self.reads(invocation, os.path.join(invocation.cwd, depfile))
            state = self._state(invocation, reads, search)
            self.storage.put(result := self.key("output", made.sha256, files.sha256(said)), made)
            self._record(key, reads, state, began, result, b"")
            return made

        return self._unless_known(invocation, key, search, compile).data

    def deliver(self, invocation: Invocation, command: Command, data: bytes) -> None:
        self.host(os.path.join(invocation.cwd, command.output)).write_bytes(data)
        if command.depfile:
            reads = (
                path if path[0] == "/" else f"{self.path_map.folder}/{path}"
                for path in invocation.reads
                if not self.path_map.is_fixed(path)
            )
            self.host(os.path.join(invocation.cwd, command.depfile)).write_bytes(
                inputs.depfile(command.target or command.output, reads)
            )


def _fill(argv: Sequence[str], values: dict[int, str]) -> list[str]:
    filled = list(argv)
    for index, value in values.items():
        filled = [word.replace(driver.product(index), value) for word in filled]
    return filled
