"""Stand-ins for what cannot be reached: AMD's archives and packages, and rocmforge on another distribution.

The archives are Debian's clang 23 and ROCm 7.2, laid out and linked as TheRock's packaging files say.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import relink
from helpers import write

from rocmforge import files
from rocmforge.toolchain import bubblewrap

# The Debian packages that the compiler is taken from.
CLANG = ["clang-23", "clang-tools-23", "lld-23", "llvm-23", "libclang-rt-23-dev", "libomp-23-dev"]
# Changes with the way that the stand-ins are made, so that kept ones are made again.
EDITION = files.digest([files.file_sha256(Path(path)) for path in (__file__, relink.__file__)])[:12]

MULTIARCH = "usr/lib/x86_64-linux-gnu"
SYSDEPS, LLVM = "lib/rocm_sysdeps/lib", "lib/llvm/lib"
RUNPATHS = {
    "lib": "$ORIGIN:$ORIGIN/rocm_sysdeps/lib:$ORIGIN/llvm/lib",
    "bin": "$ORIGIN/../lib:$ORIGIN/../lib/rocm_sysdeps/lib",
    "lib/llvm/bin": "$ORIGIN/../lib:$ORIGIN/../../rocm_sysdeps/lib",
    LLVM: "$ORIGIN:$ORIGIN/../../rocm_sysdeps/lib",
    SYSDEPS: "$ORIGIN",
}
HOSTS_OWN = re.compile(r"ld-linux|lib(c|m|gcc_s|stdc\+\+)\.so")
PROGRAMS = ("lld", "clang-linker-wrapper", "clang-offload-bundler", "llvm-offload-binary", "llvm-ar", "llvm-objcopy")
LINKS = {
    "llvm": "lib/llvm",
    "amdgcn": "lib/llvm/amdgcn",
    "bin/amdclang": "../lib/llvm/bin/clang",
    "lib/llvm/bin/clang": "clang-23",
    "lib/llvm/bin/clang++": "clang",
    "lib/llvm/bin/ld.lld": "lld",
    "lib/llvm/bin/llvm-ranlib": "llvm-ar",
}
LIBRARIES = ("amdhip64", "hsa-runtime64", "hipblas", "rocblas", "rccl")
WITH_KERNELS = ("librocblas", "librocsolver", "librccl")
PACKAGES = ("hip", "hip-lang", "amd_comgr", "hsa-runtime64", "hipblas", "hipblas-common", "rocblas", "rccl")
# Only a GPU would call these, so they hold no code. All but the first are opened by name, and nothing links them.
EMPTY = ("librocm_kpack.so.0", "librocdxg.so", "libhsa-amd-aqlprofile64.so", "libamd_smi.so.26")
BACKPORTS = "librocm_sysdeps_backports.so"
# AMD builds these defaults into clang. Here a library gives them to the driver as it starts.
DEFAULTS = ["--target=x86_64-unknown-linux-gnu", "-fuse-ld=lld", "--rtlib=compiler-rt", "--unwindlib=libgcc"]


def _library(path, source="", needs=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    folder = max((folder for folder in RUNPATHS if path.parent.match(folder)), key=len)
    argv = ["g++", "-shared", "-fPIC", "-O1", f"-Wl,-soname,{path.name},-rpath,{RUNPATHS[folder]}", "-o", path]
    subprocess.run([*argv, "-xc++", "-"], input=source.encode(), check=True)
    for name in needs:
        relink.patchelf(path, "--add-needed", name)


def _place(name):
    """Where AMD has a library that Debian calls this."""
    if name.startswith(("libLLVM", "libclang")):
        return f"{LLVM}/{name}"
    if re.match("lib(amd|hip|hsa|roc|rccl)", name):
        return f"lib/{name}"
    return f"{SYSDEPS}/librocm_sysdeps_{name.removeprefix('lib')}"


def _take(source, root, place, debian, *more):
    """Copy a program or a library from a Debian root, with all that it loads but the C and C++ libraries."""
    target = root / place
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    (relink.copy_without_kernels if target.name.startswith(WITH_KERNELS) else shutil.copy)(source, target)
    names = [name for name in relink.needed(target) if not HOSTS_OWN.match(name)]
    for name in [*more, *([BACKPORTS] if relink.backport(target) else [])]:
        relink.patchelf(target, "--add-needed", name)
    for name in names:
        _take(debian / MULTIARCH / name, root, _place(name), debian)
        if (renamed := os.path.basename(_place(name))) != name:
            relink.patchelf(target, "--replace-needed", name, renamed)
    if ".so" in target.name and target.name != source.name:
        relink.patchelf(target, "--set-soname", target.name)
    relink.patchelf(target, "--set-rpath", RUNPATHS[os.path.dirname(place)])


def _defaults(root, flags):
    edits = " ".join(f"^{flag}" for flag in ("--end-no-unused-arguments", *flags, "--start-no-unused-arguments"))
    source = f'#include <cstdlib>\nstatic int set = setenv("CCC_OVERRIDE_OPTIONS", "#{edits}", 1);'
    _library(root / LLVM / "libclang-defaults.so", source)


def _release(root, version, full=None):
    for name, text in {
        ".info/version": f"{version}\n",
        "share/therock/therock_manifest.json": json.dumps({"rocm_package_version": full or version}),
    }.items():
        (root / name).unlink(missing_ok=True)
        write(root / name, text)


def _compiler(root, clang):
    llvm = clang / "usr/lib/llvm-23"
    _take(llvm / "bin/clang", root, "lib/llvm/bin/clang-23", clang, "libclang-defaults.so")
    for name in PROGRAMS:
        _take(llvm / "bin" / name, root, f"lib/llvm/bin/{name}", clang)
    _take(clang / MULTIARCH / "libomp.so.5", root, f"{LLVM}/libomp.so", clang)
    shutil.copytree(llvm / "lib/clang/23/include", root / LLVM / "clang/23/include")
    for pattern in ("libclang_rt.builtins-x86_64.a", "clang_rt.crt*-x86_64.o"):
        for path in llvm.glob(f"lib/clang/23/lib/linux/{pattern}"):
            write(root / "lib/llvm" / path.relative_to(llvm), path.read_bytes())
    _defaults(root, [*DEFAULTS, "-fno-offload-lto"])


def _runtime(root, debian):
    libraries = debian / MULTIARCH
    for name in EMPTY:
        _library(root / "lib" / name)
    # It finds libLLVM, and leaves libLLVM to find zlib.
    comgr = (libraries / "libamd_comgr.so").readlink().name
    _library(root / "lib" / comgr, needs=[path.name for path in (root / LLVM).glob("lib[Lc]*.so.*")])
    for name in (*LIBRARIES, "amd_comgr"):
        soname = (libraries / f"lib{name}.so").readlink().name
        _take(libraries / soname, root, f"lib/{soname}", debian, *([comgr, EMPTY[0]] if name == "amdhip64" else []))
        real = (root / "lib" / soname).rename(root / "lib" / (libraries / soname).resolve().name)
        (root / "lib" / soname).symlink_to(real.name)
        (root / f"lib/lib{name}.so").symlink_to(soname)
    for path in libraries.glob("rocblas/*/library/TensileLibrary_lazy_gfx120*"):
        target = re.search("gfx[0-9]+", path.name)[0]
        write(root / "lib/rocblas/library" / path.name, path.read_bytes())
        write(root / "lib/hipblaslt/library" / target / path.name, path.read_bytes())
        write(root / f".kpack/blas_lib_{target}.kpack", b"KPAK" + target.encode())


def _development_files(root, debian):
    for name in ("hip", "hsa", "hipblas", "hipblas-common", "rocblas", "rccl"):
        shutil.copytree(debian / "usr/include" / name, root / "include" / name, symlinks=True)
    write(root / "share/hip/version", (debian / "usr/share/hip/version").read_bytes())
    for path in (path for name in PACKAGES for path in (debian / MULTIARCH / "cmake" / name).glob("*.cmake")):
        text = path.read_text().replace("lib/x86_64-linux-gnu", "lib").replace("../../../../", "../../../")
        step = r'get_filename_component\((\w+_PREFIX) "\$\{\1\}" PATH\)\n'  # the files are one folder less deep
        text = re.sub(
            r'set\(_IMPORT_PREFIX "/usr"\)',
            'get_filename_component(_IMPORT_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)',
            text,
        )
        write(root / "lib" / path.relative_to(debian / MULTIARCH), re.sub(step, "", text, count=1))
    for name in ("hipcc", "hipconfig", "rocminfo"):
        _take(debian / "usr/bin" / name, root, f"bin/{name}", debian)


def rocm_7_14(root, debian, clang):
    """Fill a folder as AMD's 7.14.0: the new offload driver, no device LTO and no .cfg files."""
    _library(root / SYSDEPS / BACKPORTS, relink.BACKPORTS)
    _compiler(root, clang)
    shutil.copytree(debian.on_host(debian.bitcode), root / "lib/llvm/amdgcn/bitcode")
    # ROCm 7.2's headers call more of the device libraries than clang 23 declares.
    declarations = debian.on_host(debian.bitcode).parents[1] / "include/__clang_hip_libdevice_declares.h"
    shutil.copy(declarations, root / LLVM / "clang/23/include")
    _runtime(root, Path(debian.root))
    _development_files(root, Path(debian.root))
    for link, target in LINKS.items():
        (root / link).symlink_to(target)
    (root / "lib/llvm/bin/llvm-strip").hardlink_to(root / "lib/llvm/bin/llvm-objcopy")
    _release(root, "7.14.0")


