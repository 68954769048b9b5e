"""What `explain` and `doctor` answer."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.store.builds import Store
from rocmforge.toolchain import failures
from rocmforge.toolchain.failures import Finding


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with a machine, and the facts that a bug report needs."""

    findings: list[Finding]
    facts: dict[str, str]


def explain(log: str | Path | IO[bytes]) -> list[Finding]:
    """The cause and the fix for the failure in any build or run log. Nothing for a healthy one."""
    if not isinstance(log, str | Path):
        return failures.read(log)
    try:
        with open(log, "rb") as file:
            return failures.read(file)
    except OSError as error:
        raise InputError(f"cannot read {log}: {error.strerror}", "check the path") from error


def doctor(home: Home, build: str | Path | None = None) -> Diagnosis:
    """Check this machine's GPUs, ROCm, variables, disk and memory, and whether a build can run on it."""
    from rocmforge.diagnose.doctor import Doctor

    found = Store(home).find(str(build)) if build else None
    examined = Doctor(home, found.variables if found else os.environ, found)
    return Diagnosis(examined.findings(), examined.facts())
