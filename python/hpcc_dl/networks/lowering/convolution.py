"""The direct forms of convolutions."""

from collections.abc import Callable

import keras
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering import kernels
from hpcc_dl.networks.lowering.forms import Form, activation, weight
from hpcc_dl.networks.lowering.windows import as_image, like, margins, padded, sides


def plain(layer: keras.Layer, activates: bool = True) -> Form:
    kernel, bias = weight(layer, "kernel"), weight(layer, "bias")
    activate = activation(layer) if activates else lambda values: values
    usual = _form(activate, lambda image: _convolve(layer, image, kernel, bias))
    if not (layer.rank == 2 and layer.groups == max(layer.dilation_rate) == 1 and layer.use_bias):
        return usual

    def form(training: bool, values: Tensor) -> Tensor:
        if not kernels.suit_patches(values, kernel):
            return usual(training, values)
        image = as_image(values)
        image = padded(image, margins(image, layer.padding, layer.kernel_size, layer.strides))
        return kernels.convolve_patches(like(values, image), kernel, bias, layer.strides, activate)

    return form


def depthwise(layer: keras.Layer) -> Form:
    kernel, bias = weight(layer, "kernel"), weight(layer, "bias")
    return _form(
        activation(layer), lambda image: _convolve(layer, image, _by_channel(kernel), bias)
    )


def separable(layer: keras.Layer) -> Form:
    first, second = weight(layer, "depthwise_kernel"), weight(layer, "pointwise_kernel")
    bias = weight(layer, "bias")
    return _form(
        activation(layer),
        lambda image: functional.conv2d(
            _convolve(layer, image, _by_channel(first), None), _for_torch(second), bias
        ),
    )


def transposed(layer: keras.Layer) -> Form:
    kernel, bias = weight(layer, "kernel"), weight(layer, "bias")
    strides, dilations = sides(layer.strides), sides(layer.dilation_rate)
    spread = functional.conv_transpose3d if layer.rank == 3 else functional.conv_transpose2d
    extras = [None] * (len(strides) - layer.rank) + [*(layer.output_padding or [None] * layer.rank)]
    around = [
        _transposed_margins(layer.padding, *along)
        for along in zip(_spans(layer), strides, extras, strict=True)
    ]

    def convolve(image: Tensor) -> Tensor:
        whole = spread(image, _for_torch(kernel), stride=strides, dilation=dilations)
        cut = padded(whole, around)
        return cut if bias is None else cut + bias.to(cut.dtype).view(-1, *[1] * len(strides))

    return _form(activation(layer), convolve)


def _form(activate: Callable[[Tensor], Tensor], convolve: Callable[[Tensor], Tensor]) -> Form:
    if activate is torch.relu_:
        return lambda _, values: like(values, convolve(as_image(values)).relu_())
    return lambda _, values: activate(like(values, convolve(as_image(values))))


def _convolve(layer: keras.Layer, image: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    strides, groups = sides(layer.strides), image.shape[1] // kernel.shape[-2]
    if max(layer.kernel_size) == 1 < max(strides):
        # Given the strides and a few channels, oneDNN's backward pass on AVX2 overruns its buffer.
        every = [slice(None, None, stride) for stride in (1, 1, *strides)]
        image, strides = image[tuple(every)], (1,) * len(strides)
    around = margins(image, layer.padding, _spans(layer), strides)
    # torch pads both ends alike, so only what one has over the other needs a copy.
    even = [min(pair) for pair in around]
    image = padded(image, [(a - both, b - both) for (a, b), both in zip(around, even, strict=True)])
    convolve = functional.conv3d if layer.rank == 3 else functional.conv2d
    return convolve(
        image, _for_torch(kernel), bias, strides, even, sides(layer.dilation_rate), groups
    )


def _for_torch(kernel: Tensor) -> Tensor:
    """In the layout and the type that the convolution works in, by one copy."""
    moved = (kernel[None] if kernel.dim() == 3 else kernel).movedim((-1, -2), (0, 1))
    device = kernel.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else kernel.dtype
    layout = torch.channels_last if moved.dim() == 4 else torch.channels_last_3d
    return moved.to(dtype, memory_format=layout)


def _by_channel(kernel: Tensor) -> Tensor:
    """A depthwise kernel as that of a convolution with a group for each channel."""
    return kernel.flatten(-2).unsqueeze(-2)


def _spans(layer: keras.Layer) -> list[int]:
    pairs = zip(sides(layer.kernel_size), sides(layer.dilation_rate), strict=True)
    return [(size - 1) * dilation + 1 for size, dilation in pairs]


def _transposed_margins(padding: str, span: int, stride: int, extra: int | None) -> tuple[int, int]:
    """What Keras adds to all the places that the kernel reaches. `extra` is `output_padding`."""
    if padding == "valid":
        return 0, max(stride - span, 0) if extra is None else extra
    growth = stride - span if extra is None else span % 2 - span + extra
    cut = max(-growth, 0) // 2
    return -cut, growth + cut
