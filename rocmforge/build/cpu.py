"""Which of ggml's CPU switches a build gets."""

import platform
import re
from pathlib import Path

from rocmforge.errors import InputError
from rocmforge.home import knowledge


def native() -> tuple[str, ...]:
    with Path("/proc/cpuinfo").open() as info:
        flags = set(next((line for line in info if re.match(r"flags\s*:", line)), "").split())
    return tuple(name for name, needs in knowledge("cpu")["features"].items() if flags.issuperset(needs))


def features(cpu: str) -> tuple[str, ...]:
    if platform.machine() != "x86_64":
        raise InputError(f"rocmforge builds for x86-64, and this machine is {platform.machine()}")
    level, *more = cpu.split("+")
    return (*(native() if level == "native" else knowledge("cpu")["levels"][level]), *more)
