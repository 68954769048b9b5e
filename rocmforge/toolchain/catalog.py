"""The toolchains on this machine."""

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
from rocmforge.recipe import lookup, values
from rocmforge.toolchain import amd, container, debian, family, kinds, layouts, pinned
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
        yield from _pips(home, tool)


def _pips(home: Home, tool: str) -> list[Path]:
    """The ROCm that pip installed. Asking is slow, but links in new wheels, so it is done whenever they change."""

    def state(answer: str) -> tuple[object, ...]:
        return tool, *(os.stat(path).st_mtime_ns for path in (tool, os.path.dirname(answer)) if os.path.exists(path))

    answer = home.caches.get("rocm-sdk", tool, str) or ""
    if not answer or not home.caches.get("rocm-sdk", state(answer), bool):
        if not (answer := process.text(process.run([tool, "path", "--root"], check=False).stdout).strip()):
            return []
        home.caches.put("rocm-sdk", state(home.caches.put("rocm-sdk", tool, answer)), True)
    return [Path(answer)]


def found(home: Home) -> list[Toolchain]:
    """Every ROCm here, once. Of the home's own, the newest comes first."""
    folders = sorted(home.toolchains.glob("[!.]*"), key=lambda path: -path.lstat().st_mtime_ns)
    toolchains = [in_home(folder) for folder in folders]
    for folder in dict.fromkeys(map(layouts.real_folder, _folders(home))):
        toolchains.append(layouts.inspect("distribution" if folder == Path("/usr") else folder.name, folder))
    unique: dict[object, Toolchain] = {}
    for toolchain in filter(None, toolchains):
        unique.setdefault((toolchain.root, toolchain.rocm), toolchain)
    return list(unique.values())


def offered(home: Home) -> list[Toolchain]:
    """Those that may be chosen unasked: not an image, and not a root for one manifest or with more libraries."""

    def is_special(root: Toolchain) -> bool:
        return bool(root.image) or root.name.startswith(debian.SHARED) or debian.WITH in root.name

    return [toolchain for toolchain in found(home) if not (toolchain.self_contained and is_special(toolchain))]


def to_run(home: Home, maker: Identity) -> Toolchain | None:
    """A toolchain here that has the libraries for binaries that `maker` built."""
    return next((toolchain for toolchain in found(home) if toolchain.can_run(maker)), None)


def ranked(home: Home, versions: SpecifierSet) -> list[Toolchain]:
    """The ROCm installs in a range that may be chosen unasked, the best first."""
    preferred = str(layouts.real_folder(Path(os.environ.get("ROCM_PATH") or os.devnull)))

    def rank(toolchain: Toolchain) -> tuple[object, ...]:
        version = toolchain.version or "0"
        kind = ("debian", "archive", "installed").index(toolchain.kind)
        return toolchain.location == preferred, kind, not amd.is_nightly(version), Version(version)

    return sorted(
        (here for here in offered(home) if amd.accepts(versions, here.version or "0")), key=rank, reverse=True
    )


def newest_root(home: Home, name: str) -> Toolchain | None:
    """The newest root that was made from the toolchain file of this name."""
    return next((here for here in found(home) if here.self_contained and here.name.rpartition("-")[0] == name), None)


def newest_nightly(home: Home) -> Toolchain | None:
    """The newest of AMD's nightlies that is here."""
    nightlies = (here for here in offered(home) if amd.is_nightly(here.version or ""))
    return max(nightlies, key=lambda here: Version(here.version or "0"), default=None)


def present(home: Home, what: str) -> Toolchain:
    """The installed toolchain of this name or version."""
    by_name = {here.name: here for here in (*found(home), pinned.portable(home), system()) if here.present}
    if what == "rocm" or what[:1].isdigit():
        best = ranked(home, SpecifierSet(values.version_range(what, None) if what != "rocm" else ""))
        by_name |= {what: best[0]} if best else {}
    if not (
        toolchain := by_name.get(what) or (newest_nightly(home) if what == amd.NIGHTLY else newest_root(home, what))
    ):
        known = what[:1].isdigit() or what in (amd.NIGHTLY, *lookup.available(home, "toolchains"))
        fix = f"rocmforge toolchain install {what}" if known else suggest(what, by_name)
        raise InputError(f"{what} is not installed", fix)
    return toolchain
