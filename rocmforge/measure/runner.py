"""Runs a build's binary to its end, and turns a crash or a hang into an error."""

import io
import os
import signal
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from rocmforge import process
from rocmforge.errors import WorkError
from rocmforge.home import Home
from rocmforge.runtime import launch
from rocmforge.store.builds import Build, Store
from rocmforge.toolchain import failures
from rocmforge.wording import abbrev

_SIGNALS = {int(number): number.name for number in signal.Signals}


class BinaryError(WorkError):
    """A built binary crashed, hung or gave up."""


def alone(home: Home) -> AbstractContextManager[int]:
    """One measurement at a time has the GPU."""
    return home.lock("gpu", "measuring")


def failure(what: str, status: int, output: bytes) -> BinaryError:
    """The error for a binary that ended badly, with the cause that its output shows."""
    killer = _SIGNALS.get(-status) or _SIGNALS.get(status - 128)  # bubblewrap gives a signal as a shell does
    ending = f"crashed with {killer}" if killer else f"exited with {status}"
    finding = next(iter(failures.read(io.BytesIO(output))), None)
    said = finding.text if finding else process.text(output).strip().rpartition("\n")[2][:300]
    advice = finding.advice if finding else failures.advice(ending.encode())
    return BinaryError(f"{what} {ending}: {said}" if said else f"{what} {ending}", advice)


def run(
    home: Home, build: Build, argv: Sequence[str], timeout: int, *, check: bool = True, model: str | None = None
) -> process.Result:
    """Run one of a build's binaries, with a model if one is given."""
    what = f"{argv[0]} of {abbrev(build.manifest.id)}"
    with home.lease(build.path.name), ExitStack() as stack:
        if model and "," in model:  # llama-bench would take it for a list, so it gets a link to each of its files
            work = stack.enter_context(Store(home).scratch())
            for part in Path(model).parent.glob("*.gguf"):
                (work / part.name.replace(",", "_")).symlink_to(part)
            model = str(work / Path(model).name.replace(",", "_"))
        argv = [*argv, "-m", model] if model else argv
        env = launch.environment(home, build, os.environ)
        result = process.run(launch.command(build, argv, env), env=env, timeout=timeout, check=False)
    if result.returncode == process.TIMED_OUT:
        raise BinaryError(
            f"{what} did not end in {timeout} s, and was stopped", "if it is only slow, raise the timeout"
        )
    if check and result.returncode:
        raise failure(what, result.returncode, result.stderr or result.stdout)
    return result


def said(result: process.Result) -> str:
    """All that a binary printed."""
    return process.text(result.stdout + b"\n" + result.stderr)
