"""What a network's raw outputs mean for a task, and what they cost."""

from collections.abc import Callable, Mapping

import keras
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks.interface import Link
from hpcc_dl.records.encoders.base import Feed
from hpcc_dl.records.targets import Classes, Labels, Target
from hpcc_dl.training.batches import Batch

_CROSS_ENTROPIES = ("categorical_crossentropy", "sparse_categorical_crossentropy")
# Keras's losses that compare two arrays of one shape.
_LOSSES = (
    *_CROSS_ENTROPIES,
    *("binary_crossentropy", "binary_focal_crossentropy", "categorical_focal_crossentropy"),
    *("mean_squared_error", "mse", "mean_absolute_error", "mae", "huber", "log_cosh"),
    *("mean_absolute_percentage_error", "mape", "mean_squared_logarithmic_error", "msle"),
    *("hinge", "squared_hinge", "categorical_hinge", "kl_divergence", "kld"),
    *("poisson", "cosine_similarity"),
)
_OLDER_NAMES = {
    "kullback_leibler_divergence": "kl_divergence",
    "logcosh": "log_cosh",
    "cosine_proximity": "cosine_similarity",
}


def loss_name(given: str | None) -> str | None:
    """Checks the name of a loss."""
    if given is None:
        return None
    name = _OLDER_NAMES.get(given.lower(), given.lower())
    if name not in _LOSSES:
        raise OptionError(unknown("Loss", given, _LOSSES))
    return name


def works_on_logits(target: Target) -> bool:
    return isinstance(target, Classes | Labels)


class Objective:
    def __init__(
        self,
        target: Target,
        feeds: Mapping[str, Feed],
        link: Link | None,
        loss: str | None,
        device: torch.device,
    ) -> None:
        self._target, self._link, self._device = target, link, str(device)
        self._reconstructed = [name for name, feed in feeds.items() if not feed.is_embedded]
        self._keras_loss = _unless_own(loss_name(loss), target)
        self._class_weights = None
        if isinstance(target, Classes) and set(target.weights) != {1}:
            self._class_weights = torch.tensor(target.weights, device=device)

    def outputs(self, raw: Tensor) -> Tensor:
        """Probabilities, or standardised values."""
        if isinstance(self._target, Classes):
            return self._logits(raw).softmax(1)
        return raw.sigmoid() if isinstance(self._target, Labels) else raw.flatten(1)

    def expected(self, batch: Batch) -> Tensor:
        if batch.targets is not None:
            return batch.targets
        return torch.cat([batch.inputs[name].flatten(1) for name in self._reconstructed], 1)

    def losses(self, raw: Tensor, expected: Tensor) -> Tensor:
        """Each row's loss, as it is reported."""
        if isinstance(self._target, Classes):
            return self._class_losses(self._logits(raw), expected)
        if self._keras_loss:
            return self._by_keras(self._keras_loss, expected.float(), self.outputs(raw))
        if isinstance(self._target, Labels):
            each = functional.binary_cross_entropy_with_logits(
                raw, expected.float(), reduction="none"
            )
            return each.mean(1)
        return (raw.flatten(1) - expected).square().mean(1)

    def training_losses(self, raw: Tensor, expected: Tensor) -> Tensor:
        """Each row's loss under the class weights."""
        if self._class_weights is None:
            return self.losses(raw, expected)
        # Weights tilt the best answer by their logarithm. Adding that tilt here leaves the network
        # to learn the untilted one, so its probabilities need no correction afterwards.
        tilted = self._logits(raw) + self._class_weights.log()
        return self._class_losses(tilted, expected) * self._class_weights[expected]

    def hits(self, raw: Tensor, expected: Tensor) -> Tensor | None:
        """Which rows a classifier gets right."""
        target = self._target
        if isinstance(target, Labels):
            return ((raw.sigmoid() >= target.threshold) == expected).all(1)
        if not isinstance(target, Classes):
            return None
        if target.width == 2:
            return (self.outputs(raw)[:, 1] >= target.threshold) == expected
        logits, weights = self._logits(raw), self._class_weights
        return (logits if weights is None else logits + weights.log()).argmax(1) == expected

    def _logits(self, raw: Tensor) -> Tensor:
        if raw.shape[1] == 1:
            return functional.pad(raw, (1, 0))
        # Keras shares sigmoids out so that they sum to one, and so does a softmax of their logs.
        return functional.logsigmoid(raw) if self._link == "sigmoid" else raw

    def _class_losses(self, logits: Tensor, classes: Tensor) -> Tensor:
        if not self._keras_loss:
            return functional.cross_entropy(logits, classes, reduction="none")
        one_hot = torch.zeros_like(logits).scatter_(1, classes[:, None], 1.0)
        return self._by_keras(self._keras_loss, one_hot, logits.softmax(1))

    def _by_keras(self, loss: Callable[..., Tensor], expected: Tensor, outputs: Tensor) -> Tensor:
        with keras.device(self._device):
            return loss(expected, outputs)


def _unless_own(name: str | None, target: Target) -> Callable[..., Tensor] | None:
    """Keras's function for a loss, or None where it is the task's own, which is computed here."""
    own = {
        "binary": (*_CROSS_ENTROPIES, "binary_crossentropy"),
        "multiclass": _CROSS_ENTROPIES,
        "multilabel": ("binary_crossentropy",),
    }.get(target.task, ("mean_squared_error", "mse"))
    if name is None or name in own:
        return None
    if name in _CROSS_ENTROPIES or (target.task == "regression" and "crossentropy" in name):
        raise OptionError(f"loss: {name} does not suit the task, which is {target.task}.")
    loss: Callable[..., Tensor] = keras.losses.get(name)
    return loss
