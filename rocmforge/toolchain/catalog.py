"""The toolchains on this machine, and the choice among them."""

import glob
import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmforge import process
from rocmforge.errors import InputError, suggest
from rocmforge.home import Home
from rocmforge.recipe import gfx as gfx_names
from rocmforge.recipe import lookup, values
from rocmforge.recipe.model import Recipe
from rocmforge.toolchain import amd, base, container, debian, family, gpus, sysroot
from rocmforge.toolchain.base import Toolchain


@dataclass(frozen=True)
class Choice:
    """A toolchain, and how to get it if it is not present."""

    toolchain: Toolchain
    archive: amd.Archive | None = None
    debian: family.Debian | None = None

    @property
    def rccl(self) -> bool:
        if self.debian:
            return "librccl-dev" in self.debian.packages
        return self.archive.rccl if self.archive else self.toolchain.has_package("rccl")


def equipped(home: Home, toolchain: Toolchain, backends: Collection[str], with_sysroot: bool) -> Toolchain:
    """With the sysroot or the Vulkan SDK that a build takes. The sysroot has no Vulkan."""
    if "vulkan" not in backends:
        return sysroot.paired(home, toolchain) if with_sysroot else toolchain
    sdk = os.environ.get("VULKAN_SDK")
    usable = sdk and not toolchain.root and Path(sdk, "bin/glslc").exists() and not toolchain.which("glslc")
    return msgspec.structs.replace(toolchain, vulkan_sdk=sdk) if usable else toolchain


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
    if (folder / debian.PACKAGE_LIST).exists():
        return base.inspect(folder.name, Path("/usr"), folder)
    found = base.inspect(folder.name, folder.resolve())
    return found if folder.is_symlink() or not found else msgspec.structs.replace(found, kind="archive")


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
        toolchains.append(base.inspect("distribution" if folder == Path("/usr") else folder.name, folder))
    unique: dict[object, Toolchain] = {}
    for toolchain in filter(None, toolchains):
        unique.setdefault((toolchain.root, toolchain.rocm), toolchain)
    return list(unique.values())


def offered(home: Home) -> list[Toolchain]:
    """Those that may be chosen unasked: not a root or an image that only a manifest named."""
    return [
        toolchain for toolchain in found(home) if not toolchain.image and not toolchain.name.startswith(debian.SHARED)
    ]


def _debian(home: Home, name: str, spec: family.Debian, *, fresh: bool = False) -> Choice:
    for toolchain in () if fresh else found(home):
        if toolchain.root and toolchain.name.rpartition("-")[0] == name:
            return Choice(toolchain)
    major = next((package.split("-")[1] for package in spec.packages if package.startswith("libomp-")), "")
    llvm = f"/usr/lib/llvm-{major}"
    forecast = Toolchain(
        name,
        "debian",
        f"{llvm}/bin/clang",
        f"{llvm}/bin/clang++",
        spec.rocm,
        "/usr",
        f"{llvm}/lib/clang/{major}/amdgcn/bitcode",
        root=str(home.toolchains / name),
        present=False,
    )
    return Choice(forecast, debian=spec)


def _rocm(home: Home, spec: family.Family, wanted: SpecifierSet, gfx: tuple[str, ...], where: str | None) -> Choice:
    here = offered(home)
    matches = [toolchain for toolchain in here if wanted.contains(toolchain.version or "0", prereleases=True)]
    preferred = os.path.realpath(os.environ.get("ROCM_PATH") or os.devnull)
    order = ("container", "debian", "archive", "installed")
    ranks = [
        (
            set(gfx) <= match.kernels(),
            match.rocm == preferred and not match.root,
            order.index(match.kind),
            Version(match.version or "0"),
        )
        for match in matches
    ]
    best = matches[ranks.index(max(ranks))] if matches else None
    if best and max(ranks)[0]:
        return Choice(best)
    try:
        archive = spec.archives and amd.choose(home, spec.archives, wanted, gfx)
    except InputError:
        if not best:
            raise
        archive = None
    folder = home.toolchains / (archive.name if archive else "")
    if archive and not folder.exists():
        llvm = folder / "lib/llvm"
        cc, cxx, bitcode = (str(llvm / name) for name in ("bin/clang", "bin/clang++", "amdgcn/bitcode"))
        forecast = Toolchain(archive.name, "archive", cc, cxx, archive.version, str(folder), bitcode, present=False)
        return Choice(forecast, archive)
    if best:
        return Choice(best)
    have = ", ".join(toolchain.label for toolchain in here) or "none"
    fix = f"install it and pass its folder to --rocm, or pick another; installed: {have}"
    raise InputError(f"no ROCm {describe(wanted)} is installed, and AMD has no archive of one", fix, where)


