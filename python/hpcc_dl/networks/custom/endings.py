"""Tells from its outputs how a network ends, where its layers do not say."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hpcc_dl.errors import OptionError
from hpcc_dl.networks.anatomy import Run
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Task

_EPSILON = 1e-7  # where Keras clips a probability


def ending_of(run: Run, head: Sequence[Any]) -> str:
    """softmax, sigmoid, relu for anything else that is never negative, or linear.

    An untrained network can give values from 0 to 1 by chance, so the last weights, `head`, are
    pushed far both ways to see whether it still does.
    """
    outputs = [ops.convert_to_numpy(run())]
    if not (outputs[0] >= 0).all():
        return "linear"
    head = [weight for weight in head if getattr(weight, "trainable", True)]
    kept = [np.array(ops.convert_to_numpy(weight)) for weight in head]
    for sign in (1, -1):
        _assign(head, [sign * (30 * values + 3) for values in kept])
        outputs.append(ops.convert_to_numpy(run()))
    _assign(head, kept)
    seen = np.concatenate(outputs)
    if (seen < 0).any():
        return "linear"
    if (seen > 1 + 1e-3).any() or not seen.any():
        return "relu"
    return "softmax" if np.allclose(seen.sum(-1), 1, atol=1e-2) else "sigmoid"


def check(ending: str, width: int, task: Task) -> None:
    suitable = task.endings
    if (ending == "softmax" and width == 1) or ending not in (suitable or [ending]):
        found = "never negative" if ending == "relu" else f"those of a {ending}"
        raise OptionError(
            f"model.custom: expected a {' or '.join(suitable or ('sigmoid', 'linear'))} "
            f"last layer for a {task.name} target of {width} output{'s' * (width > 1)}"
            f"{task.why_endings}, but its outputs are {found}."
        )


def logits(probabilities: Any, link: str) -> Any:
    """Undoes a softmax or a sigmoid, exactly where Keras has kept what went into it."""
    if (kept := getattr(probabilities, "_keras_logits", None)) is not None:
        return kept
    if link == "softmax":
        return ops.log(ops.maximum(probabilities, _EPSILON))
    clipped = ops.clip(probabilities, _EPSILON, 1 - _EPSILON)
    return ops.log(clipped) - ops.log1p(-clipped)


class Logits(keras.Operation):  # type: ignore[misc]
    def __init__(self, link: str) -> None:
        super().__init__()
        self._link = link

    def call(self, probabilities: Any) -> Any:
        return logits(probabilities, self._link)

    def compute_output_spec(self, probabilities: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(probabilities.shape, probabilities.dtype)


def _assign(weights: Sequence[Any], values: Sequence[Array]) -> None:
    for weight, new in zip(weights, values, strict=True):
        if isinstance(weight, keras.Variable):
            weight.assign(new)
        else:
            weight.data.copy_(weight.new_tensor(new))
