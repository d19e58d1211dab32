"""Runs a Keras model as direct torch calls on the model's own weights.

Keras spends longer deciding how to call a small layer than the layer spends computing. A model is
lowered whole or not at all, so masks, `add_loss` and the like are always Keras's own business.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import torch
from keras import layers
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.graph import Call, trace
from hpcc_dl.networks.lowering import kernels

# Takes the training flag, then the layer's inputs.
Step = Callable[..., Tensor]


class Unsupported(Exception):
    """The model holds something that needs the plain path: Keras's own calls, or autograd."""


def lower(model: keras.Model) -> Step | None:
    """Gives a function that equals the model, or None where a layer has no direct form."""
    calls = trace(model)
    try:
        steps = [(_step(call, calls), call.sources) for call in calls[len(model.inputs) :]]
    except Unsupported:
        return None

    def run(training: bool, *inputs: Tensor) -> Tensor:
        values = list(inputs)
        for step, sources in steps:
            values.append(step(training, *[values[source] for source in sources]))
        return values[-1]

    return run


def dropout(values: Tensor, rate: float) -> Tensor:
    if values.device.type != "cpu":
        return functional.dropout(values, rate)
    return values * kernels.dropout_mask(values, rate)


def window_of(layer: layers.Conv1D | layers.Conv2D) -> kernels.Window:
    padding = [size // 2 * (layer.padding == "same") for size in layer.kernel_size]
    return kernels.Window(layer.kernel_size, layer.strides, padding)


def _step(call: Call, calls: Sequence[Call]) -> Step:
    layer = call.layer
    if (
        type(layer) not in _STEPS
        or not call.is_plain
        or layer.activity_regularizer is not None
        or layer.dtype_policy.name != "float32"
        or getattr(layer, "lora_enabled", False)
        or getattr(layer, "keepdims", False)
        or getattr(layer, "data_format", "channels_last") != "channels_last"
    ):
        raise Unsupported
    source = calls[call.sources[0]]
    if source.result.dtype != "float32" and type(layer) is not layers.Embedding:
        raise Unsupported
    # A masked embedding and the mean that follows it are one operation, which skips the padding.
    if _is_masking(layer):
        users = [type(user.layer) for user in calls for n in user.sources if calls[n] is call]
        if users != [layers.GlobalAveragePooling1D]:
            raise Unsupported
        return partial(_mean_of_words, layer.embeddings.value)
    if _is_masking(source.layer):
        return lambda _, means: means
    return _STEPS[type(layer)](layer, source.result.shape[1:])


def _is_masking(layer: keras.Layer) -> bool:
    return type(layer) is layers.Embedding and bool(layer.mask_zero)


def _mean_of_words(table: Tensor, _: bool, ids: Tensor) -> Tensor:
    if kernels.is_scoring(ids):
        return kernels.Words.of(ids).mean(table)
    return functional.embedding_bag(ids.long(), table, mode="mean", padding_idx=0)


def _activation(layer: keras.Layer) -> Callable[[Tensor], Tensor]:
    """The layer's activation, for values that nothing else holds."""
    if layer.activation is keras.activations.relu:
        return torch.relu_
    if layer.activation is keras.activations.linear:
        return lambda values: values
    return layer.activation


def _dense(layer: layers.Dense, shape: tuple[int, ...]) -> Step:
    kernel, activate = layer.kernel.value, _activation(layer)
    bias = layer.bias.value if layer.use_bias else None
    if bias is None or len(shape) > 1:
        return lambda _, values: activate(functional.linear(values, kernel.t(), bias))
    return lambda _, values: activate(kernels.dense(values, kernel, bias))


def _dropout(layer: layers.Dropout, shape: tuple[int, ...]) -> Step:
    if layer.noise_shape is not None or layer.rate >= 1:
        raise Unsupported
    rate = layer.rate
    return lambda training, values: dropout(values, rate) if training and rate else values


def _convolution(layer: layers.Conv1D | layers.Conv2D, shape: tuple[int, ...]) -> Step:
    is_symmetric = all(size % 2 for size in layer.kernel_size) and max(layer.strides) == 1
    if layer.padding != "valid" and not (layer.padding == "same" and is_symmetric):
        raise Unsupported
    kernel, activate = layer.kernel.value, _activation(layer)
    bias = layer.bias.value if layer.use_bias else None
    convolve = partial(
        functional.conv1d if layer.rank == 1 else functional.conv2d,
        bias=bias,
        stride=layer.strides,
        padding=layer.padding,
        dilation=layer.dilation_rate,
        groups=layer.groups,
    )
    is_simple = layer.rank == 2 and layer.groups == max(layer.dilation_rate) == 1
    is_thin, window = is_simple and kernels.is_thin(kernel), window_of(layer)

    def step(_: bool, values: Tensor) -> Tensor:
        is_product = is_thin and kernels.is_scoring(values)
        if is_product and bias is not None and kernels.has_room_for_patches(values, window):
            return activate(kernels.thin_convolution(values, kernel, bias, window)[0])
        # Moving the channels is only a change of strides, which torch knows as channels-last.
        result = convolve(values.movedim(-1, 1), kernel.movedim((-1, -2), (0, 1)))
        return activate(result.movedim(1, -1))

    return step


def _max_pooling(layer: layers.MaxPooling2D, shape: tuple[int, ...]) -> Step:
    is_padded = layer.padding == "same"
    is_of_four = tuple(layer.pool_size) == tuple(layer.strides) == (2, 2)
    # With windows of two side by side, Keras pads only at the end, as torch's ceil_mode does.
    if is_padded and not is_of_four:
        raise Unsupported
    pool = partial(
        functional.max_pool2d,
        kernel_size=layer.pool_size,
        stride=layer.strides,
        ceil_mode=is_padded,
    )

    def step(_: bool, values: Tensor) -> Tensor:
        is_even = not any(side % 2 for side in values.shape[1:3])
        if is_of_four and is_even and kernels.is_scoring(values):
            return kernels.greatest_of_four(values)
        return pool(values.movedim(-1, 1)).movedim(1, -1)

    return step


def _rescaling(layer: layers.Rescaling, shape: tuple[int, ...]) -> Step:
    if not all(isinstance(number, int | float) for number in (layer.scale, layer.offset)):
        raise Unsupported
    return lambda _, values: values * layer.scale + layer.offset


_STEPS: dict[type, Callable[[Any, tuple[int, ...]], Step]] = {
    layers.Activation: lambda layer, _: lambda _, values: layer.activation(values),
    layers.Concatenate: lambda layer, _: lambda _, *parts: torch.cat(parts, layer.axis),
    layers.Conv1D: _convolution,
    layers.Conv2D: _convolution,
    layers.Dense: _dense,
    layers.Dropout: _dropout,
    layers.Embedding: lambda layer, _: (
        lambda _, ids: functional.embedding(ids.long(), layer.embeddings.value)
    ),
    layers.Flatten: lambda *_: lambda _, values: values.flatten(1),
    layers.GlobalAveragePooling1D: lambda *_: lambda _, values: values.mean(1),
    layers.GlobalMaxPooling1D: lambda *_: lambda _, values: values.amax(1),
    layers.MaxPooling2D: _max_pooling,
    layers.Rescaling: _rescaling,
    layers.Reshape: lambda layer, _: (
        lambda _, values: values.reshape(len(values), *layer.target_shape)
    ),
}