def linked_copy(source, root):
    """A copy that shares its files with the original. Replace a file to change it, and do not write into it."""
    shutil.copytree(source, root, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
    return root


def rocm_10_1(root, older):
    """Fill a folder as AMD's 10.1.0, from that of 7.14: device LTO, .cfg files, and OpenMP in a folder of its own."""
    linked_copy(older, root)
    _defaults(root, DEFAULTS)
    write(
        root / "lib/llvm/bin/rocm.cfg", "-Wl,--enable-new-dtags\n--rocm-path='<CFGDIR>/../../..'\n-frtlib-add-rpath\n"
    )
    for name in ("clang", "clang++"):
        write(root / f"lib/llvm/bin/{name}.cfg", "@rocm.cfg\n")
    openmp = write(root / LLVM / "x86_64-unknown-linux-gnu/libomp.so", (root / LLVM / "libomp.so").read_bytes())
    relink.patchelf(openmp, "--set-rpath", "$ORIGIN:$ORIGIN/../../../rocm_sysdeps/lib")
    (root / LLVM / "libomp.so").unlink()
    _release(root, "10.1.0")


def pack(root, file):
    """Write AMD's form of archive: no top folder, and every member starts with ./"""
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
        tar.add(root, ".")


def inside(debian, folder, *options):
    """The command that runs rocmforge in a root, on this machine's Python and git. `options` are bubblewrap's."""

    def moved(path):
        path = Path(path).resolve()
        return Path(f"/host{path}") if path.is_relative_to("/usr") else path

    python = moved(sys.executable)
    write(folder / "pyvenv.cfg", f"home = {python.parent}\n")
    site = folder / f"lib/python3.{sys.version_info.minor}/site-packages"
    write(site / "outer.pth", f"import site; site.addsitedir({str(moved(sysconfig.get_path('purelib')))!r})\n")
    (folder / "bin").mkdir()
    git = moved(shutil.which("git"))
    programs = {
        "python": python,
        "git": git,
        "git-upload-pack": git,
        "ninja": moved(sysconfig.get_path("scripts")) / "ninja",
    }
    for name, target in programs.items():
        (folder / "bin" / name).symlink_to(target)
    enter = bubblewrap.for_user(debian.root)
    enter[1:1] = ["--ro-bind", "/usr", "/host/usr", "--setenv", "PATH", f"{folder}/bin:/usr/bin"]
    enter[-3:-3] = options
    return [*enter, str(folder / "bin/python"), "-m", "rocmforge"]
