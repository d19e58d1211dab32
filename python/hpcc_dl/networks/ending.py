"""Finds how a Keras model ends, and makes a classifier give logits."""

from collections.abc import Callable
from functools import partial

import keras
import torch
from keras import layers
from torch import Tensor

from hpcc_dl.networks.graph import is_shared, trace
from hpcc_dl.networks.interface import Link

_EPSILON = 1e-7  # where Keras clips a probability
# What was a probability before one of these is still one after it.
_PASSING = (
    layers.ActivityRegularization,
    layers.Dropout,
    layers.Flatten,
    layers.Identity,
    layers.Reshape,
)
_BY_TYPE = {"Softmax": "softmax", "Sigmoid": "sigmoid", "ReLU": "relu", "Relu": "relu"}
_INVERSES: dict[Link, Callable[[Tensor], Tensor]] = {
    "softmax": lambda probabilities: probabilities.clamp(min=_EPSILON).log(),
    "sigmoid": partial(torch.logit, eps=_EPSILON),
}


def final_activation(model: keras.Model) -> str:
    calls = trace(model)
    last = calls[-1]
    while isinstance(layer := last.layer, _PASSING):
        last = calls[last.sources[0]]
    own = getattr(getattr(layer, "activation", None), "__name__", "linear")
    return _BY_TYPE.get(type(layer).__name__, own)


def detach_link(model: keras.Model) -> tuple[Link | None, Callable[[Tensor], Tensor] | None]:
    """Takes a final softmax or sigmoid off the model, and names it.

    Where that would change anything else, the model keeps it, and its inverse is given too.
    """
    activation, calls = final_activation(model), trace(model)
    if activation not in _INVERSES:
        return None, None
    link: Link = "softmax" if activation == "softmax" else "sigmoid"
    last = calls[-1]
    if (
        type(last.layer) not in (layers.Activation, layers.Dense, layers.Softmax)
        or last.layer.activity_regularizer is not None
        or is_shared(last.layer, calls)
        or not last.is_plain
    ):
        return link, _INVERSES[link]
    if isinstance(last.layer, layers.Softmax):
        last.layer.call = lambda inputs, mask=None: inputs
    else:
        last.layer.activation = keras.activations.linear
    return link, None


def logit_bias(model: keras.Model) -> Tensor | None:
    """The bias of a final dense layer whose link has been taken off."""
    layer = trace(model)[-1].layer
    is_linear = type(layer) is layers.Dense and layer.activation is keras.activations.linear
    return layer.bias.value if is_linear and layer.use_bias else None
