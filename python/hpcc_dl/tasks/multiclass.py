"""One of three classes or more."""

from typing import Any

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Ops, Tensor
from hpcc_dl.tasks.single_label import SingleLabel


class Multiclass(SingleLabel):
    name = "multiclass"
    meaning = "Each class's probability. The one chosen has the most, times its class weight."

    def with_labels(self, labels: list[str]) -> "Multiclass":
        return Multiclass(self.fields, labels, self.weights + [1.0] * (len(labels) - self.width))

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)

    def hits(self, ops: Ops, logits: Tensor, targets: Tensor, tilt: Tensor | None) -> Tensor:
        return ops.equal(ops.argmax(logits if tilt is None else logits + tilt, 1), targets)

    def decide(self, probabilities: Array) -> Array:
        return np.asarray((probabilities * np.array(self.weights, np.float32)).argmax(axis=1))

    def value_columns(self, outputs: Array) -> Array:
        return self.decide(outputs)

    def averaged(self, is_met: Array) -> Array:
        return np.flatnonzero(is_met)

    def legend(self) -> dict[str, Any]:
        return {"classes": self.labels, "class_weights": self.weights}
