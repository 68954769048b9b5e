"""Checks what CMake made of the options, before anything is compiled."""

import re
from pathlib import Path

from rocmforge.builder.resolve import Resolved
from rocmforge.errors import InputError, TreeError, UnusedOptionError, WorkError, suggest
from rocmforge.home import load_table
from rocmforge.progress import Reporter
from rocmforge.recipe import values

_BACKEND_OPTIONS = {"hip": "GGML_HIP", "vulkan": "GGML_VULKAN"}
_ROCM_PACKAGES = re.compile(
    r"(hip|hip-lang|hipblas|hipblas-common|rocblas|rccl|amd_comgr|hsa-runtime64|AMDDeviceLibs)_DIR"
)
# How upstream says that it goes on without something that was asked for.
_DROPPED = {"openmp": "OpenMP not found", "openssl": "OpenSSL not found"}


def _cache(work: Path) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w-]+):\w+=(.*)$", (work / "CMakeCache.txt").read_text(errors="replace")))


def _check_unused(resolved: Resolved, output: str, cache: dict[str, str], report: Reporter) -> None:
    plan = resolved.plan
    listing = re.search(r"variables were not used by the project:\n\n((?: +\S+\n)+)", output)
    unused = listing[1].split() if listing else []
    for backend in plan.backends:
        if _BACKEND_OPTIONS.get(backend) in unused:
            raise TreeError(
                f"this tree has no option {_BACKEND_OPTIONS[backend]}", "pin a newer commit, or change `backend`"
            )
    if plan.libraries["rccl"] and "GGML_HIP_RCCL" in unused:
        raise InputError("this tree cannot use RCCL", "set `rccl: off`", resolved.locations.get("rccl"))
    for name in (name for name in plan.user_options if name in unused):
        successor = load_table("options")["retired"].get(name)
        if successor is not None and values.as_switch(plan.cmake[name]) is False:
            report.warn(f"upstream retired {name}; as it is off, it changes nothing")
            continue
        if successor is None:
            fix = suggest(name, set(cache) - set(unused))
            fix = fix if fix.endswith("?") else "remove it"
        elif successor:
            fix = f"upstream renamed it to {successor}; {values.owner_advice(successor) or 'use that'}"
        else:
            fix = "upstream retired it: remove it"
        error = UnusedOptionError(f"CMake did not use the option {name}", fix, resolved.locations.get(f"cmake.{name}"))
        error.option = name
        raise error


def check(resolved: Resolved, work: Path, output: str, targets: set[str], report: Reporter) -> None:
    cache = _cache(work)
    _check_unused(resolved, output, cache, report)
    for library, sign in _DROPPED.items():
        if resolved.plan.libraries[library] and sign in output:
            raise WorkError(
                f"CMake went on without {load_table('needs')[library]['what']}", "install it, or turn it off"
            )
    rocm = resolved.toolchain.rocm
    for name, folder in cache.items():
        if rocm and _ROCM_PACKAGES.fullmatch(name) and folder.startswith("/") and not Path(folder).is_relative_to(rocm):
            package = name.removesuffix("_DIR")
            raise WorkError(
                f"CMake took {package} from {folder}, which is another ROCm", f"install {package} in {rocm}"
            )
    for binary in resolved.plan.binaries:
        if binary not in targets:
            fix = suggest(binary, (target for target in targets if re.fullmatch(r"[a-z][\w-]+", target)))
            raise InputError(
                f"this tree has no binary {binary}", f"set `binaries:`; {fix}", resolved.locations.get("binaries")
            )
