"""What a network's raw outputs mean for a task, and what they cost."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.data.loader import Batch
from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks.interface import Link, Network, RowMeasure
from hpcc_dl.networks.keras_network import loss_function
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.targets import Classes, Labels, Target, Values

_CROSS_ENTROPIES = ("categorical_crossentropy", "sparse_categorical_crossentropy")
_DIFFERENCES = ("mean_squared_error", "mse", "mean_absolute_error", "mae", "huber", "log_cosh")
# These mean nothing on standardised values, so a regression gives them its target's own.
_RATIOS = (
    *("mean_absolute_percentage_error", "mape", "mean_squared_logarithmic_error", "msle"),
    "cosine_similarity",
)
_MARGINS = ("hinge", "squared_hinge", "categorical_hinge")
# Keras's losses that compare two arrays of one shape.
_LOSSES = (
    *_CROSS_ENTROPIES,
    *_DIFFERENCES,
    *_RATIOS,
    *_MARGINS,
    *("binary_crossentropy", "binary_focal_crossentropy", "categorical_focal_crossentropy"),
    *("kl_divergence", "kld", "poisson"),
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


def objective_of(
    network: Network, preprocessing: Preprocessing, loss: str | None, device: torch.device
) -> "Objective":
    """A loss that is named overrules the network's own."""
    own = None if loss else network.own_loss
    return Objective(preprocessing.target, preprocessing.feeds, network.link, loss, device, own)


def own_figures(
    network: Network, raws: Sequence[Tensor], expected: Array, weights: Array
) -> dict[str, float | None]:
    """The network's own metrics. Each sees all the rows at once, so that it need not be a mean."""
    if not network.own_metrics:
        return {}
    raw, found = torch.cat(list(raws)), {}
    for name, metric in network.own_metrics.items():
        with torch.no_grad():
            each = metric(raw, torch.tensor(expected, device=raw.device))
        found[name] = float(np.average(each.double().cpu().numpy(), weights=weights))
    return {name: value if math.isfinite(value) else None for name, value in found.items()}


class Objective:
    def __init__(
        self,
        target: Target,
        feeds: Mapping[str, Feed],
        link: Link | None,
        loss: str | None,
        device: torch.device,
        own_loss: RowMeasure | None = None,
    ) -> None:
        self._target, self._link, self._own_loss = target, link, own_loss
        self._reconstructed = [name for name, feed in feeds.items() if not feed.is_embedded]
        self._name = name = _unless_own(loss_name(loss), target.task, link)
        self._keras_loss = loss_function(name, device) if name else None
        self._takes_scores = name in _MARGINS and link is None
        self._scale = None
        if isinstance(target, Values) and name in _RATIOS:
            self._scale = torch.tensor([target.means, target.deviations], device=device)
        self._class_weights = None
        if isinstance(target, Classes) and set(target.weights) != {1}:
            self._class_weights = torch.tensor(target.weights, device=device)
            self._check_can_weigh("class weights")

    @property
    def recipe(self) -> dict[str, Any]:
        """What another framework needs to compute `training_losses` and `hits`, as JSON."""
        scale, weights = self._scale, self._class_weights
        return {
            "task": self._target.task,
            "link": self._link,
            "is_own": self._own_loss is not None,
            "name": self._name,
            "takes_scores": self._takes_scores,
            "scale": None if scale is None else scale.tolist(),
            "class_weights": None if weights is None else weights.tolist(),
            "threshold": getattr(self._target, "threshold", 0.5),
        }

    def outputs(self, raw: Tensor) -> Tensor:
        """Probabilities, or standardised values."""
        if isinstance(self._target, Classes):
            return self._logits(raw).softmax(1)
        return raw.sigmoid() if isinstance(self._target, Labels) else raw.flatten(1)

    def expected(self, batch: Batch) -> Tensor:
        if batch.weights is not None:
            self._check_can_weigh("row weights")
        if batch.targets is not None:
            return batch.targets
        return torch.cat([batch.inputs[name].flatten(1) for name in self._reconstructed], 1)

    def losses(self, raw: Tensor, expected: Tensor) -> Tensor:
        """Each row's loss, as it is reported."""
        if self._own_loss:
            return self._own_loss(raw, expected)
        if isinstance(self._target, Classes):
            return self._class_losses(raw, self._logits(raw), expected)
        if self._keras_loss:
            pair = [expected.float(), raw.flatten(1) if self._takes_scores else self.outputs(raw)]
            if self._scale is not None:
                pair = [torch.addcmul(self._scale[0], part, self._scale[1]) for part in pair]
            return self._keras_loss(*pair)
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
        if self._own_loss:
            return self._own_loss(raw, expected) * self._class_weights[expected]
        # Weights tilt the best answer by their logarithm. Adding that tilt here leaves the network
        # to learn the untilted one, so its probabilities need no correction afterwards.
        tilted = self._logits(raw) + self._class_weights.log()
        return self._class_losses(raw, tilted, expected) * self._class_weights[expected]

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

    def _check_can_weigh(self, weights: str) -> None:
        if not getattr(self._own_loss, "is_by_row", True):
            raise OptionError(
                f"model.custom, loss: {weights} need a number for each row, but it gives one for "
                'the whole batch. Leave out its mean, or pass reduction="none".'
            )

    def _logits(self, raw: Tensor) -> Tensor:
        if raw.shape[1] == 1:
            return functional.pad(raw, (1, 0))
        # Keras shares sigmoids out so that they sum to one, and so does a softmax of their logs.
        return functional.logsigmoid(raw) if self._link == "sigmoid" else raw

    def _class_losses(self, raw: Tensor, logits: Tensor, classes: Tensor) -> Tensor:
        if not self._keras_loss:
            return functional.cross_entropy(logits, classes, reduction="none")
        one_hot, outputs = (
            torch.zeros_like(logits).scatter_(1, classes[:, None], 1.0),
            logits.softmax(1),
        )
        # Keras's loss sees what the network itself would give, unless that has to be tilted.
        if self._class_weights is None and (self._takes_scores or self._link == "sigmoid"):
            outputs = raw if self._takes_scores else raw.sigmoid()
        width = raw.shape[1]  # a single output stands for the second class
        return self._keras_loss(one_hot[:, -width:], outputs[:, -width:])


def _unless_own(name: str | None, task: str, link: Link | None) -> str | None:
    """The name of a loss for Keras, or None where it is the task's own, which is computed here."""
    own = {
        "binary": (*_CROSS_ENTROPIES, *["binary_crossentropy"] * (link != "sigmoid")),
        "multiclass": _CROSS_ENTROPIES,
        "multilabel": ("binary_crossentropy",),
    }.get(task, ("mean_squared_error", "mse"))
    if name is None or name in own:
        return None
    if name in _CROSS_ENTROPIES or (task == "regression" and name not in _DIFFERENCES + _RATIOS):
        raise OptionError(f"loss: {name} does not suit the task, which is {task}.")
    return name
