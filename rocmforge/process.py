"""The one place that starts processes."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NoReturn

from rocmforge.errors import WorkError

Argv = Sequence[str | Path]
Env = Mapping[str, str]
Result = subprocess.CompletedProcess[bytes]

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
TIMED_OUT = 124
GRACE_SECONDS = 3  # between asking a process to end and killing it
_KEEPER = f"trap '' TERM; read _; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0"


def text(data: bytes) -> str:
    """A process's output as text."""
    return data.decode(errors="replace")


def _unstartable(argv: Argv, error: OSError) -> WorkError:
    return WorkError(f"cannot start {argv[0]}: {error.strerror}", "check the name, or install it")


@contextmanager
def started(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Env | None = None,
    stdin: int | IO[bytes] = subprocess.DEVNULL,
    stdout: int | IO[bytes] = subprocess.PIPE,
    stderr: int = subprocess.PIPE,
    keep_open: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """A child that ends, with all that it started, when the block or this process does.

    The child joins the process group of a shell that waits on a pipe from us. The kernel closes that
    pipe however we die, and the shell then ends the group. Until then it holds `keep_open` too.
    """
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _KEEPER],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={},
        process_group=0,
        pass_fds=keep_open,
    ) as keeper:
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=keeper.pid,
            )
        except OSError as error:
            keeper.kill()
            raise _unstartable(argv, error) from error
        with child:
            try:
                yield child
            finally:
                if child.poll() is None:
                    os.killpg(keeper.pid, signal.SIGTERM)
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(GRACE_SECONDS)
                os.killpg(keeper.pid, signal.SIGKILL)


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Env | None = None,
    input: bytes = b"",
    timeout: float | None = None,
    check: bool = True,
) -> Result:
    """Run to the end and capture the output. A time-out gives the status TIMED_OUT."""
    try:
        with started(argv, cwd=cwd, env=env, stdin=subprocess.PIPE) as child:
            out, err = child.communicate(input, timeout)
        result = Result(argv, child.returncode, out, err)
    except subprocess.TimeoutExpired:
        result = Result(argv, TIMED_OUT, b"", f"no answer in {timeout:g} s".encode())
    if check and result.returncode:
        raise WorkError(f"{Path(argv[0]).name} failed: {complaint(result)}")
    return result


def run_interactive(argv: Argv, stdin: IO[bytes]) -> Result:
    """Run a short command in our own process group, so that it can ask for a passphrase on the terminal."""
    try:
        return subprocess.run(argv, stdin=stdin, capture_output=True, check=False)
    except OSError as error:
        raise _unstartable(argv, error) from error


def complaint(result: Result) -> str:
    """What a failed process had to say."""
    lines = text(result.stderr or result.stdout).strip().splitlines()
    return "\n".join(lines[-12:]) or f"exit status {result.returncode}"


def stream(argv: Argv, log: IO[bytes], *, cwd: Path | None = None, env: Env | None = None) -> Iterator[str]:
    """Yield a command's output by line, and copy it to a log. Raises CalledProcessError on failure."""
    reader, writer = os.pipe()
    # If the pipe closed with us, Ninja would die of it before it had ended its jobs, which are in groups of their own.
    with (
        open(reader, "rb") as lines,
        open(writer, "wb") as sink,
        started(argv, cwd=cwd, env=env, stdout=sink, stderr=subprocess.STDOUT, keep_open=[reader]) as child,
    ):
        sink.close()
        for line in lines:
            log.write(line)
            log.flush()
            yield text(line)
        if child.wait():
            raise subprocess.CalledProcessError(child.returncode, argv)


def exec(argv: Argv, env: Env) -> NoReturn:
    """Replace this process with another program."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], [os.fspath(word) for word in argv], env)
    except OSError as error:
        raise _unstartable(argv, error) from error


def run_forwarding_signals(argv: Argv, env: Env) -> int:
    """Run bubblewrap in the foreground and pass our signals to its child. Returns the exit status.

    Bubblewrap forwards nothing, and takes its child with it when a signal kills it. So it starts with
    the signals blocked, and the command inside must unblock them.
    """
    watched = {*FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    try:
        with subprocess.Popen([argv[0], "--info-fd", str(writer), *argv[1:]], env=env, close_fds=False) as outer:
            os.close(writer)
            with os.fdopen(reader, "rb") as info:
                pids = [line.split()[1].rstrip(b",") for line in info if b'"child-pid"' in line]
            while outer.poll() is None:
                sent = signal.sigwaitinfo(watched)
                # The terminal's signals have no sender, and reach the child without us.
                if sent.si_signo != signal.SIGCHLD and sent.si_pid and pids and outer.poll() is None:
                    os.kill(int(pids[0]), sent.si_signo)
        return outer.returncode
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
