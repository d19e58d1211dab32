"""Joins a task's loss to a network's link, the option `loss` and the class weights."""

from collections.abc import Callable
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
    ) -> None:
        """A `loss` that is named overrules `own_loss`, which the network's author wrote."""
        self.task, self.ops, self._link = task, ops, link
        self._own_loss = None if loss else own_loss
        self._named: RowLoss | None = None
        if (name := loss_name(loss)) and not task.is_own_loss(name, link):
            if name not in task.other_losses:
                raise OptionError(f"loss: {name} does not suit the task, which is {task.name}.")
            named = KerasLoss(name, keras_loss(name), name in MARGIN_LOSSES and link is None)
            self._named = task.named_loss(ops, named, link)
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
        logits = self._logits(raw) if tilt is None else self._logits(raw) + tilt
        if self._named:
            return self._named(raw, logits, targets)
        return self.task.loss(self.ops, logits, targets)

    def training_losses(self, raw: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss under the class weights."""
        losses = self.losses(raw, targets, self._tilt)
        return losses if self._weights is None else losses * self.ops.take(self._weights, targets)

    def gradient(self, raw: Tensor, targets: Tensor) -> Tensor | None:
        """That of each row's training loss by its raw outputs, if it has a closed form."""
        if self._own_loss or self._named or self._weights is not None:
            return None
        return self.task.loss_gradient(raw, targets, self._link)

    def hits(self, raw: Tensor, targets: Tensor) -> Tensor | None:
        return self.task.hits(self.ops, self._logits(raw), targets, self._tilt)

    def check_can_weigh(self, weights: str) -> None:
        if not getattr(self._own_loss, "is_by_row", True):
            raise OptionError(
                f"model.custom, loss: {weights} need a number for each row, but it gives one for "
                'the whole batch. Leave out its mean, or pass reduction="none".'
            )

    def _logits(self, raw: Tensor) -> Tensor:
        return self.task.logits(self.ops, raw, self._link)
