"""What this process may use of the machine that it runs on."""

import ctypes
import math
import os
import re
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from hpcc_dl import pod

REQUEST = "HPCC_DL_REQUESTED_CORES"  # the supervisor sets it, from the Helm chart
# The files of limits and of usage, and how memory.stat starts its totals: cgroups 2, then 1.
_CGROUP_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}
_PR_SET_PDEATHSIG = 1
_LEAST_IN_A_POD, _SPARE_IN_A_POD = 128 * 2**20, 200 * 2**20


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def processor() -> set[str]:
    """The words that describe it, such as its maker and its instruction sets."""
    return set(Path("/proc/cpuinfo").read_text().split())


def cores() -> int:
    """How many threads are worth running. OMP_NUM_THREADS overrules the count."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(stated)) if stated.isdecimal() else allowed_cores()


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or fewer where its container has a quota."""
    return min(len(os.sched_getaffinity(0)), quota(cgroup))


def quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that its container is limited to, or has asked for."""
    return min(_cpu_limit(cgroup), int(os.environ.get(REQUEST, sys.maxsize)))


@cache  # reading it would take a twentieth of a Roxie request
def _cpu_limit(cgroup: Path) -> int:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # the other version of cgroups, or no quota
            time, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if time > 0:
                return math.ceil(time / period)
    return sys.maxsize


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can take without taking any that Thor has reserved."""
    unused = unused_memory(root)
    # Two Thors on one node can reserve more than there is, and neither then uses all its share.
    # A container has one worker, which by default reserves nine tenths of it.
    least = min(unused // 10, _LEAST_IN_A_POD if pod.is_here() else sys.maxsize)
    return min(max(unused - thor_reservation(root), least), _own_allowance(root))


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can take now, within its container's limits and its own."""
    return min(unused_memory(root), _own_allowance(root))


def thor_reservation(root: Path = Path("/")) -> int:
    """The bytes that this node's Thor workers have reserved and not yet touched.

    The system counts them as free. A worker reserves its heap when it runs its first job.
    """
    reserved = 0
    for process in (root / "proc").glob("[0-9]*"):
        with suppress(OSError, KeyError):  # it has just ended
            if (process / "comm").read_bytes().startswith(b"thorslave") and _is_near(process):
                sizes = _sizes(process / "status")
                reserved += max(0, _heap(process, sizes["VmData"]) - sizes["RssAnon"])
    return reserved


def mapped_memory() -> int:
    """The bytes of mapped files that count as this process's resident memory."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * resource.getpagesize()


def _heap(process: Path, mapped: int) -> int:
    """Its largest mapping. From HPCC 10.2, jemalloc maps more beside it, which stays unused."""
    with suppress(OSError):  # only the process's own user may look
        spans = re.findall(rb"^(\w+)-(\w+) rw-p", (process / "maps").read_bytes(), re.MULTILINE)
        return max((int(end, 16) - int(start, 16) for start, end in spans), default=0)
    return mapped


def _is_near(process: Path) -> bool:
    """A pod may show its other containers' processes, which have limits of their own."""
    own = process.with_name("self")
    return not pod.is_here() or (process / "cgroup").read_text() == (own / "cgroup").read_text()


def unused_memory(root: Path = Path("/")) -> int:
    """The bytes that are left on the node, or under its container's limit.

    A pod keeps some spare, as reaching its limit kills all its container's processes.
    """
    node, spare = _sizes(root / "proc/meminfo"), _SPARE_IN_A_POD if pod.is_here() else 0
    limits = [(node["MemTotal"], node["MemAvailable"]), *_cgroup_limits(root)]
    return max(0, min(left - min(spare, most // 10) for most, left in limits))


def _cgroup_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Each limit on this process's cgroup and on those above it, and what is left under it."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limits, usage, prefix = _CGROUP_FILES[controllers]
        # A container may see its own group as the top, under a path that is the host's.
        own = Path(group.lstrip("/"))
        for place, limit in product([own, *own.parents], limits):
            folder = root / "sys/fs/cgroup" / controllers / place
            with suppress(OSError, ValueError):  # no such group here, or no limit
                most, used = (int((folder / name).read_text()) for name in (limit, usage))
                yield most, most - used + _cached(folder, prefix)


def _cached(group: Path, prefix: str) -> int:
    """What the kernel gives back before it kills anything: the contents and the names of files."""
    sizes = _sizes(group / "memory.stat")
    contents = sum(sizes.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
    with suppress(OSError):  # cgroups 1 counts the names with the little else that is the kernel's
        return contents + int((group / "memory.kmem.usage_in_bytes").read_text())
    return contents + sizes.get("slab_reclaimable", 0)


def _own_allowance(root: Path) -> int:
    """What is left under `ulimit -d` and `-v`, which batch schedulers set."""
    sizes, headroom = _sizes(root / "proc/self/status"), [sys.maxsize]
    for kind, used in ((resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize")):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            headroom.append(max(0, most - sizes[used]))
    return min(headroom)


def _sizes(path: Path) -> dict[str, int]:
    """Reads the kernel's lines of a name and a size, such as `MemAvailable: 512 kB`."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", path.read_text(errors="replace"), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in lines}
