"""The direct forms of the layers in `networks.tabular`."""

import torch
from keras import layers
from torch import Tensor

from hpcc_dl.networks import tabular
from hpcc_dl.networks.lowering import pooling
from hpcc_dl.networks.lowering.forms import Form, activation, require, weight


def dense(layer: layers.EinsumDense) -> Form:
    require(layer.equation in (tabular.SPREAD, tabular.APART) and layer.bias_axes in ("ko", None))
    kernel, bias, activate = weight(layer, "kernel"), weight(layer, "bias"), activation(layer)

    def form(_: bool, values: Tensor) -> Tensor:
        # A batched product wants the rows second, and gives them so.
        offset = kernel.new_zeros(()) if bias is None else bias[:, None]
        if layer.equation == tabular.SPREAD:  # which autocast leaves in float32, as bins need
            result = torch.addcmul(offset, values.T.contiguous()[:, :, None], kernel[:, None])
        else:
            result = torch.baddbmm(offset, values.transpose(0, 1), kernel)
        return activate(result).transpose(0, 1)

    return form


def average(layer: layers.GlobalAveragePooling1D) -> Form:
    """In training, each member's values go on as a row of their own, and so meet the loss alone."""
    mean = pooling.global_average(layer)
    if layer.name != tabular.MEAN_OF_MEMBERS:
        return mean
    return lambda training, values: values.flatten(0, 1) if training else mean(training, values)
