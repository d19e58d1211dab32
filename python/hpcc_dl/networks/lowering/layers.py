"""Says which layers have a direct form, and holds those of the small ones."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import keras
import torch
from keras import layers
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering import (
    attention,
    convolution,
    einsum,
    kernels,
    normalisation,
    pooling,
    recurrent,
)
from hpcc_dl.networks.lowering.forms import (
    Form,
    activation,
    is_from_keras,
    mask_of,
    require,
    weight,
    with_mask,
)


def _embedding(layer: layers.Embedding) -> Form:
    table, is_masking = weight(layer, "embeddings"), layer.mask_zero
    return lambda _, ids: with_mask(
        functional.embedding(ids.long(), table), ids != 0 if is_masking else None
    )


def _dense(layer: layers.Dense) -> Form:
    kernel, bias, activate = weight(layer, "kernel"), weight(layer, "bias"), activation(layer)

    def of_rows(rows: Tensor) -> Tensor:
        return activate(rows @ kernel if bias is None else kernels.dense(rows, kernel, bias))

    def form(_: bool, values: Tensor) -> Tensor:
        if values.dim() == 2:
            return of_rows(values)
        return of_rows(values.flatten(0, -2)).unflatten(0, values.shape[:-1])

    return form


def _activation(layer: layers.Activation) -> Form:
    require(is_from_keras(layer.activation))
    function = torch.relu if layer.activation is keras.activations.relu else layer.activation
    return lambda _, values: function(values)


def _relu(layer: layers.ReLU) -> Form:
    if layer.max_value is None and not layer.negative_slope and not layer.threshold:
        return lambda _, values: values.relu()
    return _own_call(layer)


def _softmax(layer: layers.Softmax) -> Form:
    return lambda _, values, mask=None: layer.call(values, mask_of(values, mask))


def _own_call(layer: keras.Layer) -> Form:
    """For a layer whose `call` is only torch's operations, and needs nothing done around it."""
    return lambda _, values: layer.call(values)


def _add(layer: layers.Add) -> Form:
    def form(_: bool, parts: list[Tensor]) -> Tensor:
        is_one_rank = len({part.dim() for part in parts}) == 1
        return reduce(operator.add, parts) if is_one_rank else layer.call(parts)

    return form


def _rescaling(layer: layers.Rescaling) -> Form:
    scale, offset = layer.scale, layer.offset
    require(isinstance(scale, int | float) and isinstance(offset, int | float))
    return lambda _, values: values * scale + offset if offset else values * scale


def _noise(strength: float, add: Callable[[Tensor], Tensor]) -> Form:
    return lambda training, values: add(values) if training and strength else values


def _dropout(layer: layers.Dropout) -> Form:
    rate, shape = layer.rate, layer.noise_shape
    require(rate < 1)
    if type(layer) is not layers.Dropout:  # it drops whole channels
        shape = (None, *[1] * (layer.input_spec.ndim - 2), None)
    if shape is None:
        return _noise(rate, lambda values: kernels.dropout(values, rate))

    def drop_together(values: Tensor) -> Tensor:
        sizes = [size or values.shape[axis] for axis, size in enumerate(shape)]
        return values * functional.dropout(values.new_ones(sizes), rate)

    return _noise(rate, drop_together)


def _alpha_dropout(layer: layers.AlphaDropout) -> Form:
    require(layer.noise_shape is None and layer.rate < 1)
    return _noise(layer.rate, lambda values: functional.alpha_dropout(values, layer.rate, True))


def _gaussian_dropout(layer: layers.GaussianDropout) -> Form:
    require(layer.rate < 1)
    spread = math.sqrt(layer.rate / (1 - layer.rate))
    return _noise(spread, lambda values: values * torch.empty_like(values).normal_(1, spread))


def _gaussian_noise(layer: layers.GaussianNoise) -> Form:
    spread = layer.stddev
    return _noise(spread, lambda values: values.add(torch.randn_like(values), alpha=spread))


def _of_each_rank(name: str) -> list[type]:
    return [getattr(layers, name.format(f"{rank}D")) for rank in (1, 2, 3)]


_KINDS: dict[Callable[[Any], Form], list[type]] = {
    _activation: [layers.Activation],
    _add: [layers.Add],
    _alpha_dropout: [layers.AlphaDropout],
    _dense: [layers.Dense],
    _dropout: [layers.Dropout, *_of_each_rank("SpatialDropout{}")],
    _embedding: [layers.Embedding],
    _gaussian_dropout: [layers.GaussianDropout],
    _gaussian_noise: [layers.GaussianNoise],
    _relu: [layers.ReLU],
    _rescaling: [layers.Rescaling],
    _softmax: [layers.Softmax],
    _own_call: [
        *(layers.Average, layers.Maximum, layers.Minimum, layers.Multiply, layers.Subtract),
        *(layers.ELU, layers.LeakyReLU, layers.PReLU),
        *(layers.ActivityRegularization, layers.Identity, layers.Masking),
        *(layers.Permute, layers.RepeatVector),
        *_of_each_rank("Cropping{}"),
        *_of_each_rank("UpSampling{}"),
        *_of_each_rank("ZeroPadding{}"),
    ],
    attention.multi_head: [layers.MultiHeadAttention],
    convolution.depthwise: [layers.DepthwiseConv1D, layers.DepthwiseConv2D],
    convolution.plain: _of_each_rank("Conv{}"),
    convolution.separable: [layers.SeparableConv1D, layers.SeparableConv2D],
    convolution.transposed: _of_each_rank("Conv{}Transpose"),
    einsum.average: _of_each_rank("GlobalAveragePooling{}"),
    einsum.dense: [layers.EinsumDense],
    normalisation.over_batch: [layers.BatchNormalization],
    normalisation.over_layer: [layers.LayerNormalization],
    pooling.average: _of_each_rank("AveragePooling{}"),
    pooling.global_greatest: _of_each_rank("GlobalMaxPooling{}"),
    pooling.greatest: _of_each_rank("MaxPooling{}"),
    recurrent.both_ways: [layers.Bidirectional],
    recurrent.one_way: [layers.GRU, layers.LSTM, layers.SimpleRNN],
}
FORMS: dict[type, Callable[[Any], Form]] = {
    **{kind: make for make, kinds in _KINDS.items() for kind in kinds},
    layers.Concatenate: lambda layer: lambda _, parts: torch.cat(parts, layer.axis),
    layers.Flatten: lambda _: (
        lambda _, values: values.reshape(len(values), values.shape[1:].numel())
    ),
    layers.Reshape: lambda layer: (
        lambda _, values: values.reshape(len(values), *layer.target_shape)
    ),
}
