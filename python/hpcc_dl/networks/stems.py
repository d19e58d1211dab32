"""The layers between encoded records and the network that the user described."""

import math
from collections.abc import Mapping

import keras
from keras import layers

from hpcc_dl.errors import OptionError
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.records.encoders.base import Feed

_CATEGORY_WIDTH, _TOKEN_WIDTH, _STEP_WIDTH = 16, 64, 32
# A word is a small part of a mean and is seldom seen, so it needs this much larger a step.
_TOKEN_GAIN = 10.0
# The dimensions that a first layer expects of a row, its channels included.
_RANKS = {"Conv1D": 2, "Conv2D": 3, "MaxPooling2D": 3}


def attach(
    blueprint: Blueprint, feeds: Mapping[str, Feed], inputs: Mapping[str, keras.KerasTensor]
) -> keras.KerasTensor:
    """Brings the inputs together, in the shape that the network's first layer takes."""
    first = blueprint.layers[0]["type"] if blueprint.layers else None
    rank = len(blueprint.input_shape) or _RANKS.get(first or "", 1)
    (name, feed), *others = feeds.items()
    if others:
        vectors = [_as_vector(name, feed, inputs[name]) for name, feed in feeds.items()]
        joined = layers.Concatenate(name="fields")(vectors)
    elif _takes_as_it_is(blueprint, feed, rank):
        joined = inputs[name]
    elif feed.kind == "tokens" and rank > 1:
        joined = layers.Embedding(feed.codes, _TOKEN_WIDTH, name=f"{name}_embedding")(inputs[name])
    else:
        joined = _as_vector(name, feed, inputs[name])
    return _reshaped(joined, _wanted_shape(blueprint, first, joined.shape[1:]))


def _as_vector(name: str, feed: Feed, values: keras.KerasTensor) -> keras.KerasTensor:
    if feed.kind == "tokens":
        small = keras.initializers.RandomUniform(-0.05 / _TOKEN_GAIN, 0.05 / _TOKEN_GAIN)
        embed = layers.Embedding(
            feed.codes, _TOKEN_WIDTH, small, mask_zero=True, name=f"{name}_embedding"
        )
        mean = layers.GlobalAveragePooling1D(name=f"{name}_mean")(embed(values))
        return layers.Rescaling(_TOKEN_GAIN, name=f"{name}_gain")(mean)
    if feed.kind == "steps":
        # The convolution sees the order of neighbouring steps, and pooling sees the whole.
        steps = layers.Conv1D(
            _STEP_WIDTH, 3, padding="same", activation="relu", name=f"{name}_convolution"
        )(values)
        mean = layers.GlobalAveragePooling1D(name=f"{name}_mean")(steps)
        peak = layers.GlobalMaxPooling1D(name=f"{name}_peak")(steps)
        return layers.Concatenate(name=f"{name}_summary")([mean, peak])
    if feed.kind == "ids":
        values = layers.Embedding(feed.codes, _CATEGORY_WIDTH, name=f"{name}_embedding")(values)
    return layers.Flatten(name=f"{name}_flat")(values) if len(values.shape) > 2 else values


def _takes_as_it_is(blueprint: Blueprint, feed: Feed, rank: int) -> bool:
    if feed.kind == "tokens":
        own_layers = blueprint.body.layers if blueprint.body is not None else []
        return any(isinstance(layer, layers.Embedding) for layer in own_layers)
    return feed.kind == "array" or (feed.kind == "steps" and rank > 1)


def _wanted_shape(
    blueprint: Blueprint, first: str | None, given: tuple[int, ...]
) -> tuple[int, ...]:
    if stated := blueprint.input_shape:
        if None in stated and len(stated) == len(given):
            stated = tuple(size or actual for size, actual in zip(stated, given, strict=True))
        sizes = tuple(size or 0 for size in stated)
        if math.prod(sizes) != math.prod(given):
            raise OptionError(
                f"The network takes rows of shape {list(stated)}, but the records give "
                f"{list(given)}, which is {math.prod(given):,} values."
            )
        return sizes
    rank = _RANKS.get(first or "", len(given))
    if len(given) not in (rank, rank - 1):
        raise OptionError(
            f"The network starts with {first}, which takes rows of {rank} dimensions, but the "
            f"records give {list(given)}. Give the data a shape, such as pixels[28, 28, 1]."
        )
    return given if len(given) == rank else (*given, 1)


def _reshaped(values: keras.KerasTensor, shape: tuple[int, ...]) -> keras.KerasTensor:
    return values if values.shape[1:] == shape else layers.Reshape(shape, name="shaped")(values)
