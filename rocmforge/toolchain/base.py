"""What every toolchain answers, with the answers of one whose programs run on this machine as they are."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import msgspec

from rocmforge import files, process
from rocmforge.home import Home
from rocmforge.plan import Identity, Plan
from rocmforge.recipe import gfx as gfx_names
from rocmforge.toolchain import bubblewrap

TARGET = re.compile(r"gfx[0-9a-f]{3,4}(?![0-9A-Za-z])")
ROCM_LIBRARY = re.compile(r"lib(amd|hip|roc|rccl|hsa)")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/x86_64-linux-gnu")

Member = Path | bytes | str  # of a bundle: a file, its content, or the target of a link


class Download:
    """How to get a toolchain that is not installed yet."""

    rccl: bool

    def install(self, home: Home) -> Path:
        """Fetch and unpack it, unless another process has, and give its folder."""
        raise NotImplementedError


class Toolchain(msgspec.Struct, frozen=True):
    """A compiler with its libraries. All paths but `root` are as the compiler sees them."""

    name: str
    kind: str  # a key of kinds.KINDS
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
    tools: tuple[str, ...] = ()  # the folders of the pinned tools that it uses, each NAME/HASH
    download: Download | None = None  # with one, the rest is a forecast

    self_contained: ClassVar[bool] = False  # whether it takes nothing from the host, not even glibc

    @property
    def present(self) -> bool:
        return self.download is None and all(map(os.path.isdir, self.tools))

    @property
    def label(self) -> str:
        return f"ROCm {self.version} ({self.name})" if self.version else f"the {self.name} toolchain"

    @property
    def location(self) -> str:
        """Where it is on this machine."""
        return self.root or self.rocm or self.cxx

    @property
    def is_clang(self) -> bool:
        return "clang" in Path(self.cxx).name

    @property
    def private(self) -> bool:
        """Whether ROCm has a folder to itself, as opposed to sharing /usr."""
        return self.rocm not in (None, "/usr")

    @property
    def pinned(self) -> dict[str, Path]:
        """The folders of its pinned tools, by the tool's name."""
        return {path.parent.name: path for path in map(Path, self.tools)}

    @property
    def own_folders(self) -> list[Path]:
        """The folders that hold nothing but its own files."""
        return [Path(folder) for folder in (*([self.rocm] if self.private else []), *self.tools) if folder]

    @property
    def npm(self) -> str | None:
        """Its own npm, if that is known to be new enough for the web page."""
        return None

    @property
    def has_rccl(self) -> bool:
        return self.download.rccl if self.download else self.has_package("rccl")

    def on_host(self, path: str) -> Path:
        """Where this machine has a file that the compiler sees at `path`."""
        return Path(f"{self.root or ''}{path}")

    def inside(self, path: Path) -> str:
        """Where the compiler sees a file of this machine."""
        return str(path).removeprefix(self.root or "")

    def which(self, program: str) -> str | None:
        """Find a program on a build's $PATH."""
        places = (f"{folder}/{program}" for folder in self.path.split(":"))
        return next((place for place in places if os.path.lexists(self.on_host(place))), None)

    def in_rocm(self, pattern: str) -> list[Path]:
        """Matches in any of ROCm's library folders."""
        folders = [self.on_host(f"{self.rocm}/{folder}") for folder in _LIBRARY_FOLDERS] if self.rocm else []
        return [path for folder in folders for path in sorted(folder.glob(pattern))]

    def has_package(self, name: str) -> bool:
        """Whether its ROCm has this CMake package."""
        return bool(self.in_rocm(f"cmake/{name}/{name}-config.cmake"))

    def kernels(self) -> set[str]:
        """The targets that its rocBLAS can serve."""
        folders = self.in_rocm("rocblas/library") + self.in_rocm("rocblas/*/library")
        listed = (name for folder in folders for _, _, names in os.walk(folder) for name in names)  # thousands
        names = [name for name in listed if name.startswith("TensileLibrary")]
        names += (path.name for path in self.on_host(f"{self.rocm}/.kpack").glob("blas_lib_*"))
        return set(TARGET.findall(" ".join(names)))

    def unserved(self, gfx: Iterable[str]) -> list[str]:
        """Those of these targets that its rocBLAS has no kernels for."""
        kernels = self.kernels()
        return [target for target in gfx if kernels.isdisjoint(gfx_names.covered(target))]

    def identity(self, compiler: str, parts: dict[str, str]) -> Identity:
        """What a Plan records of it, given its compiler's version and the hashes of its files."""
        parts = parts | {name: folder.name for name, folder in self.pinned.items()}
        parts |= {"sysroot": Path(self.sysroot).name} if self.sysroot else {}
        # The name of an installed one is a folder's, which may be the user's own.
        name = self.kind if self.kind in ("installed", "container") else self.name
        return Identity(name, self.kind, self.version, compiler, files.digest(parts), parts)

    def can_run(self, maker: Identity) -> bool:
        """Whether it has the libraries for binaries that `maker` built."""
        own, theirs = ((version or "").split(".")[:2] for version in (self.version, maker.version))
        return own == theirs and not (maker.packages or maker.image)

    @property
    def path(self) -> str:
        """$PATH for a build."""
        sdk = [f"{self.vulkan_sdk}/bin"] if self.vulkan_sdk else []
        return ":".join(dict.fromkeys([*sdk, os.path.dirname(self.cxx), "/usr/bin", "/bin"]))

    @property
    def rocm_env(self) -> dict[str, str]:
        """The variables that name its ROCm. With ROCM_PATH=/usr, clang would look for AMD's layout there."""
        return dict.fromkeys(("ROCM_PATH", "HIP_PATH"), self.rocm or "") if self.private else {}

    def mount_point(self, path: Path, in_root: str) -> str:
        """Where a build sees a folder of this machine."""
        return str(path)

    def build_prefix(self, mounts: Sequence[bubblewrap.Mount], *, isolated: bool, network: bool) -> list[str]:
        """What goes before the commands of a build, which runs in the first of `mounts`."""
        if not isolated:
            return []
        shown = bubblewrap.on_host((self.rocm, self.sysroot, self.vulkan_sdk, *self.tools), network=network)
        return shown + bubblewrap.confined(mounts, network=network)

    def command(self, prefix: list[str], argv: process.Argv, env: process.Env) -> tuple[process.Argv, process.Env]:
        """What to start, and in which environment, so that `argv` runs behind `prefix` with exactly `env`."""
        return [*(shutil.which(word) or word for word in prefix[:1]), *prefix[1:], *argv], env

    def run_prefix(self, folder: Path, env: process.Env) -> list[str]:
        """What goes before a user's command, such as a binary in `folder`."""
        return []

    def library_folders(self) -> list[str]:
        """Its folders of shared libraries that the loader does not search by itself."""
        folders = [Path(folder, "runtime") for folder in self.tools]
        if self.private:
            llvm = Path(self.cxx).parents[1] / "lib"
            folders += [Path(self.rocm or "", name) for name in ("lib", "lib64", "lib/rocm_sysdeps/lib")]
            folders += [llvm, llvm / "x86_64-unknown-linux-gnu"]
        elif self.vulkan_sdk and not self.tools:
            folders.append(Path(self.vulkan_sdk, "lib"))
        return [folder for folder in map(str, folders) if self.on_host(folder).is_dir()]

    def runtime_links(self) -> dict[str, str]:
        """Links for a build's folder, to what ROCm opens at run time beside the name that it was loaded by."""
        patterns = ("lib*.so*", "rocblas", "hipblaslt", "rocm_sysdeps", "llvm") if self.private else ()
        links = {f"runtime/{path.name}": self.inside(path) for pattern in patterns for path in self.in_rocm(pattern)}
        packs = f"{self.rocm}/.kpack"
        return links | ({".kpack": packs} if self.private and self.on_host(packs).is_dir() else {})

    def must_provide(self, library: str) -> bool:
        """Whether a copy of this library in the system's folders would be another ROCm's."""
        return self.private and bool(ROCM_LIBRARY.match(library))

    def _kernel_files(self, gfx: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
        """rocBLAS's files for these targets, each with its path from the library's folder."""
        for folder in (*self.in_rocm("rocblas"), *self.in_rocm("hipblaslt"), self.on_host(f"{self.rocm}/.kpack")):
            for path in files.walk(folder):
                name = str(path.relative_to(folder.parent))
                targets = set(TARGET.findall(name))
                if targets & {gpu for target in gfx for gpu in gfx_names.covered(target)} or (gfx and not targets):
                    yield path, name

    def bundled(self, plan: Plan, loaded: dict[str, str]) -> dict[str, Member]:
        """The files that let a build run without it, by their place in a bundle. `loaded` are the build's libraries."""
        members: dict[str, Member] = {}
        for name, path in loaded.items():
            inside = any(Path(path).resolve().is_relative_to(folder.resolve()) for folder in self.own_folders)
            if inside or ROCM_LIBRARY.match(name):
                members[f"runtime/{name}"] = Path(path)
        for file, name in self._kernel_files(plan.gfx):
            unversioned = re.sub(r"/[0-9.]+/", "/", name, count=1)
            members[name if name.startswith(".kpack") else f"runtime/{unversioned}"] = file
        return members | self._licences(".*" if self.own_folders else ".*(roc|hip|hsa|rccl|comgr|common-).*")

    def _licences(self, owners: str) -> dict[str, Path]:
        patterns = ("doc/*/copyright", "doc/*/LICEN[SC]E*", "doc/*/NOTICE*", "licenses/*/*", "common-licenses/*")
        folders = [self.on_host(f"{folder}/share") for folder in (self.rocm, *self.tools) if folder]
        paths = (path for folder in folders for pattern in patterns for path in folder.glob(pattern))
        return {
            f"licenses/runtime/{path.parent.name}/{path.name}": path
            for path in paths
            if path.is_file() and re.fullmatch(owners, path.parent.name)
        }
