"""Verifies, compares, reproduces, packs, signs and installs what the user names: a build, a manifest or a bundle."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rocmforge import files, jsonfile, manifest
from rocmforge.builder import local
from rocmforge.builder.resolve import BuildOptions
from rocmforge.home import Home
from rocmforge.manifest import Manifest, Output
from rocmforge.progress import Confirm
from rocmforge.recipe import withdrawn
from rocmforge.runtime import tuning
from rocmforge.share import (
    bundle,
    diff as differences,
    install as installing,
    pack as packing,
    reproduce as reproducing,
    signing,
)
from rocmforge.share.diff import Difference
from rocmforge.store.builds import Build, Store
from rocmforge.store.names import Request
from rocmforge.workflows import inventory


@dataclass(frozen=True)
class Verified:
    """What `verify` found. The `unchecked` files match a bundle's own list, and no manifest covers them."""

    differences: list[Difference]
    unchecked: list[str]


def _is_bundle(what: str | Path) -> bool:
    if not os.path.isfile(what):
        return False
    with open(what, "rb") as file:
        return file.read(4) == b"\x28\xb5\x2f\xfd" or str(what).endswith(".zst")


def _signed_file(home: Home, what: str | Path) -> Path:
    return Path(what) if _is_bundle(what) else Store(home).find(str(what)).manifest_path


def _check_signature(
    home: Home, path: Path, signers: Path | None, given: Path | None, beside: bytes | None = None
) -> None:
    given = given or next(filter(Path.exists, [Path(f"{path}.sig")]), None)
    if signer := signing.check(home, path, files.read_limited(given, 1 << 20) if given else beside, signers):
        home.report.note(f"signed by {signer}")


@contextmanager
def _contents(home: Home, what: str | Path) -> Iterator[tuple[Build, Sequence[Output], dict[str, str]]]:
    """A build or an unpacked bundle, with the files that came beside its outputs and its variables."""
    if _is_bundle(what):
        with bundle.opened(home, Path(what)) as (folder, _, index):
            yield inventory.find(home, Build(folder)), index.extras, tuning.shareable(index.env)
        return
    build = inventory.find(home, what)
    if (build.path / bundle.INDEX).exists() and not build.local.installed and not build.local.toolchain:  # by hand
        index = jsonfile.read(build.path / bundle.INDEX, bundle.Index, bundle.FORMAT, "bundle index")
        yield build, index.extras, tuning.shareable(index.env)
    else:
        yield build, build.local.extras, build.local.env


def manifest_of(home: Home, what: str | Path) -> Manifest:
    """The manifest of a build, or of a bundle, which is checked."""
    with _contents(home, what) as (build, _, _):
        return build.manifest


def verify(home: Home, what: str | Path, *, signers: Path | None = None, signature: Path | None = None) -> Verified:
    """Hash a build's or a bundle's files again, and check that a build's toolchain is unchanged."""
    _check_signature(home, _signed_file(home, what), signers, signature)
    with _contents(home, what) as (build, extras, _):
        local.warn_if_suspect(home, build)
        found = [] if _is_bundle(what) else differences.verify(home, build, extras)
    return Verified(found, [extra.path for extra in bundle.runtime_files(extras)])


def diff(home: Home, a: str | Path, b: str | Path) -> list[Difference]:
    """Every difference between two builds, manifests or bundles."""
    return differences.builds(manifest_of(home, a), manifest_of(home, b))


def reproduce(
    home: Home,
    what: str | Path,
    *,
    confirm: Confirm,
    gfx: str | None = None,
    rocm: str | None = None,
    toolchain: str | None = None,
    jobs: int | None = None,
    cache: bool = False,
    signers: Path | None = None,
    signature: Path | None = None,
) -> reproducing.Reproduced:
    """Rebuild from a manifest or a bundle, and compare every output. Nothing is fetched or run before `confirm`."""
    from rocmforge.share import offline

    _check_signature(home, _signed_file(home, what), signers, signature)
    with _contents(home, what) as (build, extras, env):
        made = build.manifest
        confirm(reproducing.review(home, made))
        if _is_bundle(what):
            offline.adopt(home, build.path)
    machine = Request(rocm=rocm, toolchain=toolchain, gfx=gfx)
    with home.block_gc():
        return reproducing.rebuild(home, made, extras, env, machine, BuildOptions(jobs, cache, shared=False))


def pack(
    home: Home, build: str | Path | Build, path: str | Path, *, runtime: bool = False, sources: bool = False
) -> Path:
    """Write a build as one bundle, the same every time."""
    with home.block_gc(), home.report.step("pack"):
        local.warn_if_suspect(home, found := inventory.find(home, build))
        packing.pack(home, found, Path(path), runtime=runtime, sources=sources)
    return Path(path).resolve()


def install(
    home: Home, what: str | Path, *, confirm: Confirm, signers: Path | None = None, signature: Path | None = None
) -> Build:
    """Put the build of a bundle, given as a file or a URL, in the store without compiling."""

    def review(made: Manifest, env: dict[str, str]) -> None:
        withdrawn.warn(home, made)
        confirm([*reproducing.review(home, made), *(f"run with  {name}={value}" for name, value in env.items())])

    with home.block_gc(), installing.located(home, str(what)) as (path, beside):
        _check_signature(home, path, signers, signature, beside)
        return installing.install(home, path, review)


def sign(home: Home, what: str | Path, key: Path, output: Path | None = None) -> tuple[Path, Path]:
    """Sign a bundle or a build's manifest. Gives the signature's file, and the file that was signed."""
    file = _signed_file(home, what)
    output = output or Path(f"{file.name if file.match(manifest.LOCATION) else file}.sig")  # a build never changes
    signing.sign(file, key, output)
    return output.resolve(), file.resolve()
