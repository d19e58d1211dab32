"""One of several targets as a task of its own, and where it lies in the whole task's arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hpcc_dl.records.columns import Array

if TYPE_CHECKING:
    from hpcc_dl.tasks.base import Task

Ops = Any
Tensor = Any


class Part(NamedTuple):
    task: "Task"
    outputs: slice
    targets: slice = slice(0)  # among the `expected`; the column before says whether a row has it
    weight: float = 1.0  # of its loss
    counts: Sequence[float] = ()  # of its classes, among the training rows

    @property
    def name(self) -> str:
        return self.task.fields[0].name

    @property
    def floor(self) -> float:
        """What a perfect model's loss counts as, where a constant guess's is 1.

        An easy class's loss comes from a few rows, and is too noisy to steer the other targets by.
        """
        return 0.1 if self.task.classes else 0.001

    @property
    def rare_shares(self) -> list[float]:
        return self.task.rare_shares(np.array(self.counts))

    def is_known(self, targets: Tensor) -> Tensor:
        return targets[:, self.targets.start - 1]

    def weighed(self, losses: Tensor, targets: Tensor) -> Tensor:
        return losses * (self.is_known(targets) * self.weight)

    def targets_in(self, targets: Tensor, ops: Ops = None) -> Tensor:
        """Without `ops`, they are NumPy's."""
        if not self.task.classes:
            return targets[:, self.targets]
        codes = targets[:, self.targets.start]
        return ops.cast(codes, "int64") if ops else codes.astype(np.int64)

    def outputs_in(self, outputs: Array) -> Array:
        own = outputs[:, self.outputs]
        return np.hstack([1 - own, own]) if self.task.positive else own

    def narrow(self, outputs: Tensor) -> Tensor:
        """The reverse of `outputs_in`."""
        return outputs[:, 1:] if self.task.positive else outputs

    def loss_among(self, name: str | None) -> str | None:
        """The loss that the user has named, if it is this target's. Classes keep cross-entropy."""
        is_open = not self.task.classes and name in self.task.other_losses
        return name if name and (is_open or self.task.is_own_loss(name, None)) else None
