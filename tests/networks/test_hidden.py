"""A hidden layer's output, against the same sums in NumPy."""

import keras
import numpy as np
import pytest
import torch
from keras import layers

from hpcc_dl.errors import OptionError
from hpcc_dl.networks.keras_network import KerasNetwork, configuration

ROWS = torch.linspace(-2, 2, 20).reshape(5, 4)


@pytest.fixture(scope="module")
def network():
    inner = [layers.Dense(3, "relu", name="first"), layers.Dense(6, "tanh"), layers.Dropout(0.5)]
    given = keras.Input((4,), name="x")
    model = keras.Model(given, layers.Dense(2, "softmax")(keras.Sequential(inner)(given)))
    return KerasNetwork(configuration(model), torch.device("cpu"), logits=True)


def test_a_layer_is_found_by_name_by_position_or_as_what_feeds_the_head(network):
    weights = [weight.detach().numpy() for weight in network.parameters()]
    first = np.maximum(0, ROWS.numpy() @ weights[0] + weights[1])
    second = np.tanh(first @ weights[2] + weights[3])

    for layer, expected in {"x": ROWS, "first": first, "2": first, "3": second, "": second}.items():
        found = network.hidden({"x": ROWS}, layer).detach()
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_layer_that_is_not_there_is_refused(network):
    with pytest.raises(OptionError, match=r'"frist" is unknown\. Did you mean "first"'):
        network.hidden({"x": ROWS}, "frist")
    with pytest.raises(OptionError, match="a position from 1 to 5, received 6"):
        network.hidden({"x": ROWS}, "6")
