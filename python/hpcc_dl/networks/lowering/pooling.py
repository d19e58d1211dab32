"""The direct forms of pooling."""

import math

import keras
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering.forms import Form, mask_of
from hpcc_dl.networks.lowering.windows import as_image, like, margins, padded, sides


def greatest(layer: keras.Layer) -> Form:
    size, strides, is_same = sides(layer.pool_size), sides(layer.strides), layer.padding == "same"
    pool = functional.max_pool3d if len(size) == 3 else functional.max_pool2d

    def form(_: bool, values: Tensor) -> Tensor:
        image = as_image(values)
        around = margins(image, layer.padding, size, strides)
        # With a stride, ceil_mode adds the one place by which the end's margin can be wider.
        if all(a == b or stride > 1 for (a, b), stride in zip(around, strides, strict=True)):
            starts = [start for start, _ in around]
            return like(values, pool(image, size, strides, starts, ceil_mode=is_same))
        return like(values, pool(padded(image, around, -math.inf), size, strides))

    return form


def average(layer: keras.Layer) -> Form:
    size, strides = sides(layer.pool_size), sides(layer.strides)
    pool = functional.avg_pool3d if len(size) == 3 else functional.avg_pool2d

    def form(_: bool, values: Tensor) -> Tensor:
        image = as_image(values)
        around = margins(image, layer.padding, size, strides)
        means = pool(padded(image, around), size, strides)
        if any(map(any, around)):  # the margins do not count
            ones = image.new_ones(1, 1, *image.shape[2:])
            means = means / pool(padded(ones, around), size, strides)
        return like(values, means)

    return form


def global_greatest(layer: keras.Layer) -> Form:
    def form(_: bool, values: Tensor) -> Tensor:
        if values.requires_grad and values.dim() == 3:  # noting the places halves the way back
            return values.max(1, layer.keepdims).values
        return values.amax(_places(values), layer.keepdims)

    return form


def global_average(layer: keras.Layer) -> Form:
    def form(_: bool, values: Tensor, mask: Tensor | None = None) -> Tensor:
        if values.dim() != 3 or (mask := mask_of(values, mask)) is None:
            return values.mean(_places(values), layer.keepdims)
        is_real = mask[..., None]
        counts = is_real.sum(1, layer.keepdims).clamp(min=1)  # an empty text's mean is 0
        return (values * is_real).sum(1, layer.keepdims) / counts

    return form


def _places(values: Tensor) -> list[int]:
    return list(range(1, values.dim() - 1))
