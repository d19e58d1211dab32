"""Pairs of layers that are faster together than one after the other."""

import keras
from keras import layers

from hpcc_dl.networks.graph import Node
from hpcc_dl.networks.lowering import convolution, kernels, pooling
from hpcc_dl.networks.lowering.forms import Form, weight
from hpcc_dl.networks.lowering.layers import FORMS


def fuse(first: Node, second: Node) -> tuple[Form, Form] | None:
    """Forms to take the places of two direct ones, of which the second alone uses the first."""
    if any(node.arguments.kwargs or node.layer.activity_regularizer for node in (first, second)):
        return None
    one, other = first.layer, second.layer
    is_mean = type(other) is layers.GlobalAveragePooling1D and not other.keepdims
    if type(one) is layers.Embedding and one.mask_zero and is_mean:
        table = weight(one, "embeddings")
        return lambda _, ids: kernels.mean_of_words(table, ids), lambda _, means: means
    is_relu = FORMS[type(one)] is convolution.plain and one.activation is keras.activations.relu
    if is_relu and FORMS[type(other)] in (pooling.greatest, pooling.global_greatest):
        # The greatest of some relus is the relu of the greatest, and pooling leaves fewer to take.
        convolve, pool = convolution.plain(one, activates=False), FORMS[type(other)](other)
        return convolve, lambda training, values: pool(training, values).relu()
    return None
