"""The learning rate's schedule, and when a run ends: by its epochs, its time or early stopping."""

import math

from hpcc_dl.config import LOWER_IS_BETTER, FitOptions
from hpcc_dl.errors import TrainingError
from hpcc_dl.training.state import State

_PLATEAU_EPOCHS, _PLATEAU_FACTOR = 2, 0.3


def is_better_lower(monitor: str) -> bool:
    return monitor in LOWER_IS_BETTER


class Schedule:
    def __init__(self, options: FitOptions, steps_an_epoch: int, state: State) -> None:
        if not (options.epochs and options.learning_rate):
            raise ValueError("The options have not been settled.")
        self._options, self._first_rate, self._state = options, options.learning_rate, state
        self.epochs, self.steps_an_epoch = options.epochs, steps_an_epoch
        self.steps, self.budget = self.epochs * steps_an_epoch, 60 * (options.minutes or math.inf)
        # The workers agree on this, so that all reckon the same time for a step that lies ahead.
        self.seconds_a_step = 0.0

    def rate(self, step: int) -> float:
        state, done = self._state, min(1.0, step / self.steps)
        if self._options.minutes:  # the rate falls all the way in whichever ends first
            seconds = state.seconds + self.seconds_a_step * (step - state.steps)
            done = min(1.0, max(done, seconds / self.budget))
        warmup, slowing = self._options.warmup or 0.0, 1 + self._options.decay * step
        if done < warmup:  # so that the first step is not wasted, each has the rate at its end
            return self._first_rate * min(1.0, (done + 1 / self.steps) / warmup) / slowing
        done = (done - warmup) / (1 - warmup)
        factor = {
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "linear": 1 - done,
            "plateau": state.plateau_factor,
            "constant": 1.0,
        }[self._options.schedule]
        return self._first_rate * factor / slowing

    def is_finished(self) -> bool:
        state = self._state
        return not state.totals.steps and (
            len(state.history) >= self.epochs
            or state.seconds >= self.budget
            or state.stale_epochs >= (self._options.patience or math.inf)
        )

    def end_epoch(self) -> None:
        """Judges the last epoch of the history, for early stopping and the plateau schedule."""
        state, sign = self._state, 1 if is_better_lower(self._options.monitor) else -1
        scores = [sign * (epoch.monitored or 0.0) for epoch in state.history]
        state.stale_epochs = len(scores) - 1 - scores.index(min(scores))
        # Of epochs that tie, the latest has trained longest.
        if scores[-1] <= min(scores):
            state.best_epoch = len(scores)
            if self._options.patience:
                state.best_weights = {name: w.detach().clone() for name, w in state.weights.items()}
        if state.stale_epochs and state.stale_epochs % _PLATEAU_EPOCHS == 0:
            state.plateau_factor *= _PLATEAU_FACTOR

    def check_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} in epoch "
                f"{self._state.epoch}. The learning rate of {self._first_rate:g} may be too high "
                f"for {self._options.optimizer}."
            )
