"""Direct torch calls against the plain Keras model."""

import keras
import pytest
import torch
from keras import layers

from hpcc_dl.networks import build, description
from hpcc_dl.networks.keras_network import KerasNetwork, configuration
from hpcc_dl.networks.lowering.layers import dropout, lower
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.tasks.multiclass import Multiclass
from making import mlp, network

CPU = torch.device("cpu")
IMAGE, STEPS = (7, 6, 2), (5, 4)
FEEDS = {
    "numbers": Feed("numbers", (3,)),
    "flags": Feed("flags", (2,), "int16", 5),
    "ids": Feed("ids", (2,), "int16", 9),
    "tokens": Feed("tokens", (6,), "int16", 4),
    "steps": Feed("steps", STEPS),
    "array": Feed("array", IMAGE),
}
DENSE = {"type": "Dense", "units": 3, "activation": "softmax"}


def chain(shape, *parts):
    return keras.Sequential([keras.Input(shape), *parts])


def ids(*parts):
    return keras.Sequential([keras.Input((6,), dtype="int32", name="ids"), *parts])


def graph(body, shape=(4,)):
    given = keras.Input(shape)
    return keras.Model(given, body(given))


def twice(layer):
    return graph(lambda x: layer(layer(x)))


def rows_for(model):
    torch.manual_seed(0)
    sizes = [(8, *tensor.shape[1:]) for tensor in model.inputs]
    return [
        torch.randint(4, size).index_fill(1, torch.tensor(0), 1)
        if tensor.dtype == "int32"
        else torch.randn(size)
        for tensor, size in zip(model.inputs, sizes, strict=True)
    ]


def assert_lowered_as_keras(model, training=False):
    given, weights = rows_for(model), [variable.value for variable in model.trainable_weights]
    sources = [*weights, *(rows.requires_grad_() for rows in given if rows.is_floating_point())]
    ours = lower(model)(training, *given)
    theirs = model(given if len(given) > 1 else given[0], training=training)
    torch.testing.assert_close(ours, theirs)
    pull = torch.randn_like(theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(result, sources, pull) for result in (ours, theirs)),
        atol=2e-5,
        rtol=1e-4,
    )


def built(text, *names):
    task = Multiclass([], ["a", "b", "c"], [1.0] * 3)
    return build.build(description.read(text), [{name: FEEDS[name] for name in names}], task)


