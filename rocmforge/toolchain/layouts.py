"""Recognises a ROCm install in a folder, in any known layout."""

import re
from pathlib import Path

import msgspec
from packaging.version import Version

from rocmforge.errors import InputError
from rocmforge.toolchain.base import Toolchain
from rocmforge.toolchain.kinds import KINDS

_CLANGS = (
    "lib/llvm/bin/clang++",
    "llvm/bin/clang++",
    "lib64/rocm/llvm/bin/clang++",
    "lib/llvm-*/bin/clang++",
    "lib64/llvm*/bin/clang++",
    "lib/llvm/*/bin/clang++",
)
_BITCODE_IN_LLVM = ("amdgcn/bitcode", "lib/clang/*/amdgcn/bitcode", "lib/clang/*/lib/amdgcn/bitcode")
_BITCODE_IN_ROCM = ("amdgcn/bitcode", "lib/*/amdgcn/bitcode", "lib*/amdgcn/bitcode", "lib/clang/*/amdgcn/bitcode")


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]


def _newest(folder: Path, patterns: tuple[str, ...], needs: str = "") -> list[Path]:
    found = (sorted(folder.glob(pattern), key=_numbers, reverse=True) for pattern in patterns)
    return [path for paths in found for path in paths if not needs or (path / needs).exists()]


def _release(toolchain: Toolchain) -> str | None:
    """ROCm's release number. HIP's own version can differ from it, so it is only the fallback."""
    for name in (".info/version", "core/.info/version"):
        marker = toolchain.on_host(f"{toolchain.rocm}/{name}")
        if marker.is_file() and (
            found := re.match(r"\d+(\.\d+)+((a|b|rc)\d+)?", marker.read_text(errors="replace").strip())
        ):
            # A nightly names itself only in its manifest.
            manifest = marker.parents[1] / "share/therock/therock_manifest.json"
            pattern = rf'"rocm_package_version":\s*"({re.escape(found[0])}(a\d{{8}}|\.dev\d+))'
            nightly = manifest.is_file() and re.search(pattern, manifest.read_text(errors="replace"))
            return str(Version(nightly[1] if nightly else found[0]))
    for config in toolchain.in_rocm("cmake/hip/hip-config-version.cmake"):
        if found := re.search(r'set\(PACKAGE_VERSION "(\d+\.\d+)', config.read_text()):
            return found[1]
    return None


def real_folder(folder: Path) -> Path:
    """The folder that holds an install's files. AMD's packages make /opt/rocm a set of links into core-VERSION."""
    folder = folder.resolve()
    behind = (folder / "lib").resolve().parent
    if behind != folder and (behind / ".info/version").exists():
        return behind
    return (folder / "core").resolve() if (folder / "core").is_dir() and not _newest(folder, _CLANGS) else folder


def inspect(name: str, rocm: Path, kind: str = "installed", root: Path | None = None) -> Toolchain | None:
    """The ROCm install in a folder, if there is one. With `root`, the folder is inside that."""
    folder = Path(f"{root or ''}{rocm}")
    if not root:
        folder = rocm = real_folder(rocm)

    def seen(path: Path) -> str:
        return str(rocm / path.relative_to(folder))

    # Device libraries belong to one clang, so those inside a clang's folder come first.
    clangs = _newest(folder, _CLANGS)
    pairs = [(clang, code) for clang in clangs for code in _newest(clang.parents[1], _BITCODE_IN_LLVM, "ocml.bc")]
    pairs += [(clang, code) for clang in clangs for code in _newest(folder, _BITCODE_IN_ROCM, "ocml.bc")]
    if not pairs:
        return None
    cxx, bitcode = pairs[0]
    toolchain = KINDS[kind](
        name,
        kind,
        seen(cxx.with_name("clang")),
        seen(cxx),
        rocm=str(rocm),
        bitcode=seen(bitcode),
        root=str(root) if root else None,
    )
    version = _release(toolchain)
    return msgspec.structs.replace(toolchain, version=version) if version else None


def at_path(name: str, path: Path, where: str | None = None) -> Toolchain:
    """The ROCm install in a folder that the user named."""
    if toolchain := inspect(name, path.expanduser()):
        return toolchain
    fix = "name the folder that holds lib/llvm/bin/clang++, the device libraries and .info/version"
    raise InputError(f"{path} is not a ROCm install", fix, where)
