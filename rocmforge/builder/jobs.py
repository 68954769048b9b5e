"""How many compilers fit this machine."""

import os
import re
from pathlib import Path

# The largest compiler process seen for each backend, with room to spare.
BYTES_PER_JOB = {"cpu": 1 << 30, "hip": 5 << 28, "vulkan": 3 << 30}


def available_memory() -> int:
    """The bytes that are free, within the limits of our control groups."""
    available = re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())
    limits = [int(available[1]) << 10] if available else []
    for group in re.findall(r"(?m)^0::/(.*)$", Path("/proc/self/cgroup").read_text()):
        for folder in (Path(group), *Path(group).parents):
            limit = Path("/sys/fs/cgroup", folder, "memory.max")
            if limit.exists() and (text := limit.read_text().strip()).isdecimal():
                limits.append(int(text))
    return min(limits)


def fitting(backends: tuple[str, ...], memory: int | None = None) -> int:
    """How many compilers for these backends fit the cores and the memory."""
    per_job = max(BYTES_PER_JOB[backend] for backend in backends)
    return max(1, min(len(os.sched_getaffinity(0)), (memory or available_memory()) // per_job))
