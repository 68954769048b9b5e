"""One round of llama-benchy, against a llama-server that lives only as long as the round."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmforge import process
from rocmforge.errors import WorkError, extra_fix
from rocmforge.home import Home
from rocmforge.measure import runner, tables
from rocmforge.measure.results import Row
from rocmforge.recipe.check_settings import Checks
from rocmforge.runtime import launch
from rocmforge.store.builds import Build, Store
from rocmforge.wording import abbrev

LOOPBACK = "127.0.0.1"
TOKENIZER = "openai-community/gpt2"  # llama-benchy's own fallback; it only sizes the prompts


def _program() -> str:
    if found := shutil.which("llama-benchy", path=f"{Path(sys.executable).parent}:{os.environ.get('PATH', '')}"):
        return found
    raise WorkError("llama-benchy is not installed", extra_fix("benchy"))


def _is_ready(url: str) -> bool:
    import httpx2

    with suppress(httpx2.HTTPError):
        return httpx2.get(f"{url}/health", timeout=2, trust_env=False).status_code == 200
    return False


@contextmanager
def serving(home: Home, build: Build, options: Sequence[str], timeout: int, log: Path) -> Iterator[str]:
    """The URL of a server that is ready. If the block fails because the server died, that is the error."""
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    url, what = f"http://{LOOPBACK}:{port}", f"llama-server of {abbrev(build.manifest.id)}"
    env = launch.environment(home, build, os.environ)
    for name in ("LLAMA_API_KEY", "LLAMA_ARG_API_PREFIX", "LLAMA_ARG_SSL_KEY_FILE", "LLAMA_ARG_SSL_CERT_FILE"):
        env.pop(name, None)
    argv = launch.command(build, ["llama-server", *options, "--host", LOOPBACK, "--port", str(port)], env)
    with (
        home.lease(build.path.name),
        log.open("wb") as sink,
        process.started(argv, env=env, stdout=sink, stderr=subprocess.STDOUT) as server,
    ):
        try:
            deadline = time.monotonic() + timeout
            while not _is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise runner.BinaryError(f"{what} was not ready in {timeout} s, and was stopped")
                time.sleep(0.1)
            yield url
        except WorkError as error:
            with suppress(subprocess.TimeoutExpired):
                raise runner.failure(what, server.wait(0.5), log.read_bytes()) from error
            raise


def run(
    home: Home, build: Build, checks: Checks, flags: Sequence[str], tokenizer: str | None, book_url: str | None
) -> list[Row]:
    """Measure a build's server once with llama-benchy."""
    program = _program()
    # Half as much again, as another tokenizer than the model's miscounts the prompt.
    context = (max(checks.depth) + max(checks.pp)) * 3 // 2 + max(checks.tg) + 256
    options = ["-m", str(checks.model), "-c", str(context), "-np", "1", *flags]
    with Store(home).scratch() as work, serving(home, build, options, checks.timeout, work / "log") as url:
        argv = [program, "--base-url", f"{url}/v1", "--model", "model", f"--tokenizer={tokenizer or TOKENIZER}"]
        for flag, counts in (("--pp", checks.pp), ("--tg", checks.tg), ("--depth", checks.depth)):
            argv += [flag, *map(str, counts)]
        argv += ["--runs", "1", "--exact-tg", "--no-cache", "--skip-coherence", "--no-results-on-fail"]
        argv += [
            "--format",
            "json",
            f"--save-result={work}/out.json",
            *([f"--book-url={book_url}"] if book_url else []),
        ]
        direct = {name: f"{os.environ.get(name, '')},{LOOPBACK}" for name in ("no_proxy", "NO_PROXY")}
        ran = process.run(argv, env=os.environ | direct, timeout=checks.timeout, check=False)
        if ran.returncode or not (work / "out.json").exists():
            said = process.text(ran.stdout + ran.stderr).strip().splitlines()[-4:]
            raise WorkError("\n".join(["llama-benchy failed", *(line[:300] for line in said)]))
        return tables.parse((work / "out.json").read_bytes(), "", "llama-benchy").rows
