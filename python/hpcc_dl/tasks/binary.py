"""One of two classes. The second is the positive one, and a single output may stand for it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Ops, Tensor
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.single_label import SingleLabel
from hpcc_dl.tasks.spelling import is_first_positive


class Binary(SingleLabel):
    name = "binary"
    meaning = "Each class's probability. The second is chosen if it reaches the threshold."

    @property
    def positive(self) -> int:
        return 1

    def with_labels(self, labels: list[str]) -> SingleLabel:
        if len(labels) == 2:
            return self
        return Multiclass(self.fields, self.labels, self.weights).with_labels(labels)

    def with_positive_last(self, chunks: list[Chunk]) -> Self:
        """For one that is newly fitted, and so has its classes sorted."""
        counts = np.bincount(self.encode_all(chunks), minlength=2).tolist()
        is_turned = is_first_positive(self.labels, counts)
        return replace(self, labels=self.labels[::-1]) if is_turned else self

    def with_class_weights(self, wanted: str, counts: Array) -> Self:
        task = super().with_class_weights(wanted, counts)
        return task.with_threshold(task.weights[0] / sum(task.weights))

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, threshold=threshold)

    def head(self, units: int | None, activation: str | None) -> tuple[int, str | None]:
        units = units or (1 if activation == "sigmoid" else 2)
        return units, activation or ("sigmoid" if units == 1 else "softmax")

    def fits(self, shape: Sequence[int]) -> bool:
        return list(shape) in ([1], [2])

    def logits(self, ops: Ops, raw: Tensor, link: str | None) -> Tensor:
        if raw.shape[1] == 1:
            return ops.concatenate([ops.zeros_like(raw), raw], 1)
        return super().logits(ops, raw, link)

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)

    def is_own_loss(self, name: str, link: str | None) -> bool:
        return name in self.own_losses or (name == "binary_crossentropy" and link != "sigmoid")

    def hits(self, ops: Ops, logits: Tensor, targets: Tensor, tilt: Tensor | None) -> Tensor:
        return ops.equal(self.activate(ops, logits)[:, 1] >= self.threshold, targets)

    def decide(self, probabilities: Array) -> Array:
        return (probabilities[:, 1] >= self.threshold).astype(np.int64)

    def value_columns(self, outputs: Array) -> Array:
        return np.ones(len(outputs), int)

    def averaged(self, is_met: Array) -> Array:
        return np.array([1])

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        if given.shape[1] == 2:
            return super().exported(ops, given, ending, inputs)
        positive = given if ending == "sigmoid" else ops.sigmoid(given)
        return [ops.concatenate([ops.subtract(1.0, positive), positive], -1)]

    def legend(self) -> dict[str, Any]:
        return {"classes": self.labels, "threshold": self.threshold}
