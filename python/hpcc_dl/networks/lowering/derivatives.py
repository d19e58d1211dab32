"""Differentiates a lowered network without autograd, on the CPU.

Knowing its neighbours, a layer can skip whole passes over memory, and a small network's step is
otherwise mostly autograd's bookkeeping. As in lowering, it is the whole model or none of it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch
from keras import layers
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.graph import Call, trace
from hpcc_dl.networks.lowering import kernels
from hpcc_dl.networks.lowering.layers import Unsupported, window_of

# Is told of each trained weight, and its gradient.
Found = Callable[[Tensor, Tensor], None]
# Takes the gradient of a layer's output, which it may overwrite, and gives those of its inputs.
Backward = Callable[[Tensor, Found], Sequence[Tensor | None]]
Forward = Callable[..., tuple[Tensor, Backward]]
Pass = Callable[[Sequence[Tensor]], tuple[Tensor, Callable[[Tensor, Found], None]]]

_aten = torch.ops.aten


class _Site:
    """A call, and what is around it."""

    def __init__(self, calls: Sequence[Call], position: int) -> None:
        self.layer: Any = calls[position].layer
        self.shape = calls[position].result.shape
        self.sources = [calls[source] for source in calls[position].sources]
        self.user = next((call.layer for call in calls if position in call.sources), None)
        # Whether anything before it is trained, and so needs its input's gradient.
        self.passes_back = any(_is_after_training(calls, n) for n in calls[position].sources)
        self.is_trained = bool(self.layer.trainable_weights)


def differentiate(model: keras.Model) -> Pass | None:
    """For a model that can be lowered. Gives its training pass, or None where it needs autograd."""
    calls, inputs = trace(model), len(model.inputs)
    uses = Counter(source for call in calls for source in call.sources if source >= inputs)
    uses.update(id(call.layer) for call in calls[inputs:])
    if max(uses.values(), default=2) > 1:  # a branch or a shared layer, whose gradients add up
        return None
    if any(type(call.layer) not in _LAYERS for call in calls[inputs:]):
        return None
    try:
        steps = [
            (_LAYERS[type(call.layer)](_Site(calls, n)), call.sources, n)
            for n, call in enumerate(calls[inputs:], inputs)
        ]
    except Unsupported:
        return None
    needed = [(n, s) for _, s, n in reversed(steps) if _is_after_training(calls, n)]

    def run(given: Sequence[Tensor]) -> tuple[Tensor, Callable[[Tensor, Found], None]]:
        values, backs = list(given), {}
        for forward, sources, position in steps:
            result, backs[position] = forward(*[values[source] for source in sources])
            values.append(result)

        def backward(grad: Tensor, found: Found) -> None:
            grads: dict[int, Any] = {len(values) - 1: grad}
            for position, sources in needed:
                back = backs.pop(position)
                grads.update(zip(sources, back(grads.pop(position), found), strict=False))

        return values[-1], backward

    return run


def _is_after_training(calls: Sequence[Call], position: int) -> bool:
    call = calls[position]
    return call.layer is not None and (
        bool(call.layer.trainable_weights)
        or any(_is_after_training(calls, n) for n in call.sources)
    )


def _unchanged(values: Tensor) -> tuple[Tensor, Backward]:
    return values, lambda grad, _: [grad]


def _is_relu(layer: Any) -> bool:
    if layer.activation not in (keras.activations.relu, keras.activations.linear):
        raise Unsupported
    return layer.activation is keras.activations.relu


def _where_positive(grad: Tensor, result: Tensor) -> Tensor:
    return _aten.threshold_backward.grad_input(grad, result, 0, grad_input=grad)


def _dense(site: _Site) -> Forward:
    layer, is_relu = site.layer, _is_relu(site.layer)
    if len(site.sources[0].result.shape) != 2 or not layer.use_bias:
        raise Unsupported
    kernel, bias = layer.kernel.value, layer.bias.value
    matrix, column, kernel_grad = kernel.detach(), bias.detach()[:, None], torch.empty_like(kernel)
    transposed = matrix.t()

    def forward(values: Tensor) -> tuple[Tensor, Backward]:
        # A batch has fewer rows than a layer has weights, and MKL is faster with those on the left.
        by_feature = values.t()
        result = torch.addmm(column, transposed, by_feature).t()

        def backward(grad: Tensor, found: Found) -> Sequence[Tensor]:
            grad = _where_positive(grad, result) if is_relu else grad
            if site.is_trained:
                found(bias, grad.sum(0))
                found(kernel, torch.mm(by_feature, grad, out=kernel_grad))
            if not site.passes_back:
                return []
            if kernels.is_by_column(values):
                return [torch.mm(matrix, grad.t()).t()]
            return [torch.mm(grad, transposed)]

        return result.relu_() if is_relu else result, backward

    return forward


def _dropout(site: _Site) -> Forward:
    if not (rate := site.layer.rate):
        return _unchanged
    # A dense layer looks again only at its result's sign, where the gradient is not already zero.
    multiply = Tensor.mul_ if type(site.sources[0].layer) is layers.Dense else Tensor.mul

    def forward(values: Tensor) -> tuple[Tensor, Backward]:
        mask = kernels.dropout_mask(values, rate)
        return multiply(values, mask), lambda grad, _: [grad.mul_(mask)]

    return forward


def _reshaping(site: _Site) -> Forward:
    if site.shape == site.sources[0].result.shape:
        return _unchanged
    shape = getattr(site.layer, "target_shape", [-1])
    return lambda values: (
        values.reshape(len(values), *shape),
        lambda grad, _: [grad.reshape(values.shape)],
    )


def _concatenation(site: _Site) -> Forward:
    axis = site.layer.axis
    sizes = [source.result.shape[axis] for source in site.sources]
    return lambda *parts: (torch.cat(parts, axis), lambda grad, _: grad.split(sizes, axis))


def _rescaling(site: _Site) -> Forward:
    scale, offset = site.layer.scale, site.layer.offset
    return lambda values: (values * scale + offset, lambda grad, _: [grad.mul_(scale)])


def _embedding(site: _Site) -> Forward:
    table = site.layer.embeddings.value
    table_grad, width = torch.empty_like(table), table.shape[1]

    def forward(ids: Tensor) -> tuple[Tensor, Backward]:
        flat = ids.reshape(-1).long()

        def backward(grad: Tensor, found: Found) -> Sequence[Tensor]:
            found(table, table_grad.zero_().index_add_(0, flat, grad.reshape(-1, width)))
            return []

        return table.index_select(0, flat).view(*ids.shape, width), backward

    def mean_of_words(ids: Tensor) -> tuple[Tensor, Backward]:
        words = kernels.Words.of(ids)

        def backward(grad: Tensor, found: Found) -> Sequence[Tensor]:
            found(table, words.table_grad(grad, len(table)))
            return []

        return words.mean(table), backward

    return mean_of_words if site.layer.mask_zero else forward


def _mean(site: _Site) -> Forward:
    if not getattr(site.sources[0].layer, "mask_zero", False):
        raise Unsupported
    return _unchanged  # the embedding has taken it


def _convolution(site: _Site) -> Forward:
    layer = site.layer
    if not layer.use_bias or layer.groups > 1 or max(layer.dilation_rate) > 1:
        raise Unsupported
    kernel, bias = layer.kernel.value, layer.bias.value
    # The greatest of some relus is the relu of the greatest, and pooling leaves fewer to take.
    is_relu = _is_relu(layer) and type(site.user) is not layers.MaxPooling2D
    weights, window = kernel.detach().permute(3, 2, 0, 1), window_of(layer)
    fixed = (window.strides, window.padding, [1, 1])

    def forward(values: Tensor) -> tuple[Tensor, Backward]:
        images = values.movedim(-1, 1)
        result = functional.conv2d(images, weights, bias, *fixed).movedim(1, -1)

        def backward(grad: Tensor, found: Found) -> Sequence[Tensor]:
            grad = _where_positive(grad, result) if is_relu else grad
            by_onednn = site.is_trained and not kernels.suits_patches(grad, kernel)
            of_images, of_weights, _ = _aten.convolution_backward(
                *(grad.movedim(-1, 1), images, weights, None, *fixed, False, [0, 0], 1),
                [site.passes_back, by_onednn, False],
            )
            if site.is_trained:
                found(bias, grad.flatten(0, 2).sum(0))
                if by_onednn:
                    found(kernel, of_weights.permute(2, 3, 1, 0))
                else:
                    found(kernel, kernels.kernel_grad(values, grad, window))
            return [of_images.movedim(1, -1)] if site.passes_back else []

        return result.relu_() if is_relu else result, backward

    def as_one_product(values: Tensor) -> tuple[Tensor, Backward]:
        result, patches = kernels.thin_convolution(values, kernel, bias, window)

        def backward(grad: Tensor, found: Found) -> Sequence[Tensor]:
            grad = _where_positive(grad, result) if is_relu else grad
            grads = kernels.thin_grads(patches, grad)
            found(bias, grads[-1])
            found(kernel, grads[:-1].view(kernel.shape))
            return []

        return result.relu_() if is_relu else result, backward

    return as_one_product if kernels.is_thin(kernel) and not site.passes_back else forward


def _max_pooling(site: _Site) -> Forward:
    layer, source = site.layer, site.sources[0].layer
    is_relu = type(source) is layers.Conv2D and _is_relu(source)
    fixed = (layer.pool_size, layer.strides, [0, 0], [1, 1], layer.padding == "same")

    def forward(values: Tensor) -> tuple[Tensor, Backward]:
        images = values.movedim(-1, 1)
        result, places = _aten.max_pool2d_with_indices(images, *fixed)

        def backward(grad: Tensor, _: Found) -> Sequence[Tensor]:
            grad = grad.movedim(-1, 1)
            grad = _where_positive(grad, result) if is_relu else grad
            of_images = _aten.max_pool2d_with_indices_backward(grad, images, *fixed, places)
            return [of_images.movedim(1, -1)]

        return (result.relu_() if is_relu else result).movedim(1, -1), backward

    return forward


_LAYERS: dict[type, Callable[[_Site], Forward]] = {
    layers.Concatenate: _concatenation,
    layers.Conv2D: _convolution,
    layers.Dense: _dense,
    layers.Dropout: _dropout,
    layers.Embedding: _embedding,
    layers.Flatten: _reshaping,
    layers.GlobalAveragePooling1D: _mean,
    layers.MaxPooling2D: _max_pooling,
    layers.Rescaling: _rescaling,
    layers.Reshape: _reshaping,
}
