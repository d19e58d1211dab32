"""What this process may use of the machine that it runs on."""

import math
import os
from contextlib import suppress
from pathlib import Path


def cores() -> int:
    """How many threads are worth running. OMP_NUM_THREADS overrules the count."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(stated)) if stated.isdecimal() else allowed_cores()


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or fewer where its container has a quota."""
    usable = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # the other version of cgroups, or no quota
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(usable, math.ceil(quota / period))
    return usable
