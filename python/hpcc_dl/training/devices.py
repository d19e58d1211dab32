"""Chooses where a job runs, and readies the process for it."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

import torch

from hpcc_dl.errors import OptionError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose(wanted: str) -> torch.device:
    """`wanted` is auto, cpu or gpu."""
    # Threads inherit this setting, so it must come before torch starts any.
    torch.set_flush_denormal(True)
    share_cores(1)
    if wanted != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if wanted == "gpu":
        raise OptionError(f"device: expected a GPU, but PyTorch {torch.__version__} finds none.")
    return torch.device("cpu")


def share_cores(jobs: int) -> None:
    """Takes one job's share of the cores. Threads that outnumber them spin against each other."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(stated) if stated.isdecimal() else allowed_cores()
    torch.set_num_threads(max(1, cores // max(1, jobs)))


def name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def has_room(device: torch.device, size: int) -> bool:
    """Whether data of this many bytes can stay on the device and leave room to train."""
    return device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 2


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or fewer where its container has a quota."""
    cores = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # the other version of cgroups, or no quota
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def keep_freed_memory() -> None:
    """Stops glibc from returning each step's buffers to the system, only to fault them in again."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
