"""Feeds a worker's batches to its learner, as a strategy asks for steps."""

import time
from collections.abc import Generator, Iterable

from torch import Tensor

from hpcc_dl.data.loader import Batch, Loader
from hpcc_dl.data.sampler import BatchIndices
from hpcc_dl.progress import Listener
from hpcc_dl.training.fast_paths import Learner
from hpcc_dl.training.gradients import Ready
from hpcc_dl.training.schedule import Schedule
from hpcc_dl.training.state import State

# Reading the loss makes the host wait for the device, so it is looked at only this often.
_STEPS_BETWEEN_CHECKS = 256

Feed = Generator[tuple[BatchIndices, Batch | None], None, None]


def feed(loader: Loader, passes: Iterable[list[BatchIndices]], epoch: int) -> Feed:
    for turns in passes:
        batches = loader.batches([turn.positions for turn in turns if len(turn.positions)], epoch)
        for turn in turns:
            yield turn, next(batches) if len(turn.positions) else None
        next(batches, None)  # lets the source finish its pass


class Stepper:
    """The `Steps` of one stretch."""

    def __init__(
        self,
        learner: Learner,
        batches: Feed,
        state: State,
        schedule: Schedule,
        listener: Listener,
        *,
        seed: int,
        pace: float,
        has_rows: bool,
    ) -> None:
        """`pace` is the seconds a step that the workers have agreed to reckon with."""
        self._learner, self._batches, self._listener = learner, batches, listener
        self._state, self._schedule, self._seed, self._pace = state, schedule, seed, pace
        self._seconds = state.seconds
        self.network, self.optimizer_state = learner.network, state.optimizer
        self.has_rows, self.rows, self.waited = has_rows, 0, 0.0

    def rate(self, step: int) -> float:
        seconds = self._seconds + self._pace * (step - self._state.steps)
        return self._schedule.rate(self._state, step, seconds)

    def gradients(self, step: int, summing: Ready | None = None) -> list[Tensor] | None:
        self._listener.step(step + 1, self._schedule.steps)
        asked = time.perf_counter()
        turn, batch = next(self._batches)
        self.waited += time.perf_counter() - asked
        if step % _STEPS_BETWEEN_CHECKS == _STEPS_BETWEEN_CHECKS - 1:
            epoch = len(self._state.history) + 1
            self._schedule.check_finite("loss", self._learner.totals.sums()[0].item(), epoch)
        if batch is None:
            return None
        self.rows += len(turn.positions)
        # Random numbers follow from the step alone, so a checkpoint need hold none.
        self._learner.reseed((self._seed + step) % 2**32)
        return self._learner.gradients(batch, turn.share if summing else 1.0, summing)

    def apply(self, step: int, gradients: list[Tensor], boost: float = 1.0) -> None:
        self._learner.apply(self.optimizer_state, gradients, boost * self.rate(step))
