"""Answers the launchers of one build, and hands out the home's job slots."""

import os
import shlex
import shutil
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, cycle
from pathlib import Path

from rocmforge import files
from rocmforge.cache import client, command, proof
from rocmforge.cache.command import NotUnderstoodError
from rocmforge.cache.engine import Claim, Engine
from rocmforge.cache.entries import Entries
from rocmforge.cache.inputs import Site
from rocmforge.cache.preamble import Choice
from rocmforge.cache.shared import Both, Shared
from rocmforge.cache.workshop import FOLDER, CompileError, Task
from rocmforge.home import Home

_LANGUAGES = ("C", "CXX", "HIP")


class Launcher:
    """Until it is enabled, every command runs plainly."""

    def __init__(self, home: Home, site: Site, jobs: int, shared: Shared | None, claim: Claim | None) -> None:
        self.home = home
        self.site = site
        self.jobs = jobs
        self.enabled = False
        self.entries = Entries(home)
        self.shared = shared
        self.engine = Engine(
            site, Both(self.entries, shared) if shared else self.entries, claim if shared and shared.writes else None
        )
        self.folder = site.work / FOLDER
        self.argv = [
            "/usr/bin/python3" if site.root else os.path.realpath(sys.executable),
            "-IS",
            f"{site.folder}/{FOLDER}/client.py",
        ]
        self._outcomes: list[str] = []
        self._reasons: list[str] = []
        self._times: list[tuple[str, float]] = []
        self._turns = threading.Semaphore(jobs)
        self._numbers = count()
        self._planning = threading.Lock()

    def cmake_options(self, glslc: str | None) -> list[str]:
        options = [f"-D{name}={value}" for name, value in self.env.items()]
        if glslc:  # it runs from custom commands, which no compiler launcher sees
            (self.folder / "glslc").write_text(f'#!/bin/sh\nexec {shlex.join([*self.argv, glslc])} "$@"\n')
            (self.folder / "glslc").chmod(0o755)
            options.append(f"-DVulkan_GLSLC_EXECUTABLE={self.site.folder}/{FOLDER}/glslc")
        return options

    @property
    def env(self) -> dict[str, str]:
        """Projects within the project take their launcher from the environment."""
        return {f"CMAKE_{language}_COMPILER_LAUNCHER": ";".join(self.argv) for language in _LANGUAGES}

    def figures(self) -> dict[str, object]:
        """How many commands ended each way, and the seconds that compilers spent in each phase."""
        counts = Counter(self._outcomes)
        phases = sorted({phase for phase, _ in self._times})
        seconds = {phase: round(sum(spent for name, spent in self._times if name == phase), 1) for phase in phases}
        outcomes = {name: counts[name] for name in ("unchanged", "same_code", "compiled", "plain")}
        return {**outcomes, "seconds": seconds, **({"shared": dict(self.shared.counts)} if self.shared else {})}

    def summary(self) -> str:
        line = "cache: {unchanged} unchanged, {same_code} with the same code, {compiled} compiled".format(
            **self.figures()
        )
        reasons = "; ".join(f"{times} for {reason}" for reason, times in Counter(self._reasons).most_common(3))
        return f"{line}, {len(self._reasons)} run plainly ({reasons})" if reasons else line

    @contextmanager
    def _slot(self) -> Iterator[None]:
        """One of the kernel locks that all builds in this home share."""

        def numbers() -> Iterator[int]:
            for number in cycle(range(self.jobs)):
                yield number
                if number == self.jobs - 1:
                    time.sleep(0.02)

        with self._turns, files.first_free(self.home.lock_file("job"), numbers()):
            yield

    def _cached(self, task: Task, argv: list[str]) -> None:
        engine = self.engine
        parsed = command.parse(argv)
        if not parsed.splits:
            return engine.deliver(task, parsed, engine.whole(task, parsed, argv))
        if task.cwd == self.site.folder:
            parsed = parsed.relative_to(self.site.folder)
        if not proof.holds(self.home, engine, task, parsed):
            raise NotUnderstoodError("a compiler on which the cache failed its proof")

        def choice() -> Choice | None:
            with self._planning:
                return engine.preambles.choice(parsed) if parsed.relative else None

        engine.deliver(task, parsed, engine.split(task, parsed, choice))

    def _answer(self, link: socket.socket) -> None:
        def start(phase: str, argv: Sequence[str]) -> tuple[int, bytes]:
            with self._slot():
                began = time.monotonic()
                client.send(link, b"run", *map(os.fsencode, argv))
                status, _, said = client.receive(link).partition(b"\0")
                self._times.append((phase, time.monotonic() - began))
            return int(status), said

        with link, suppress(ConnectionError):
            cwd, *argv = os.fsdecode(client.receive(link)).split("\0")
            if self.enabled and "/CMakeScratch/" not in cwd:  # not the probes of a project within the project
                name = f"{next(self._numbers)}-"
                task = Task(cwd, start, f"{self.site.folder}/{FOLDER}/tmp/{name}")
                try:
                    self._cached(task, argv)
                    self._outcomes.append("compiled" if task.compiled else "same_code" if task.parsed else "unchanged")
                    return client.send(link, b"done", b"".join(task.said))
                except (NotUnderstoodError, CompileError, OSError, UnicodeError) as error:
                    self._outcomes.append("plain")
                    self._reasons.append(str(error) or "a job that failed")
                finally:
                    for path in (self.folder / "tmp").glob(f"{name}*"):
                        path.unlink(missing_ok=True)
            with self._slot():
                client.send(link, b"exec")
                link.recv(1)

    def _accept(self, server: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._answer, args=(server.accept()[0],), daemon=True).start()


@contextmanager
def serving(
    home: Home, site: Site, jobs: int, shared: Shared | None = None, claim: Claim | None = None
) -> Iterator[Launcher]:
    launcher = Launcher(home, site, jobs, shared, claim)
    files.remove_tree(launcher.folder)
    (launcher.folder / "tmp").mkdir(parents=True, mode=0o700)
    launcher.folder.chmod(0o700)
    shutil.copyfile(Path(client.__file__), launcher.folder / "client.py")
    with ExitStack() as stack:
        server = stack.enter_context(socket.socket(socket.AF_UNIX))
        folder = os.open(launcher.folder, os.O_PATH)
        stack.callback(os.close, folder)
        server.bind(f"/proc/self/fd/{folder}/socket")
        server.listen(1024)
        stack.callback(server.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=launcher._accept, args=(server,), daemon=True).start()
        try:
            yield launcher
        finally:
            if launcher.entries.written:
                launcher.entries.trim(launcher.entries.limit)
