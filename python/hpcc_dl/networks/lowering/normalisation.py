"""The direct forms of batch and layer normalisation."""

import torch
from keras import layers
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering.forms import Form, mask_of, require, weight


def over_batch(layer: layers.BatchNormalization) -> Form:
    require(not layer.renorm and not layer.synchronized)
    scale, offset = weight(layer, "gamma"), weight(layer, "beta")
    mean, variance = weight(layer, "moving_mean"), weight(layer, "moving_variance")
    # CUDA's kernel gives an offset no gradient unless there is a scale too.
    scale = torch.ones_like(mean) if scale is None else scale
    rate, epsilon = 1 - layer.momentum, layer.epsilon

    def normalised(values: Tensor, learns: bool) -> Tensor:
        return functional.batch_norm(values, mean, variance, scale, offset, learns, rate, epsilon)

    def learning(values: Tensor) -> Tensor:
        # torch averages unbiased variances and Keras biased ones, so the average is converted there
        # and back. Autograd saves it and would refuse a change, but the gradient does not use it.
        count = values.numel() // len(mean)
        variance.data.mul_(count / (count - 1))
        result = normalised(values, True)
        variance.data.mul_((count - 1) / count)
        return result

    def form(training: bool, values: Tensor, mask: Tensor | None = None) -> Tensor:
        learns, mask = training and layer.trainable, mask_of(values, mask)
        # torch's kernel can neither leave padding out nor take a single value.
        if learns and (mask is not None or values.numel() == len(mean)):
            return layer.call(values, training, mask)
        run = learning if learns else lambda given: normalised(given, False)
        if values.dim() == 2:
            return run(values)
        if values.dim() == 3 and layer.axis in (-1, 2):
            return run(values.flatten(0, 1)).unflatten(0, values.shape[:2])
        return run(values.movedim(layer.axis, 1)).movedim(1, layer.axis)

    return form


def over_layer(layer: layers.LayerNormalization) -> Form:
    rank = len(layer.get_build_config()["input_shape"])
    axes = [axis % rank for axis in layer.axis]
    require(axes == list(range(rank - len(axes), rank)) and not layer.rms_scaling)
    scale, offset = weight(layer, "gamma"), weight(layer, "beta")
    return lambda _, values: torch.layer_norm(
        values, values.shape[-len(axes) :], scale, offset, layer.epsilon
    )
