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
        name, parts = loss_name(loss), task.parts
        self._parts = [
            (
                part,
                Criterion(
                    part.task,
                    ops,
                    link,
                    part.loss_among(name),
                    keras_loss,
                    None,
                    smoothing * bool(part.task.classes),
                ),
            )
            for part in parts
        ]
        self._floors: Tensor = (
            ops.array([part.floor for part in parts], "float32") if parts else None
        )
        if smoothing and not any(part.task.classes for part in parts):
            self._loss = task.smoothed_loss(ops, smoothing)
        if name and not (
            any(part.loss_among(name) for part in parts) or task.is_own_loss(name, link)
        ):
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
        if self._own_loss and any(part.task.class_weights for part in parts):
            raise OptionError(
                "class weights: the network has a loss of its own. Weigh the classes in that."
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
        if self._parts:
            return self.ops.mean(self._of_parts(Criterion.losses, raw, targets), 1)
        logits = self._logits(raw)
        return self._loss(raw, logits if tilt is None else logits + tilt, targets)

    def training_losses(self, raw: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss under the class weights."""
        losses = self._tilted_losses(raw, targets)
        return self._geometric_mean(losses, targets) if len(losses.shape) > 1 else losses

    def hits(self, raw: Tensor, targets: Tensor) -> Tensor | None:
        for part, own in (pair for pair in self._parts if pair[0].task is self.task.deciding):
            hits = own.hits(raw[:, part.outputs], part.targets_in(targets, self.ops))
            # A row that lacks the class counts as the batch's other rows do.
            is_known = part.is_known(targets)
            hits = self.ops.cast(hits, "float32") * is_known
            return hits + (1 - is_known) * self.ops.sum(hits) / (self.ops.sum(is_known) + 1e-9)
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

    def _tilted_losses(self, raw: Tensor, targets: Tensor) -> Tensor:
        """With a column for each target, if they have tasks of their own."""
        if self._parts and not self._own_loss:
            return self._of_parts(Criterion.training_losses, raw, targets)
        losses = self.losses(raw, targets, self._tilt)
        return losses if self._weights is None else losses * self.ops.take(self._weights, targets)

    def _of_parts(self, losses: Callable[..., Tensor], raw: Tensor, targets: Tensor) -> Tensor:
        each = [
            part.weighed(
                losses(own, raw[:, part.outputs], part.targets_in(targets, self.ops)), targets
            )
            for part, own in self._parts
        ]
        return self.ops.stack(each, 1)

    def _geometric_mean(self, losses: Tensor, targets: Tensor) -> Tensor:
        """Each row's share of that of the targets' losses, in which a 1% gain on any counts alike.

        Under a plain mean, a noisy target would drown a precise one. Each loss is divided by its
        mean over the batch's other rows: with the row's own, a surprise would count for less.
        """
        ops = self.ops
        are_known = ops.stack([part.is_known(targets) for part, _ in self._parts], 1)
        held, shares = ops.abs(ops.stop_gradient(losses)), ops.mean(are_known, 0) + 1e-9
        # One more row, with a constant guess's loss of 1, keeps each mean off 0.
        means = (ops.sum(held, 0) - held + 1) / (ops.sum(are_known, 0) - are_known + 1)
        losses, means = (
            own * (1 - self._floors) + self._floors for own in (losses / shares, means)
        )
        return ops.mean(losses / means, 1) * ops.exp(ops.mean(ops.log(means), 1))

    def _logits(self, raw: Tensor) -> Tensor:
        return self.task.logits(self.ops, raw, self._link)


def _smoothed(loss: KerasLoss, share: float) -> KerasLoss:
    if not loss.name.endswith("crossentropy"):
        raise OptionError(
            f"label smoothing: expected a cross-entropy, but the loss is {loss.name}."
        )
    return loss._replace(function=partial(loss.function, label_smoothing=share))
