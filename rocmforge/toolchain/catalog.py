"""The toolchains on this machine, and the choice among them."""

import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmforge import process
from rocmforge.errors import InputError, suggest
from rocmforge.home import Home
from rocmforge.plan import Identity
from rocmforge.recipe import gfx as gfx_names, lookup, values
from rocmforge.recipe.model import Recipe
from rocmforge.toolchain import amd, container, debian, family, gpus, kinds, layouts, pinned
from rocmforge.toolchain.base import Toolchain


def system() -> Toolchain:
    """The host's compiler. Clang comes first, as the cache can do more for it."""
    for cc, cxx in (("clang", "clang++"), ("gcc", "g++")):
        if found := shutil.which(cxx, path="/usr/bin:/bin"):
            return Toolchain("system", "installed", str(Path(found).with_name(cc)), found)
    return Toolchain("system", "installed", "/usr/bin/gcc", "/usr/bin/g++")


def in_home(folder: Path) -> Toolchain | None:
    """A toolchain in the home: a Debian root, an unpacked archive, or a link that the user added."""
    if (folder / container.MARKER).is_file():
        return container.inspect(folder)
    if (folder / kinds.PACKAGE_LIST).exists():
        return layouts.inspect(folder.name, Path("/usr"), "debian", folder)
    return layouts.inspect(folder.name, folder.resolve(), "installed" if folder.is_symlink() else "archive")


def _folders(home: Home) -> Iterator[Path]:
    if path := os.environ.get("ROCM_PATH"):
        yield Path(path)
    for pattern in family.load(home, "rocm").search:
        yield from map(Path, sorted(glob.glob(pattern)))
    if tool := shutil.which("rocm-sdk"):
        stamp = (tool, os.stat(tool).st_mtime_ns)
        ask = [tool, "path", "--root"]
        answer = home.caches.get("rocm-sdk", stamp, str) or process.text(process.run(ask, check=False).stdout).strip()
        if answer:
            yield Path(home.caches.put("rocm-sdk", stamp, answer))


def found(home: Home) -> list[Toolchain]:
    """Every ROCm here, once. Of the home's own, the newest comes first."""
    folders = sorted(home.toolchains.glob("[!.]*"), key=lambda path: -path.lstat().st_mtime_ns)
    toolchains = [in_home(folder) for folder in folders]
    for folder in dict.fromkeys(folder.resolve() for folder in _folders(home)):
        toolchains.append(layouts.inspect("distribution" if folder == Path("/usr") else folder.name, folder))
    unique: dict[object, Toolchain] = {}
    for toolchain in filter(None, toolchains):
        unique.setdefault((toolchain.root, toolchain.rocm), toolchain)
    return list(unique.values())


def offered(home: Home) -> list[Toolchain]:
    """Those that may be chosen unasked: not a root or an image that only a manifest named."""
    return [
        toolchain for toolchain in found(home) if not toolchain.image and not toolchain.name.startswith(debian.SHARED)
    ]


def to_run(home: Home, maker: Identity) -> Toolchain | None:
    """A toolchain here that has the libraries for binaries that `maker` built."""
    return next((toolchain for toolchain in found(home) if toolchain.can_run(maker)), None)


def _debian(home: Home, name: str, spec: family.Debian, *, fresh: bool = False) -> Toolchain:
    for toolchain in () if fresh else found(home):
        if toolchain.self_contained and toolchain.name.rpartition("-")[0] == name:
            return toolchain
    return debian.Packages(name, spec).forecast(home)


