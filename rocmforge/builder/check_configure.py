"""Checks what CMake made of the options, before anything is compiled."""

import re
from collections.abc import Callable
from pathlib import Path

from rocmforge.builder import unread_options
from rocmforge.builder.resolve import Resolved
from rocmforge.errors import NotInTreeError, TreeError, UnusedOptionError, WorkError, suggest
from rocmforge.home import load_table
from rocmforge.progress import Reporter
from rocmforge.recipe import values

_BACKEND_OPTIONS = {"hip": "GGML_HIP", "vulkan": "GGML_VULKAN"}
# How upstream says that it goes on without something that was asked for.
_DROPPED = {"openmp": "OpenMP not found", "openssl": "OpenSSL not found"}


def _check_options(
    resolved: Resolved, work: Path, output: str, again: Callable[[list[str]], object], report: Reporter
) -> None:
    plan = resolved.plan
    own = [*(_BACKEND_OPTIONS.get(backend, "") for backend in plan.backends), "GGML_HIP_RCCL"]
    unused = unread_options.find([*own, *plan.user_options], work, output, again)
    for backend in plan.backends:
        if _BACKEND_OPTIONS.get(backend) in unused:
            raise TreeError(
                f"this tree has no option {_BACKEND_OPTIONS[backend]}", "pin a newer commit, or change `backend`"
            )
    if plan.libraries.get("rccl") and "GGML_HIP_RCCL" in unused:
        raise NotInTreeError("this tree cannot use RCCL", "set `rccl: off`", resolved.recipe.locations.get("rccl"))
    for name in (name for name in plan.user_options if name in unused):
        successor = load_table("options")["retired"].get(name)
        if successor is not None and values.as_switch(plan.cmake[name]) is False:
            report.warn(f"upstream retired {name}; as it is off, it changes nothing")
            continue
        if successor is None:
            fix = suggest(name, set(unread_options.cache_entries(work)) - set(unused))
            fix = fix if fix.endswith("?") else "remove it"
        elif successor:
            fix = f"upstream renamed it to {successor}; {values.owner_advice(successor) or 'use that'}"
        else:
            fix = "upstream retired it: remove it"
        error = UnusedOptionError(
            f"CMake did not use the option {name}", fix, resolved.recipe.locations.get(f"cmake.{name}")
        )
        error.option = name
        raise error


def check(
    resolved: Resolved,
    work: Path,
    output: str,
    targets: set[str],
    again: Callable[[list[str]], object],
    report: Reporter,
) -> None:
    """Fail if CMake's run shows that the build would not be what was asked for. `again` runs it with more arguments."""
    if not resolved.recorded:
        _check_options(resolved, work, output, again, report)
    for library, sign in _DROPPED.items():
        if resolved.plan.libraries.get(library) and sign in output:
            raise WorkError(
                f"CMake went on without {load_table('needs')[library]['what']}", "install it, or turn it off"
            )
    rocm = resolved.toolchain.rocm
    for name, (_, folder) in unread_options.cache_entries(work).items():
        package = name.removesuffix("_DIR")
        is_rocms = package != name and package in load_table("rocm")["packages"]
        if rocm and is_rocms and folder.startswith("/") and not Path(folder).is_relative_to(rocm):
            raise WorkError(
                f"CMake took {package} from {folder}, which is another ROCm", f"install {package} in {rocm}"
            )
    for binary in resolved.plan.binaries:
        if binary not in targets:
            fix = suggest(binary, (target for target in targets if re.fullmatch(r"[a-z][\w-]+", target)))
            raise NotInTreeError(
                f"this tree has no binary {binary}",
                f"set `binaries:`; {fix}",
                resolved.recipe.locations.get("binaries"),
            )
