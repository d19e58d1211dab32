"""The one interface behind which workers combine what they learn."""

from typing import Protocol

from torch import Tensor

from hpcc_dl.networks.interface import Network
from hpcc_dl.training.gradients import Ready
from hpcc_dl.training.optimizers import OptimizerState


class Steps(Protocol):
    """What a strategy can have this worker do. Steps are numbered through the run, from 0."""

    @property
    def network(self) -> Network: ...

    @property
    def optimizer_state(self) -> OptimizerState: ...

    @property
    def rows(self) -> int:
        """How many this worker has learnt from in this stretch."""

    @property
    def has_rows(self) -> bool: ...

    def rate(self, step: int) -> float: ...

    def gradients(self, step: int, summing: Ready | None = None) -> list[Tensor] | None:
        """Those of its next batch, or None if it has no rows in this step.

        With `summing`, the workers' gradients add up to those of the whole batch.
        """

    def apply(self, step: int, gradients: list[Tensor], boost: float = 1.0) -> None:
        """Moves its own weights, at the step's rate times `boost`."""


class Strategy(Protocol):
    # Where workers go at their own pace, the rows in each one's batch. None where they go in step,
    # and share out the global batch.
    own_batch: int | None

    def run(self, steps: Steps, stretch: range) -> None:
        """Takes a stretch of steps, after which every worker holds the same weights."""


class Alone:
    own_batch: int | None = None

    def run(self, steps: Steps, stretch: range) -> None:
        for step in stretch:
            learn(steps, step)


def learn(steps: Steps, step: int, boost: float = 1.0) -> None:
    """A step on this worker's own rows and weights."""
    if gradients := steps.gradients(step):
        steps.apply(step, gradients, boost)
