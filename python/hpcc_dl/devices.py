"""Chooses where a job runs, and readies the process for it."""

import ctypes
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache

import torch

from hpcc_dl import crowding, gpus, machine
from hpcc_dl.errors import OptionError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_claim_for_life = cache(gpus.claim)  # as CUDA holds memory on a GPU until the process ends


def ready() -> None:
    """Keeps to one thread for now: a fork of a process that has started OpenMP's would hang."""
    # Threads inherit this setting, so it must come before torch starts any.
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)


def obstacle() -> str:
    """Why this node's GPUs cannot be used, and the remedy. Asking does not start CUDA."""
    return " ".join(gpus.obstacle(gpus.build_named(torch.version.cuda), gpus.visible()) or ())


def gpu_count() -> int:
    """PyTorch also counts cards that it has no code for, and fails on them at the first step."""
    return torch.cuda.device_count() if torch.cuda.is_available() and not obstacle() else 0


def choose(wanted: str) -> torch.device:
    """`wanted` is auto, cpu or gpu."""
    ready()
    share_cores(1)
    if wanted != "cpu" and gpu_count():
        if not torch.cuda.is_initialized():  # or this process already has its own
            _take_gpu(range(gpu_count()))
        return torch.device("cuda", torch.cuda.current_device())
    if wanted == "gpu":
        absent = f"device: expected a GPU, but PyTorch {torch.__version__} finds none."
        raise OptionError(f"{absent} {obstacle()}".rstrip())
    return torch.device("cpu")


@contextmanager
def taken(choices: range, cores: Collection[int], sharing: int) -> Iterator[torch.device]:
    """Keeps this worker to its own cores, in a container where its job has `sharing` workers.

    It takes one of the GPUs in `choices`, if there are any. Its number of threads takes no account
    of other jobs, since that number decides the order in which sums are rounded.
    """
    before = os.sched_getaffinity(0)
    # A container with a quota sees the cores of other containers too, so none is its own.
    has_quota = machine.allowed_cores() < len(before)
    with suppress(OSError):  # a scheduler's cgroup has the last word
        os.sched_setaffinity(0, before if has_quota else cores)
    share_cores(sharing if has_quota else 1)
    torch.set_num_threads(min(torch.get_num_threads(), len(cores)))
    try:
        with crowding.giving_way() if torch.get_num_threads() > 1 else nullcontext():
            yield _take_gpu(choices) if choices else torch.device("cpu")
    finally:
        os.sched_setaffinity(0, before)


def _take_gpu(choices: range) -> torch.device:
    gpu, _ = _claim_for_life(choices)
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


def share_cores(jobs: int) -> None:
    """Takes one job's share of the cores. Threads that outnumber them spin against each other."""
    torch.set_num_threads(max(1, machine.cores() // max(1, jobs)))


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def tf32() -> Iterator[None]:
    """Lets a GPU round float32 to 11 bits as it multiplies matrices."""
    products = torch.backends.cuda.matmul
    # torch has two names for this. Only the new is always safe to read, and only the old sets both.
    before, products.allow_tf32 = products.fp32_precision == "tf32", True
    try:
        yield
    finally:
        products.allow_tf32 = before


def name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def has_room(device: torch.device, size: int) -> bool:
    """Whether data of this many bytes can stay on the device and leave room to train."""
    return device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 2


def keep_freed_memory() -> None:
    """Stops glibc from returning each step's buffers to the system, only to fault them in again."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
