"""The course of a run: how its rate falls, which epoch is its best, and when it ends."""

import math

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import TrainingError
from hpcc_dl.training.state import State

_LOWER_IS_BETTER = ("loss", "mae", "rmse")
_PLATEAU_EPOCHS, _PLATEAU_FACTOR = 2, 0.3


def is_better_lower(monitor: str) -> bool:
    return monitor in _LOWER_IS_BETTER


class Schedule:
    def __init__(self, options: FitOptions, steps_an_epoch: int) -> None:
        if not (options.epochs and options.learning_rate):
            raise ValueError("The options have not been settled.")
        self._options, self._first_rate = options, options.learning_rate
        self.epochs, self.steps = options.epochs, options.epochs * steps_an_epoch
        self.budget = 60 * (options.minutes or math.inf)

    def rate(self, state: State, steps: int, seconds: float) -> float:
        """The learning rate after this much training."""
        # Under a time budget the schedule runs its whole course in whichever ends first.
        done = min(1.0, max(steps / self.steps, seconds / self.budget))
        factor = {
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "linear": 1 - done,
            "plateau": state.plateau_factor,
            "constant": 1.0,
        }[self._options.schedule]
        return self._first_rate * factor / (1 + self._options.decay * steps)

    def is_finished(self, state: State) -> bool:
        return not state.totals.steps and (
            len(state.history) >= self.epochs
            or state.seconds >= self.budget
            or state.stale_epochs >= (self._options.patience or math.inf)
        )

    def note_epoch(self, state: State) -> None:
        """Judges the last epoch of the history."""
        sign = 1 if is_better_lower(self._options.monitor) else -1
        scores = [sign * (epoch.monitored or 0.0) for epoch in state.history]
        state.stale_epochs = len(scores) - 1 - scores.index(min(scores))
        # Of epochs that tie, the latest has trained longest.
        if scores[-1] <= min(scores):
            state.best_epoch = len(scores)
            if self._options.patience:
                state.best_weights = {name: w.detach().clone() for name, w in state.weights.items()}
        if state.stale_epochs and state.stale_epochs % _PLATEAU_EPOCHS == 0:
            state.plateau_factor *= _PLATEAU_FACTOR

    def check_finite(self, what: str, value: float, epoch: int) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} in epoch {epoch}. "
                f"The learning rate of {self._first_rate:g} may be too high for "
                f"{self._options.optimizer}."
            )
