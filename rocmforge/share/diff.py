"""What differs between two builds, and between a build and its own manifest."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from rocmforge import files, manifest
from rocmforge.home import Home
from rocmforge.manifest import Manifest, Output
from rocmforge.plan import Identity, Plan
from rocmforge.store.builds import Build


class Difference(msgspec.Struct, frozen=True):
    """`a` and `b` are what each side has for `name`, or None."""

    kind: str
    name: str
    a: str | None
    b: str | None


def _between(kind: str, a: Mapping[str, object], b: Mapping[str, object]) -> Iterator[Difference]:
    for name in {**a, **b}:
        if a.get(name) != b.get(name):
            yield Difference(kind, name, *(None if name not in side else str(side[name]) for side in (a, b)))


def toolchains(a: Identity, b: Identity) -> list[Difference]:
    """The parts and packages in which two toolchains differ."""

    def parts(who: Identity) -> dict[str, object]:
        return {"ROCm": who.version, "compiler": who.compiler, **who.parts}

    if a.digest == b.digest:
        return []
    versions = (
        {package.name: package.version for package in who.packages if a.packages and b.packages} for who in (a, b)
    )
    found = [*_between("toolchain", parts(a), parts(b)), *_between("package", *versions)]
    return found or [Difference("toolchain", "digest", a.digest, b.digest)]


def inputs(a: Plan, b: Plan) -> list[Difference]:
    """What differs between two Plans."""

    def summary(plan: Plan) -> dict[str, object]:
        return {
            "commit": plan.source.commit, "build number": plan.source.number, "tree": plan.tree,
            "backends": ",".join(plan.backends), "targets": ",".join(plan.gfx), "binaries": ",".join(plan.binaries),
            "web page": plan.ui.digest or plan.ui.kind, "CMake": plan.cmake_version,
        }  # fmt: skip

    found = list(_between("input", summary(a), summary(b)))
    digests = [[patch.digest for patch in plan.patches] for plan in (a, b)]
    own = (
        {patch.name: patch.digest for patch in plan.patches if patch.digest not in other}
        for plan, other in zip((a, b), digests[::-1], strict=True)
    )
    found += _between("patch", *own)
    if [digest for digest in digests[0] if digest in digests[1]] != [
        digest for digest in digests[1] if digest in digests[0]
    ]:
        found.append(Difference("patch", "order", *(" ".join(patch.name for patch in plan.patches) for plan in (a, b))))
    return [*found, *toolchains(a.toolchain, b.toolchain), *_between("option", a.cmake, b.cmake)]


def _files(outputs: Sequence[Output]) -> dict[str, str]:
    return {output.path: f"{output.sha256} {output.mode or 'link'}" for output in outputs}


def outputs(a: Manifest, b: Manifest) -> list[Difference]:
    """Files; then, of those that both have, the ELF sections; then the GPU code objects."""
    found = list(_between("file", _files(a.outputs), _files(b.outputs)))
    shared = {difference.name for difference in found if difference.a and difference.b}
    sections = (
        {
            f"{output.path} {name}": value
            for output in made.outputs
            if output.path in shared
            for name, value in output.sections.items()
        }
        for made in (a, b)
    )
    code = (
        {f"{item.source} {item.gfx}": item.sha256 for output in made.outputs for item in output.code_objects}
        for made in (a, b)
    )
    return [*found, *_between("section", *sections), *_between("gpu code", *code)]


def builds(a: Manifest, b: Manifest) -> list[Difference]:
    """What differs between two builds: their inputs, then their outputs."""
    return inputs(a.plan, b.plan) + outputs(a, b)


def gpu_files(old: Manifest, new: Manifest) -> list[str]:
    """The source files whose GPU code differs, on the targets that both builds have if there are any."""
    before, after = ({code for output in made.outputs for code in output.code_objects} for made in (old, new))
    common = set(old.plan.gfx) & set(new.plan.gfx)
    return sorted({code.source for code in before ^ after if not common or code.gfx in common})


def on_disk(folder: Path, expected: Sequence[Output], paths: Sequence[Path]) -> list[Difference]:
    """Hash these files again, and compare them with what they should be."""
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda path: manifest.describe(folder, path), paths))
    return [
        msgspec.structs.replace(found, kind="changed" if found.a and found.b else "missing" if found.a else "added")
        for found in _between("file", _files(expected), _files(actual))
    ]


def _toolchain_now(home: Home, build: Build) -> list[Difference]:
    from rocmforge.toolchain import identity, kinds, needs

    plan = build.manifest.plan
    toolchain = kinds.from_record(build.local.toolchain)
    if toolchain is None:
        return []
    if not toolchain.on_host(toolchain.cxx).exists():
        return [Difference("toolchain", toolchain.label, "installed", None)]
    return toolchains(plan.toolchain, identity.identify(home, toolchain, needs.of_options(plan.cmake)))


def _is_toolchain_link(build: Build, path: Path) -> bool:
    from rocmforge.toolchain import kinds

    toolchain = kinds.from_record(build.local.toolchain)
    if not (toolchain and path.is_symlink()):
        return False
    target = Path(os.path.normpath(os.readlink(path)))
    return any(map(target.is_relative_to, filter(None, (toolchain.rocm, *toolchain.library_folders()))))


def verify(home: Home, build: Build, extras: Sequence[Output] | None = None) -> list[Difference]:
    """A build's changed, missing and added files, and a toolchain that has changed or gone.

    `extras` are the files that came with it in a bundle, if the store does not know them.
    """
    folder = build.folder()
    expected = [*build.manifest.outputs, *(build.local.extras if extras is None else extras)]
    tops = {"bin", "runtime", "root", ".kpack", *(output.path.partition("/")[0] for output in expected)}
    paths = [
        path
        for top in map(folder.joinpath, sorted(tops))
        for path in (files.walk(top) if top.is_dir() and not top.is_symlink() else [top])
        if os.path.lexists(path) and path != build.manifest_path
    ]
    own = [path for path in paths if path.is_relative_to(folder / "bin") or not _is_toolchain_link(build, path)]
    return on_disk(folder, expected, own) + _toolchain_now(home, build)


def shortened(value: str | None) -> str:
    """One side of a difference, with its hashes abbreviated."""
    return "none" if value is None else re.sub(r"\b([0-9a-f]{12})[0-9a-f]{4,}", r"\1", value)
