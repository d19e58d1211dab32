"""Gives a job the cores of the platform's process that asked for it."""

import os
import socket
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_limits

from hpcc_dl import machine
from hpcc_dl.worker.process import process_at


def take_the_callers(line: socket.socket) -> None:
    """Thor pins each worker to a NUMA node, and a scoring process serves one after another."""
    with suppress(ProcessLookupError):  # the caller has gone
        _move_to(frozenset(os.sched_getaffinity(process_at(line))))


@lru_cache(maxsize=1)
def _move_to(cores: frozenset[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has ended, or a cpuset has the last word
            os.sched_setaffinity(int(thread.name), cores)
    # These counted the whole node's cores as the supervisor imported them.
    threadpool_limits(machine.cores())
    pa.set_cpu_count(machine.cores())
