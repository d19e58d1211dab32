"""What training tells its caller as it goes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, Protocol

_NOTES = 10


@dataclass(frozen=True)
class Epoch:
    """A row of a model's history. A figure that the task or the split lacks is None."""

    epoch: int
    loss: float
    accuracy: float | None
    validation_loss: float | None
    validation_accuracy: float | None
    monitored: float | None  # the validation metric that early stopping watches
    learning_rate: float  # at the epoch's last step
    seconds: float
    rows_per_second: float
    waiting_share: float = 0.0  # of the time in training, spent waiting for data
    exchange_share: float = 0.0  # and spent waiting for other workers
    validation_seconds: float = 0.0

    def line(self, epochs: int) -> str:
        figures = {
            "loss": self.loss,
            "accuracy": self.accuracy,
            "validation loss": self.validation_loss,
            "validation accuracy": self.validation_accuracy,
        }
        known = [f"{name} {value:.4f}" for name, value in figures.items() if value is not None]
        speed = f"{self.seconds:.1f} s, {self.rows_per_second:,.0f} rows/s"
        for share, what in ((self.waiting_share, "data"), (self.exchange_share, "other workers")):
            speed += f", {share:.0%} waiting for {what}" if share >= 0.1 else ""
        return f"Epoch {self.epoch}/{epochs}: {', '.join(known)}; {speed}"


class Listener(Protocol):
    started: float  # when the job was asked for, by `time.perf_counter`

    def step(self, done: int, total: int) -> None:
        """Called at every step."""

    def note(self, text: str) -> None: ...

    def detail(self, text: str) -> None:
        """A note that only a terminal has room for."""

    def warn(self, text: str) -> None: ...

    def abandon(self, fault: str) -> NoReturn:
        """Reports a fault and ends the process, whose main thread may be stuck."""


class SilentListener:
    """That of a worker that leaves the telling to another."""

    def __init__(self, abandon: Callable[[str], NoReturn]) -> None:
        self.started, self._abandon = time.perf_counter(), abandon

    def step(self, done: int, total: int) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    detail = warn = note

    def abandon(self, fault: str) -> NoReturn:
        self._abandon(fault)


def tell(listener: Listener, text: str, done: int, total: int, is_last: bool = False) -> None:
    """Notes ten of a run's lines. They grow ever further apart, since it may well stop early."""
    mark = 1
    for left in range(_NOTES - 1, 0, -1):
        if mark < done:
            mark = max(mark + 1, round(mark * (total / mark) ** (1 / left))) if mark > 1 else 2
    (listener.note if is_last or mark == done else listener.detail)(text)


def only_first(listener: Listener, rank: int) -> Listener:
    """What all the workers know, the first one tells."""
    return SilentListener(listener.abandon) if rank else listener
