"""Joins a task's loss to a network's link, the option `loss` and the class weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hpcc_dl.config import MARGIN_LOSSES, loss_name
from hpcc_dl.errors import OptionError
from hpcc_dl.tasks.base import KerasLoss, Ops, RowLoss, Task, Tensor


class Criterion:
    def __init__(
        self,
        task: Task,
        ops: Ops,
        link: str | None,
        loss: str | None,
        keras_loss: Callable[[str], Any],
        own_loss: Callable[[Tensor, Tensor], Tensor] | None,
        smoothing: float = 0.0,
    ) -> None:
        """A `loss` that is named overrules `own_loss`, which the network's author wrote."""
        self.task, self.ops, self._link = task, ops, link
        self._own_loss = None if loss else own_loss
        self._loss: RowLoss = lambda _, logits, targets: task.loss(ops, logits, targets)
        if smoothing:
            self._loss = task.smoothed_loss(ops, smoothing)
        if (name := loss_name(loss)) and not task.is_own_loss(name, link):
            if name not in task.other_losses:
                raise OptionError(f"loss: {name} does not suit the task, which is {task.name}.")
            named = KerasLoss(name, keras_loss(name), name in MARGIN_LOSSES and link is None)
            named = _smoothed(named, smoothing) if smoothing else named
            self._loss = task.named_loss(ops, named, link)
        if self._own_loss and smoothing:
            raise OptionError(
                "label smoothing: expected a cross-entropy, but the network has a loss of its "
                "own. Smooth the labels in that, or overrule it with the option loss."
            )
        self._weights = self._tilt = None
        if task.class_weights:
            self.check_can_weigh("class weights")
            self._weights = ops.array(task.class_weights, "float32")
            # Weights tilt the best answer by their logarithm. Adding that tilt in the loss leaves
            # the network to learn the untilted one, so its probabilities need no correction.
            self._tilt = ops.log(self._weights)

    def outputs(self, raw: Tensor) -> Tensor:
        return self.task.activate(self.ops, self._logits(raw))

    def losses(self, raw: Tensor, targets: Tensor, tilt: Tensor | None = None) -> Tensor:
        """Each row's loss, as it is reported."""
        if self._own_loss:
            return self._own_loss(raw, targets)
        logits = self._logits(raw)
        return self._loss(raw, logits if tilt is None else logits + tilt, targets)

    def training_losses(self, raw: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss under the class weights."""
        losses = self.losses(raw, targets, self._tilt)
        return losses if self._weights is None else losses * self.ops.take(self._weights, targets)

    def hits(self, raw: Tensor, targets: Tensor) -> Tensor | None:
        return self.task.hits(self.ops, self._logits(raw), targets, self._tilt)

    def scaled(self, raw: Tensor, scale: float) -> Tensor:
        """Outputs that are so many times as far from a tie, which class weights move off 0."""
        if (tilt := self._tilt) is None:
            return raw * scale
        return raw * scale + (scale - 1) * (tilt[1] - tilt[0] if raw.shape[-1] == 1 else tilt)

    def check_can_weigh(self, weights: str) -> None:
        if not getattr(self._own_loss, "is_by_row", True):
            raise OptionError(
                f"model.custom, loss: {weights} need a number for each row, but it gives one for "
                'the whole batch. Leave out its mean, or pass reduction="none".'
            )

    def _logits(self, raw: Tensor) -> Tensor:
        return self.task.logits(self.ops, raw, self._link)


def _smoothed(loss: KerasLoss, share: float) -> KerasLoss:
    if not loss.name.endswith("crossentropy"):
        raise OptionError(
            f"label smoothing: expected a cross-entropy, but the loss is {loss.name}."
        )
    return loss._replace(function=partial(loss.function, label_smoothing=share))
