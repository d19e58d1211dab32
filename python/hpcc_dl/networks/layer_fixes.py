"""Patches a Keras model's layers where they would go wrong, on either backend."""

from typing import Any

import keras
from keras import ops

from hpcc_dl.networks.graph import flat_layers


def patch_layers(model: keras.Model) -> None:
    for layer in flat_layers(model):
        is_mean = type(layer) is keras.layers.GlobalAveragePooling1D
        if is_mean and layer.data_format == "channels_last" and not layer.keepdims:
            layer.call = _masked_mean


def _masked_mean(inputs: Any, mask: Any = None) -> Any:
    """Keras's own divides by zero for an empty text."""
    if mask is None:
        return ops.mean(inputs, 1)
    present = ops.cast(mask, inputs.dtype)[..., None]
    return ops.sum(inputs * present, 1) / ops.maximum(ops.sum(present, 1), 1)
