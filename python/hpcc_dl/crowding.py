"""Makes PyTorch's threads give way while something else wants their cores.

An OpenMP thread spins for a while before it sleeps, which is fastest on an idle node. On a crowded
one it spins for a partner that is not running, and two jobs together do a third of one's work.
Running fewer threads would round sums otherwise, so a seed's result would depend on the neighbours.

OpenMP reads its spin count only as it loads. But it hardly spins while it has more threads than the
node has cores, as the manual of GOMP_SPINCOUNT says. So a team of sleeping threads is the switch.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_CROWDED = 0.1  # the share of its time that a thread waits for a core
_SECONDS_TO_NOTICE, _SECONDS_TO_RESUME = 0.2, 1.0


@contextmanager
def giving_way() -> Iterator[None]:
    """For the thread that will compute."""
    statistics = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    is_done = threading.Event()

    def waited() -> float:
        with suppress(FileNotFoundError):  # a kernel that does not count
            return int(statistics.read_text().split()[1]) / 1e9
        return 0.0

    def is_crowded(seconds: float) -> bool:
        before = waited()
        return not is_done.wait(seconds) and waited() - before > _CROWDED * seconds

    def hold_a_team() -> None:
        """A team lasts as long as the thread that started it. This one's only work is getpid."""
        openmp = ctypes.CDLL(torch._C.__file__)
        openmp.GOMP_parallel(openmp.getpid, None, (os.cpu_count() or 1) + 1, 0)
        while is_crowded(_SECONDS_TO_RESUME):
            pass

    def watch() -> None:
        while not is_done.is_set():
            if is_crowded(_SECONDS_TO_NOTICE):
                _started(hold_a_team).join()

    watcher = _started(watch)
    try:
        yield
    finally:
        is_done.set()
        watcher.join()


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
