"""What training tells its caller as it goes."""

from dataclasses import dataclass
from typing import Protocol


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

    def line(self, epochs: int) -> str:
        figures = {
            "loss": self.loss,
            "accuracy": self.accuracy,
            "validation loss": self.validation_loss,
            "validation accuracy": self.validation_accuracy,
        }
        known = [f"{name} {value:.4f}" for name, value in figures.items() if value is not None]
        speed = f"{self.seconds:.1f} s, {self.rows_per_second:,.0f} rows/s"
        return f"Epoch {self.epoch}/{epochs}: {', '.join(known)}; {speed}"


class Listener(Protocol):
    started: float  # when the job was asked for, by `time.perf_counter`

    def step(self, done: int, total: int) -> None:
        """Called after every step."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...
