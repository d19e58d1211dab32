"""Shows training's progress on standard error."""

import os
import sys
import time
from typing import NoReturn

from tqdm import tqdm


class Terminal:
    """A `Listener`. The bar appears only on a terminal."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self._bar: tqdm[NoReturn] | None = None

    def step(self, done: int, total: int) -> None:
        if self._bar is None:
            self._bar = tqdm(total=total, unit="step", leave=False, disable=None)
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def note(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    detail = note

    def warn(self, text: str) -> None:
        self.note(f"Warning: {text}")

    def abandon(self, fault: str) -> NoReturn:
        print(f"hpcc-dl: {fault}", file=sys.stderr, flush=True)
        os._exit(1)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
