"""The network's own inputs, end to end, but for those that it embeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers, Ops, Task, Tensor
from hpcc_dl.tasks.targets import TargetField


@dataclass(frozen=True)
class Reconstruction(Task):
    name = "reconstruction"
    predicts = "its inputs"
    meaning = "The scaled inputs, rebuilt. reconstruction_error is their mean squared error."
    why_no_ensemble = "it reconstructs its inputs, on a scale of its own."

    fields: list[TargetField]  # always empty
    width: int

    @staticmethod
    def accepts(kinds: list[str]) -> bool:
        return not kinds

    @classmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        return cls([], 0)

    def encode(self, chunk: Chunk, problems: Problems) -> None:
        return None

    def with_inputs(self, width: int) -> Self:
        if not width:
            raise DataError(
                "There is nothing to reconstruct: every feature is text or a large category."
            )
        return replace(self, width=width)

    def reconstructed(self, inputs: list[str]) -> list[str]:
        return inputs

    def fits(self, shape: Sequence[int]) -> bool:
        return math.prod(shape) == self.width

    def logits(self, ops: Ops, raw: Tensor, link: str | None) -> Tensor:
        return _flat(ops, raw)

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.mean(ops.square(ops.subtract(logits, targets)), 1)

    def scored(self, ops: Ops, outputs: Tensor, inputs: list[Tensor]) -> Tensor:
        """Each row has its error in front."""
        outputs, errors = self.exported(ops, outputs, "linear", inputs)
        return ops.concatenate([errors[:, None], outputs], 1)

    def answer(self, outputs: Array) -> Answers:
        return Answers([""] * len(outputs), outputs[:, 0], np.zeros(len(outputs)), outputs[:, 1:])

    def badness(self, targets: Array, answers: Answers) -> Array:
        return answers.value

    def mistakes(self, targets: Array, answers: Answers) -> tuple[list[str], list[str], Array]:
        return answers.prediction, answers.prediction, answers.value

    def residuals(self, charts: Any, targets: Array, answers: Answers) -> dict[str, list[str]]:
        return {"": [charts.errors(answers.value)]}

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        outputs, parts = _flat(ops, given), [_flat(ops, part) for part in inputs]
        targets = ops.concatenate(parts, 1) if len(parts) > 1 else parts[0]
        return [outputs, self.loss(ops, outputs, targets)]


def _flat(ops: Ops, values: Tensor) -> Tensor:
    return ops.reshape(values, (-1, math.prod(int(size) for size in values.shape[1:])))