def _rocm(home: Home, spec: family.Family, wanted: SpecifierSet, gfx: tuple[str, ...], where: str | None) -> Toolchain:
    here = offered(home)
    matches = [toolchain for toolchain in here if wanted.contains(toolchain.version or "0", prereleases=True)]
    preferred = os.path.realpath(os.environ.get("ROCM_PATH") or os.devnull)
    order = ("container", "debian", "archive", "installed")
    ranks = [
        (
            set(gfx) <= match.kernels(),
            match.location == preferred,
            order.index(match.kind),
            Version(match.version or "0"),
        )
        for match in matches
    ]
    best = matches[ranks.index(max(ranks))] if matches else None
    if best and max(ranks)[0]:
        return best
    try:
        archive = spec.archives and amd.choose(home, spec.archives, wanted, gfx)
    except InputError:
        if not best:
            raise
        archive = None
    if archive and not (home.toolchains / archive.name).exists():
        return archive.forecast(home)
    if best:
        return best
    have = ", ".join(toolchain.label for toolchain in here) or "none"
    fix = f"install it and pass its folder to --rocm, or pick another; installed: {have}"
    raise InputError(f"no ROCm {_describe(wanted)} is installed, and AMD has no archive of one", fix, where)


def _describe(wanted: SpecifierSet) -> str:
    return str(wanted).removeprefix("==").removesuffix(".*")


def named(
    home: Home, name: str, wanted: SpecifierSet, gfx: tuple[str, ...], where: str | None = None, *, fresh: bool = False
) -> Toolchain:
    """A family's best toolchain, or the one toolchain of this name."""
    families = lookup.available(home, "toolchains")
    if name not in families:
        here = {toolchain.name: toolchain for toolchain in found(home)}
        if name not in here:
            raise InputError(f"no toolchain is called {name}", suggest(name, [*families, *here]), where)
        return here[name]
    spec = family.load(home, name)
    if spec.debian:
        return _debian(home, name, spec.debian, fresh=fresh)
    if spec.kind == pinned.PORTABLE:
        return pinned.portable(home)
    return system() if spec.kind == "system" else _rocm(home, spec, wanted, gfx, where)


def choose(home: Home, recipe: Recipe, gfx: tuple[str, ...], rocm: str | None, name: str | None) -> Toolchain:
    """The toolchain for a recipe, given --rocm and --toolchain. Nothing is installed."""
    if rocm and name:
        raise InputError("--rocm and --toolchain both pick the toolchain", "give one of them")
    hip = "hip" in recipe.backends
    allowed = SpecifierSet(recipe.rocm or "")
    if rocm and values.is_folder(rocm):
        toolchain = layouts.at_path(Path(rocm).resolve().name, Path(rocm), "--rocm")
    elif rocm:
        toolchain = named(home, "rocm", SpecifierSet(values.version_range(rocm, "--rocm")), gfx, "--rocm")
    else:
        where = "--toolchain" if name else recipe.locations.get("toolchain") or recipe.locations.get("rocm")
        toolchain = named(
            home, name or recipe.toolchain or ("rocm" if hip else home.settings.cpu_toolchain), allowed, gfx, where
        )
    if hip and not toolchain.version:
        raise InputError(
            f"{toolchain.label} has no ROCm, which the hip backend needs", "pass --rocm or --toolchain debian"
        )
    if hip and not allowed.contains(toolchain.version or "0", prereleases=True):
        fix = f"pick another, or try it anyway with --set rocm={toolchain.version}"
        raise InputError(
            f"{recipe.name} needs ROCm {_describe(allowed)}, not {toolchain.label}", fix, recipe.locations.get("rocm")
        )
    return pinned.equip(home, toolchain, recipe.backends, recipe.sysroot)


def by_name_or_version(home: Home, what: str, gfx: str | None, *, fresh: bool = False) -> Toolchain:
    """The toolchain that a `toolchain` command names."""
    by_version = what[:1].isdigit()
    targets = gfx_names.parse(gfx, "--gfx") if gfx else gpus.cards(gpus.detect())
    wanted = SpecifierSet(values.version_range(what, None) if by_version else "")
    toolchain = named(home, "rocm" if by_version else what, wanted, targets, fresh=fresh)
    if isinstance(toolchain.download, amd.Archive) and not targets:
        raise InputError(f"ROCm {what} is not installed, and no AMD GPU was found to pick its archive by", "pass --gfx")
    return toolchain


def present(home: Home, what: str) -> Toolchain:
    """The installed toolchain of this name or version."""
    toolchain = by_name_or_version(home, what, None)
    if not toolchain.present:
        raise InputError(f"{what} is not installed", f"rocmforge toolchain install {what}")
    return toolchain
