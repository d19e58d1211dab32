"""Spreads column work over threads. NumPy and Arrow release the interpreter while they compute."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from hpcc_dl import machine

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 8  # beyond this they only queue for the interpreter


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. Only a few items are in hand at once, and the first to fail raises first."""
    threads = min(_MOST_THREADS, machine.cores())
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
