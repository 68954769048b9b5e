"""Stand-ins for what cannot be reached: an archive in AMD's layout, and rocmforge running inside the Debian root."""

import io
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from helpers import write

from rocmforge.builder import check_outputs
from rocmforge.toolchain import bubblewrap, sandbox

PACKAGES = ("hip", "hip-lang", "amd_comgr", "hsa-runtime64", "hipblas", "hipblas-common", "rocblas", "rccl")
# The miniature project finds these and does not link them, and they are hundreds of megabytes.
LEFT_EMPTY = ("librocblas", "libhipblas", "librccl")


def amd_archive(debian, root):
    """Debian's compiler, headers and HIP runtime, laid out as AMD's 7.14.0."""
    usr = debian.on_host("/usr")
    llvm, libraries = debian.on_host(debian.cxx).parents[1], usr / "lib/x86_64-linux-gnu"
    write(root / ".info/version", "7.14.0\n")
    (root / "lib/llvm/bin").mkdir(parents=True)
    for name in (
        "clang",
        "clang++",
        "lld",
        "ld.lld",
        "clang-offload-bundler",
        "llvm-ar",
        "llvm-ranlib",
        "llvm-objcopy",
    ):
        shutil.copy(llvm / "bin" / name, root / "lib/llvm/bin", follow_symlinks=False)
    # Like AMD's, this compiler brings every library that it loads, but for the C and C++ ones.
    loaded = check_outputs.libraries(sandbox.Sandbox(debian, root), [debian.cxx, debian.cxx.replace("clang++", "lld")])
    for name, path in loaded.items():
        if not re.match(r"/|lib(c|m|gcc_s|stdc\+\+)\.so", name):
            write(root / "lib/llvm/lib" / name, debian.on_host(path).read_bytes())
    for program in (root / "lib/llvm/bin").iterdir():
        if not program.is_symlink():
            subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", program], check=True)
    [resources] = (path for path in llvm.glob("lib/clang/*") if not path.is_symlink())
    shutil.copytree(resources / "include", root / f"lib/llvm/lib/clang/{resources.name}/include")
    shutil.copytree(debian.on_host(debian.bitcode), root / "lib/llvm/amdgcn/bitcode")
    for builtins in resources.glob("lib/*/libclang_rt.builtins*"):
        write(root / "lib/llvm" / builtins.relative_to(llvm), builtins.read_bytes())
    for name in ("hip", "hsa", "hipblas", "hipblas-common", "rocblas", "rccl"):
        shutil.copytree(usr / "include" / name, root / "include" / name, symlinks=True)
    write(root / "share/hip/version", (usr / "share/hip/version").read_bytes())
    for name in ("libamdhip64", "libhsa-runtime64", "libamd_comgr", *LEFT_EMPTY):
        for path in libraries.glob(f"{name}.so*"):
            if name in LEFT_EMPTY and not path.is_symlink():
                write(root / "lib" / path.name, "")
            else:
                shutil.copy(path, root / "lib", follow_symlinks=False)
    for path in libraries.glob("rocblas/*/library/TensileLibrary_lazy_gfx120*"):
        write(root / "lib/rocblas/library" / path.name, path.read_bytes())
    for path in (path for name in PACKAGES for path in (libraries / "cmake" / name).glob("*.cmake")):
        text = path.read_text().replace("lib/x86_64-linux-gnu", "lib").replace("../../../../", "../../../")
        step = r'get_filename_component\((\w+_PREFIX) "\$\{\1\}" PATH\)\n'  # the files are one folder less deep
        text = re.sub(
            r'set\(_IMPORT_PREFIX "/usr"\)',
            'get_filename_component(_IMPORT_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)',
            text,
        )
        write(root / "lib" / path.relative_to(libraries), re.sub(step, "", text, count=1))
    for name in ("hipcc", "hipconfig"):
        write(root / "bin" / name, (usr / "bin" / name).read_bytes()).chmod(0o755)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        tar.add(root, ".")
    shutil.rmtree(root)
    return packed.getvalue()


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
