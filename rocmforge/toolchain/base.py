"""A toolchain as a value, and what its folders say about it."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from packaging.version import Version

from rocmforge.errors import InputError

TARGET = re.compile(r"gfx[0-9a-f]{3,4}(?![0-9A-Za-z])")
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
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/x86_64-linux-gnu")


class Toolchain(msgspec.Struct, frozen=True):
    """All paths but `root` are as the compiler sees them."""

    name: str
    kind: Literal["installed", "archive", "debian", "container"]
    cc: str
    cxx: str
    version: str | None = None  # ROCm's release
    rocm: str | None = None
    bitcode: str | None = None
    vulkan_sdk: str | None = None
    root: str | None = None  # the folder that stands for /, where there is one
    image: str | None = None
    sysroot: str | None = None
    gcc: str | None = None  # the C++ library's folder in the sysroot
    present: bool = True  # if not, the rest is a forecast

    def on_host(self, path: str) -> Path:
        return Path(f"{self.root or ''}{path}")

    def inside(self, path: Path) -> str:
        return str(path).removeprefix(self.root or "")

    @property
    def label(self) -> str:
        return f"ROCm {self.version} ({self.name})" if self.version else f"the {self.name} toolchain"

    @property
    def is_clang(self) -> bool:
        return "clang" in Path(self.cxx).name

    @property
    def private(self) -> bool:
        """Whether ROCm has a folder to itself, as opposed to sharing /usr."""
        return self.rocm not in (None, "/usr")

    @property
    def path(self) -> str:
        """$PATH for a build."""
        sdk = [f"{self.vulkan_sdk}/bin"] if self.vulkan_sdk else []
        return ":".join(dict.fromkeys([*sdk, os.path.dirname(self.cxx), "/usr/bin", "/bin"]))

    def which(self, program: str) -> str | None:
        places = (f"{folder}/{program}" for folder in self.path.split(":"))
        return next((place for place in places if os.path.lexists(self.on_host(place))), None)

    def in_rocm(self, pattern: str) -> list[Path]:
        """Matches in any of ROCm's library folders."""
        folders = [self.on_host(f"{self.rocm}/{folder}") for folder in _LIBRARY_FOLDERS] if self.rocm else []
        return [path for folder in folders for path in sorted(folder.glob(pattern))]

    def has_package(self, name: str) -> bool:
        return bool(self.in_rocm(f"cmake/{name}/{name}-config.cmake"))

    def kernels(self) -> set[str]:
        """The targets that its rocBLAS can serve."""
        folders = self.in_rocm("rocblas/library") + self.in_rocm("rocblas/*/library")
        paths = [path for folder in folders for path in folder.rglob("TensileLibrary*")]
        paths += self.on_host(f"{self.rocm}/.kpack").glob("blas_lib_*")
        return {target for path in paths for target in TARGET.findall(path.name)}


def from_record(stored: dict[str, Any] | None) -> Toolchain | None:
    """The toolchain that a build runs on, if it has not brought its own runtime."""
    return msgspec.convert(stored, Toolchain) if stored else None


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]


def _newest(folder: Path, patterns: tuple[str, ...], needs: str = "") -> list[Path]:
    found = (sorted(folder.glob(pattern), key=_numbers, reverse=True) for pattern in patterns)
    return [path for paths in found for path in paths if not needs or (path / needs).exists()]


def _release(toolchain: Toolchain) -> str | None:
    """`hipconfig --version` is HIP's version and not the release's, so it is only the fallback."""
    for name in (".info/version", "core/.info/version"):
        marker = toolchain.on_host(f"{toolchain.rocm}/{name}")
        if marker.is_file() and (found := re.match(r"\d+(\.\d+)+((a|b|rc)\d+)?", marker.read_text().strip())):
            return str(Version(found[0]))
    for config in toolchain.in_rocm("cmake/hip/hip-config-version.cmake"):
        if found := re.search(r'set\(PACKAGE_VERSION "(\d+\.\d+)', config.read_text()):
            return found[1]
    return None


def inspect(name: str, rocm: Path, root: Path | None = None) -> Toolchain | None:
    """The ROCm install in a folder, in any known layout."""
    folder = Path(f"{root or ''}{rocm}")
    if not root and not _newest(folder, _CLANGS) and (folder / "core").is_dir():
        return inspect(name, (folder / "core").resolve())

    def seen(path: Path) -> str:
        return str(rocm / path.relative_to(folder))

    # Device libraries belong to one clang, so those inside a clang's folder come first.
    clangs = _newest(folder, _CLANGS)
    pairs = [(clang, code) for clang in clangs for code in _newest(clang.parents[1], _BITCODE_IN_LLVM, "ocml.bc")]
    pairs += [(clang, code) for clang in clangs for code in _newest(folder, _BITCODE_IN_ROCM, "ocml.bc")]
    if not pairs:
        return None
    cxx, bitcode = pairs[0]
    toolchain = Toolchain(
        name,
        "debian" if root else "installed",
        seen(cxx.with_name("clang")),
        seen(cxx),
        rocm=str(rocm),
        bitcode=seen(bitcode),
        root=str(root) if root else None,
    )
    version = _release(toolchain)
    return msgspec.structs.replace(toolchain, version=version) if version else None


def at_path(name: str, path: Path, where: str | None = None) -> Toolchain:
    if toolchain := inspect(name, path.expanduser().resolve()):
        return toolchain
    fix = "name the folder that holds lib/llvm/bin/clang++, the device libraries and .info/version"
    raise InputError(f"{path} is not a ROCm install", fix, where)
