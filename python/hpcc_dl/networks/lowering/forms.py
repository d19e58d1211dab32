"""What the layers' direct forms have in common."""

from collections.abc import Callable
from typing import Any

import keras
import torch
from torch import Tensor

# Takes the training flag, then what the layer's own `call` takes. A layer that is given an argument
# which its form lacks is left to Keras.
Form = Callable[..., Any]


class Unsupported(Exception):
    """The layer has settings that its direct form does not cover."""


def require(is_met: object) -> None:
    if not is_met:
        raise Unsupported


def mask_of(values: Tensor, given: Tensor | None = None) -> Tensor | None:
    """Which steps are not padding. It travels on its tensor, where Keras's layers look for it."""
    return getattr(values, "_keras_mask", None) if given is None else given.bool()


def with_mask(values: Tensor, mask: Tensor | None) -> Tensor:
    values._keras_mask = mask  # type: ignore[attr-defined]
    return values


def weight(layer: keras.Layer, name: str) -> Any:
    """Its tensor, or None where the layer does without it."""
    variable = getattr(layer, name, None)
    return None if variable is None else variable.value


def activation(layer: keras.Layer) -> Callable[[Tensor], Tensor]:
    """The layer's own, for values that nothing else holds.

    Autograd copies a view that is changed in place, so apply it before taking one.
    """
    if layer.activation is keras.activations.relu:
        return torch.relu_
    if layer.activation is keras.activations.linear:
        return lambda values: values
    require(is_from_keras(layer.activation))
    return layer.activation


def is_from_keras(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("keras.src.activations.")