LOWERED = {
    "dense": lambda: chain((4,), layers.Dense(5, "relu"), layers.Dense(2, "tanh", use_bias=False)),
    "dense on steps": lambda: chain(STEPS, layers.Dense(3, "softmax")),
    "activation": lambda: chain((4,), layers.Activation("relu"), layers.Dropout(0.5)),
    "conv1d": lambda: chain(STEPS, layers.Conv1D(4, 2, strides=2, groups=2, activation="relu")),
    "conv1d same": lambda: chain(STEPS, layers.Conv1D(3, 3, padding="same", dilation_rate=2)),
    "conv2d": lambda: chain(IMAGE, layers.Conv2D(3, (2, 3), (2, 1), use_bias=False)),
    "conv2d same": lambda: chain(IMAGE, layers.Conv2D(3, 3, padding="same", activation="softmax")),
    "pool": lambda: chain(IMAGE, layers.MaxPooling2D((3, 2), (2, 1)), layers.Flatten()),
    "pool same": lambda: chain(IMAGE, *(layers.MaxPooling2D(padding="same") for _ in range(4))),
    "mean": lambda: chain(STEPS, layers.Reshape((-1, 2)), layers.GlobalAveragePooling1D()),
    "peak": lambda: ids(layers.Embedding(4, 3), layers.GlobalMaxPooling1D()),
    "masked": lambda: ids(layers.Embedding(4, 3, mask_zero=True), layers.GlobalAveragePooling1D()),
    "branches": lambda: graph(lambda x: layers.Concatenate()([layers.Dense(2, "relu")(x), x, x])),
    "shared": lambda: twice(layers.Dense(4, "relu")),
    "nested": lambda: chain((4,), keras.Sequential([graph(layers.Dense(3))]), layers.Dense(2)),
    "shared model": lambda: twice(chain((4,), layers.Dense(4, "tanh"))),
}
PLAIN = {
    "batch norm": lambda: chain((4,), layers.BatchNormalization()),
    "activity": lambda: chain((4,), layers.Dense(2, activity_regularizer="l2")),
    "half": lambda: chain((4,), layers.Dense(2, dtype="mixed_bfloat16")),
    "even same": lambda: chain(IMAGE, layers.Conv2D(2, 2, padding="same")),
    "causal": lambda: chain(STEPS, layers.Conv1D(2, 3, padding="causal")),
    "pool same": lambda: chain(IMAGE, layers.MaxPooling2D(3, padding="same")),
    "channels first": lambda: chain(IMAGE, layers.Flatten(data_format="channels_first")),
    "keepdims": lambda: chain(STEPS, layers.GlobalMaxPooling1D(keepdims=True)),
    "noise shape": lambda: chain((4,), layers.Dropout(0.5, noise_shape=(None, 1))),
    "always on": lambda: graph(lambda x: layers.Dropout(0.5)(x, training=True)),
    "always off": lambda: graph(lambda x: layers.Dropout(0.5)(x, training=False)),
    "model off": lambda: graph(lambda x: chain((4,), layers.Dropout(0.5))(x, training=False)),
    "operation": lambda: graph(lambda x: layers.Dense(2)(x) * 2),
    "own mask": lambda: graph(
        lambda x: layers.GlobalAveragePooling1D()(x, mask=x[:, :, 0] > 0), STEPS
    ),
    "far mask": lambda: ids(
        layers.Embedding(4, 3, mask_zero=True), layers.Dense(2), layers.GlobalAveragePooling1D()
    ),
    "whole numbers": lambda: ids(layers.Dense(2)),
}


@pytest.mark.parametrize("name", LOWERED)
def test_lowered_layers_equal_keras(name):
    assert_lowered_as_keras(LOWERED[name]())


@pytest.mark.parametrize("name", PLAIN)
def test_anything_else_is_left_to_keras(name):
    assert lower(PLAIN[name]()) is None


@pytest.mark.parametrize(
    ("text", "names"),
    [
        *((mlp(4, dropout=0), [name]) for name in FEEDS),
        (mlp(4, dropout=0), list(FEEDS)),
        (network({"type": "cnn", "filters": [2, 2], "hidden": [3], "dropout": 0}), ["array"]),
        (
            network({"type": "Conv1D", "filters": 2, "kernel_size": 3}, {"type": "Flatten"}, DENSE),
            ["tokens"],
        ),
    ],
    ids=[*FEEDS, "joined", "cnn", "conv1d"],
)
def test_ready_made_networks_and_stems_are_lowered(text, names):
    model = built(text, *names)
    assert_lowered_as_keras(model, training=True)
    assert KerasNetwork(configuration(model), CPU, logits=True).optimisations


@pytest.mark.parametrize("lowered", [True, False])
def test_padding_does_not_count_and_an_empty_text_is_zero(lowered):
    model = LOWERED["masked"]()
    ours = KerasNetwork(configuration(model), CPU, logits=False, lowered=lowered)
    (table,) = ours.parameters()
    given = {"ids": torch.tensor([[0] * 6, [1, 3, 0, 0, 0, 0]])}
    expected = torch.stack([torch.zeros(3), (table[1] + table[3]) / 2])
    torch.testing.assert_close(ours.forward(given, training=False), expected)


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    kept = dropout(torch.ones(50_001, 5), rate)
    assert (kept == 0).float().mean(0).tolist() == pytest.approx([rate] * 5, abs=0.008)
    assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)


def test_dropout_acts_only_in_training():
    run, ones = lower(chain((99,), layers.Dropout(0.5))), torch.ones(2, 99)
    assert run(True, ones).unique().tolist() == [0, 2]
    assert run(False, ones).equal(ones)
