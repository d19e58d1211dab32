import json
import subprocess
import sys

import keras
import pytest
import torch
from keras import layers

from hpcc_dl.networks.ending import final_activation
from hpcc_dl.networks.keras_network import KerasNetwork, configuration

CPU = torch.device("cpu")


def graph(body):
    given = keras.Input((4,), name="x")
    return keras.Model(given, body(given))


def twice(layer):
    return lambda x: layer(layer(x))


def dense(activation=None, **more):
    return layers.Dense(4, activation, **more)


ENDINGS = {
    "dense": ("softmax", lambda x: dense("softmax")(x)),
    "sigmoid": ("sigmoid", lambda x: layers.Activation("sigmoid")(dense()(x))),
    "layer": ("softmax", lambda x: layers.Softmax()(dense()(x))),
    "nested": ("softmax", lambda x: keras.Sequential([dense(), dense("softmax")])(x)),
    "operation": ("softmax", lambda x: keras.ops.softmax(dense()(x))),
    "then dropout": ("softmax", lambda x: layers.Dropout(0.1)(dense("softmax")(x))),
    "shared": ("sigmoid", lambda x: twice(dense("sigmoid"))(x)),
    "shared model": ("softmax", lambda x: twice(keras.Sequential([dense("softmax")]))(x)),
    "gate": ("linear", lambda x: x * dense("sigmoid")(x)),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_logits_lead_to_the_probabilities_of_keras(name):
    activation, body = ENDINGS[name]
    model, rows = graph(body), torch.randn(5, 4)
    ours = KerasNetwork(configuration(model), CPU, logits=True)
    model.set_weights([weight.detach().numpy() for weight in ours.parameters()])
    assert final_activation(model) == (ours.link or "linear") == activation
    raw = ours.forward({"x": rows}, training=False)
    torch.testing.assert_close(keras.activations.get(activation)(raw), model(rows))


def assorted():
    shared = dense(kernel_initializer="orthogonal")
    return keras.Sequential(
        [
            keras.Input((3, 9)),
            layers.Dense(4, kernel_initializer="orthogonal", trainable=False),
            layers.Bidirectional(layers.LSTM(2)),
            graph(twice(shared)),
            layers.BatchNormalization(),
        ]
    )


def test_every_weight_is_stored_once_and_in_order_in_memory():
    model = assorted()
    state = KerasNetwork(configuration(model), CPU, logits=True).state()
    assert [tuple(weight.shape) for weight in state.values()] == [w.shape for w in model.weights]
    assert all(weight.is_contiguous() for weight in state.values())


def test_weight_names_are_the_same_in_another_process():
    program = (
        "import json, sys, torch; from hpcc_dl.networks.keras_network import KerasNetwork;"
        "print(*KerasNetwork(json.load(sys.stdin), torch.device('cpu'), True).state())"
    )
    there = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps(configuration(assorted())), text=True
    )
    assert there.split() == list(KerasNetwork(configuration(assorted()), CPU, True).state())
