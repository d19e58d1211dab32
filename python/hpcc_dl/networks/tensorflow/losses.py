"""What `training.objectives.Objective` computes for a training step, in Keras's own operations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops


@dataclass(frozen=True)
class Recipe:
    """See `Objective.recipe`."""

    task: str
    link: str | None
    is_own: bool
    name: str | None
    takes_scores: bool
    scale: list[list[float]] | None
    class_weights: list[float] | None
    threshold: float

    @property
    def has_classes(self) -> bool:
        return self.task in ("binary", "multiclass")

    def losses(self, raw: Any, expected: Any, own: Callable[[Any, Any], Any] | None) -> Any:
        if own and self.is_own:
            losses = own(raw, expected)
        elif self.has_classes:
            losses = self._class_losses(raw, expected)
        else:
            losses = self._value_losses(ops.reshape(raw, ops.shape(expected)), expected)
        return losses * ops.take(self.class_weights, expected) if self.class_weights else losses

    def hits(self, raw: Any, expected: Any) -> Any:
        if self.task == "multilabel":
            return ops.all(ops.equal(ops.sigmoid(raw) >= self.threshold, expected), 1)
        if self.task == "binary":
            return ops.equal(ops.softmax(self._logits(raw))[:, 1] >= self.threshold, expected > 0)
        if self.task == "multiclass":
            return ops.equal(ops.argmax(self._tilted(raw), 1), expected)
        return ops.ones(ops.shape(raw)[:1])

    def _logits(self, raw: Any) -> Any:
        if raw.shape[1] == 1:
            return ops.pad(raw, [(0, 0), (1, 0)])
        return ops.log_sigmoid(raw) if self.link == "sigmoid" else raw

    def _tilted(self, raw: Any) -> Any:
        return self._logits(raw) + (ops.log(self.class_weights) if self.class_weights else 0.0)

    def _class_losses(self, raw: Any, classes: Any) -> Any:
        logits, width = self._tilted(raw), raw.shape[1]
        if not self.name:
            return ops.sparse_categorical_crossentropy(classes, logits, from_logits=True)
        outputs = ops.softmax(logits)
        if not self.class_weights and (self.takes_scores or self.link == "sigmoid"):
            outputs = raw if self.takes_scores else ops.sigmoid(raw)
        one_hot = ops.one_hot(classes, logits.shape[1])
        return keras.losses.get(self.name)(one_hot[:, -width:], outputs[:, -width:])

    def _value_losses(self, raw: Any, expected: Any) -> Any:
        expected, has_labels = ops.cast(expected, "float32"), self.task == "multilabel"
        if not self.name and has_labels:
            return ops.mean(ops.binary_crossentropy(expected, raw, from_logits=True), 1)
        pair = [expected, ops.sigmoid(raw) if has_labels and not self.takes_scores else raw]
        if self.scale:
            pair = [part * self.scale[1] + self.scale[0] for part in pair]
        return keras.losses.get(self.name or "mse")(*pair)
