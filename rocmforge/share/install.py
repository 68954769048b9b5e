"""Puts a bundle's build in the store, if it can run on this machine."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from rocmforge import download, files
from rocmforge.builder import check_outputs
from rocmforge.errors import InputError, WorkError
from rocmforge.home import Home
from rocmforge.manifest import Manifest, Output
from rocmforge.runtime import compat, tuning
from rocmforge.share import bundle
from rocmforge.store.builds import Build, Local, Store
from rocmforge.store.names import Reference
from rocmforge.toolchain import gpus, manage, sandbox
from rocmforge.toolchain.base import Toolchain
from rocmforge.wording import abbrev


@contextmanager
def located(home: Home, what: str) -> Iterator[tuple[Path, bytes | None]]:
    """A file or a URL as a file, and the signature that lies beside it."""
    if not re.match(r"https?://", what):
        path, beside = Path(what), Path(f"{what}.sig")
        if not path.is_file():
            raise InputError(f"there is no file at {path}", "check the path")
        yield path, files.read_limited(beside, 1 << 20) if beside.exists() else None
        return
    url, _, pin = what.partition("#sha256=")
    try:
        with download.fetched(home, f"{url}.sig", None, limit=1 << 20) as (path, _):
            signature = path.read_bytes()
    except download.NotFoundError:
        signature = None
    with (
        home.report.step("download the bundle") as step,
        download.fetched(home, url, pin or None, step=step) as (path, _),
    ):
        yield path, signature


def _check_machine(home: Home, made: Manifest, index: bundle.Index, rooted: bool) -> None:
    if index.glibc and not re.fullmatch(r"\d{1,9}(\.\d{1,9})*", index.glibc):
        raise InputError(f"the bundle asks for glibc {index.glibc!r}", "ask for another copy")
    if problems := compat.problems(made.plan, index.glibc, rooted, os.environ):
        fix = "build it for this machine: rocmforge new NAME --from-manifest FILE"
        raise WorkError("\n".join(["this build cannot run here:", *problems.values()]), fix)
    if made.plan.gfx and not gpus.detect():
        home.report.warn(f"no AMD GPU was found to check {', '.join(made.plan.gfx)} against")


def add_unpacked(
    home: Home,
    folder: Path,
    toolchain: Toolchain | None,
    env: dict[str, str],
    extras: Sequence[Output] = (),
    *,
    trusted: bool = False,
) -> Build:
    """Put an unpacked bundle in the store, to run on a toolchain or on its own `extras`.

    `build` hands out a `trusted` one without compiling it again.
    """
    store, id = Store(home), Build(folder).id
    files.remove_tree(folder / "sources")
    if toolchain:
        check_outputs.link_runtime(sandbox.Sandbox(toolchain, folder.parent, writable=False), folder)
    kept = tuple(extra for extra in extras if not extra.path.startswith("sources/"))
    Local(msgspec.to_builtins(toolchain), env, installed=not trusted, extras=kept).write(folder)
    with store.build_lock(id):
        return store.add(folder, id)


def install(home: Home, path: Path, confirm: Callable[[Manifest, dict[str, str]], None]) -> Build:
    """Check a bundle, and put its build in the store. It gets its recipe's name if that name is free."""
    store = Store(home)
    with bundle.opened(home, path) as (folder, made, index):
        toolchain = None if index.runtime else manage.to_run(home, made.plan)
        _check_machine(home, made, index, (folder / "root").exists() or bool(toolchain and toolchain.self_contained))
        env = tuning.shareable(index.env)
        confirm(made, env)
        with home.lease(made.id):
            build = add_unpacked(home, folder, toolchain, env, index.extras)
            if build.manifest.outputs != made.outputs:
                raise WorkError(
                    f"the store has build {abbrev(made.id)} with other bytes, and keeps it", "see `rocmforge diff`"
                )
            if not store.reference(made.recipe):
                store.set_reference(made.recipe, Reference(made.id, env))
    return build
