"""The threads that work on images. The libraries release the interpreter while they compute."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from hpcc_dl import machine

_MOST_THREADS = 16  # beyond this they only queue for the interpreter


def for_each_row(work: Callable[[int], None], rows: int) -> None:
    """Calls `work` for each row number, in any order, and returns when all are done."""
    threads = min(_MOST_THREADS, machine.cores())
    waiting = iter(range(rows))

    def take_rows(_: int) -> None:
        for row in waiting:
            work(row)

    if min(threads, rows) <= 1:
        take_rows(0)
    else:
        list(_pool(threads, os.getpid()).map(take_rows, range(min(threads, rows))))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for all callers, which may be threads themselves. A forked process needs its own."""
    return ThreadPoolExecutor(threads, "images")