def describe(wanted: SpecifierSet) -> str:
    return str(wanted).removeprefix("==").removesuffix(".*")


def named(
    home: Home, name: str, wanted: SpecifierSet, gfx: tuple[str, ...], where: str | None = None, *, fresh: bool = False
) -> Choice:
    """A family's best toolchain, or the one toolchain of this name."""
    families = lookup.available(home, "toolchains")
    if name not in families:
        here = {toolchain.name: toolchain for toolchain in found(home)}
        if name not in here:
            raise InputError(f"no toolchain is called {name}", suggest(name, [*families, *here]), where)
        return Choice(here[name])
    spec = family.load(home, name)
    if spec.debian:
        return _debian(home, name, spec.debian, fresh=fresh)
    return Choice(system()) if spec.kind == "system" else _rocm(home, spec, wanted, gfx, where)


def choose(home: Home, recipe: Recipe, gfx: tuple[str, ...], rocm: str | None, name: str | None) -> Choice:
    """The toolchain for a recipe, given --rocm and --toolchain. Nothing is installed."""
    if rocm and name:
        raise InputError("--rocm and --toolchain both pick the toolchain", "give one of them")
    hip = "hip" in recipe.backends
    allowed = SpecifierSet(recipe.rocm or "")
    if rocm and ("/" in rocm or Path(rocm).is_dir()):
        choice = Choice(base.at_path(Path(rocm).resolve().name, Path(rocm), "--rocm"))
    elif rocm:
        choice = named(home, "rocm", SpecifierSet(values.version_range(rocm, "--rocm")), gfx, "--rocm")
    else:
        where = "--toolchain" if name else recipe.locations.get("toolchain") or recipe.locations.get("rocm")
        choice = named(home, name or recipe.toolchain or ("rocm" if hip else "system"), allowed, gfx, where)
    toolchain = choice.toolchain
    if hip and not toolchain.version:
        raise InputError(
            f"{toolchain.label} has no ROCm, which the hip backend needs", "pass --rocm or --toolchain debian"
        )
    if hip and not allowed.contains(toolchain.version or "0", prereleases=True):
        fix = f"pick another, or try it anyway with --set rocm={toolchain.version}"
        raise InputError(
            f"{recipe.name} needs ROCm {describe(allowed)}, not {toolchain.label}", fix, recipe.locations.get("rocm")
        )
    return Choice(equipped(home, toolchain, recipe.backends, recipe.sysroot), choice.archive, choice.debian)


def by_name_or_version(home: Home, what: str, gfx: str | None, *, fresh: bool = False) -> Choice:
    by_version = what[:1].isdigit()
    targets = gfx_names.parse(gfx, "--gfx") if gfx else gpus.cards(gpus.detect())
    wanted = SpecifierSet(values.version_range(what, None) if by_version else "")
    choice = named(home, "rocm" if by_version else what, wanted, targets, fresh=fresh)
    if choice.archive and not targets:
        raise InputError(f"ROCm {what} is not installed, and no AMD GPU was found to pick its archive by", "pass --gfx")
    return choice


def present(home: Home, what: str) -> Toolchain:
    toolchain = by_name_or_version(home, what, None).toolchain
    if not toolchain.present:
        raise InputError(f"{what} is not installed", f"rocmforge toolchain install {what}")
    return toolchain
