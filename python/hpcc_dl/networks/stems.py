"""The layers between encoded records and the network that the user described."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul

import keras
import numpy as np
from keras import layers

from hpcc_dl.errors import OptionError
from hpcc_dl.networks import tabular
from hpcc_dl.networks.graph import trace
from hpcc_dl.preprocessing.encoders.base import Feed

_CATEGORY_WIDTH, _TOKEN_WIDTH, _STEP_WIDTH = 16, 64, 32
# A word is a small part of a mean and is seldom seen, so it needs this much larger a step.
_TOKEN_GAIN = 10.0
_BYTE_SCALE = 0.01  # below it are 1 / 255 and 1 / 127.5, by which bytes are shrunk
_OF_STEPS = (
    "LSTM",
    "GRU",
    "RNN",
    "Bidirectional",
    "TimeDistributed",
    "Attention",
    "transformer",
    "positions",
)


@dataclass(frozen=True)
class Opening:
    """How a network starts, at one of its inputs."""

    kind: str  # of its first layer
    shape: tuple[int | None, ...]  # of a row, where it states one
    bins: tabular.Bins | None = None  # where it starts with them

    @property
    def rank(self) -> int | None:
        """The dimensions that the layer expects of a row, its channels included."""
        if spatial := re.search(r"(\d)D", self.kind):
            return int(spatial[1]) + 1 + self.kind.startswith("ConvLSTM")
        return 3 if self.kind == "residual" else 2 if self.kind.endswith(_OF_STEPS) else None


def inputs_for(feeds: Mapping[str, Feed]) -> dict[str, keras.KerasTensor]:
    return {
        name: keras.Input(
            feed.network_shape, dtype="int32" if feed.is_embedded else None, name=name
        )
        for name, feed in feeds.items()
    }


def attach(
    opening: Opening, feeds: Mapping[str, Feed], inputs: Mapping[str, keras.KerasTensor]
) -> keras.KerasTensor:
    """Brings the feeds together, in the shape that the first layer takes."""
    takes_steps = (len(opening.shape) or opening.rank or 1) > 1
    is_ready = {"array": True, "steps": takes_steps, "tokens": opening.kind == "Embedding"}
    (name, feed), *others = feeds.items()
    if others or (opening.bins and feed.kind == "numbers"):
        vectors = [v for part in feeds for v in _vectors(part, feeds[part], inputs[part], opening)]
        joined = layers.Concatenate(name=f"{name}_and_others")(vectors)
    elif opening.bins:
        (joined,) = _vectors(name, feed, inputs[name], opening)
    elif is_ready.get(feed.kind):
        joined = inputs[name]
    elif feed.kind == "tokens" and takes_steps:
        skips_padding = opening.kind.endswith(_OF_STEPS)
        embed = layers.Embedding(
            feed.codes, _TOKEN_WIDTH, mask_zero=skips_padding, name=f"{name}_embedding"
        )
        joined = embed(inputs[name])
    else:
        joined = _as_vector(name, feed, inputs[name])
    shape = _wanted_shape(opening, joined.shape[1:])
    if joined.shape[1:] == shape:
        return joined
    return layers.Reshape(shape, name=f"{name}_shaped")(joined)


def check_inputs(model: keras.Model, feeds: Mapping[str, Feed]) -> None:
    """Refuses a new network that would run, but would garble what it is given."""
    calls = trace(model)
    for call in calls:
        if isinstance(call.layer, layers.Reshape) and call.layer.name.endswith("_shaped"):
            given, stated = calls[call.sources[0]].result.shape[1:], call.result.shape[1:]
            ours, theirs = ({1, *accumulate(shape, mul)} for shape in (given, stated))
            if not (ours <= theirs or theirs <= ours):  # axes may be merged, or else split
                raise OptionError(
                    f"The network takes rows of shape {list(stated)}, but the records give "
                    f"{list(given)}, and reshaping would scramble them. Give both one shape. An "
                    "image's is [height, width, channels]."
                )
    scales = [call.layer.scale for call in calls if isinstance(call.layer, layers.Rescaling)]
    are_shrunk = any(feed.dtype == "uint8" and feed.scale < _BYTE_SCALE for feed in feeds.values())
    if are_shrunk and scales and np.abs(scales[0]).max() < _BYTE_SCALE:
        raise OptionError(
            "The network's Rescaling layer expects pixels from 0 to 255, but they come from 0 to "
            "1. Leave it out, or put Rescaling(255) before it."
        )


def _vectors(
    name: str, feed: Feed, values: keras.KerasTensor, opening: Opening
) -> list[keras.KerasTensor]:
    if feed.gain != 1:
        plain = enumerate(_vectors(name, replace(feed, gain=1), values, opening))
        return [layers.Rescaling(feed.gain, name=f"{name}_gain_{n}")(own) for n, own in plain]
    if opening.bins and feed.kind == "numbers":  # they go on too, as bins say nothing past the last
        return [values, opening.bins.of_numbers(values, name, feed.edges)]
    if opening.bins and feed.kind == "ids":
        return [opening.bins.of_categories(values, name, feed.codes)]
    return [_as_vector(name, feed, values)]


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


def _wanted_shape(opening: Opening, given: tuple[int, ...]) -> tuple[int, ...]:
    if stated := opening.shape:
        if None in stated and len(stated) == len(given):
            stated = tuple(size or actual for size, actual in zip(stated, given, strict=True))
        sizes = tuple(size or 0 for size in stated)
        if math.prod(sizes) != math.prod(given):
            raise OptionError(
                f"The network takes rows of shape {list(stated)}, but the records give "
                f"{list(given)}, which is {math.prod(given):,} values."
            )
        return sizes
    rank = opening.rank or len(given)
    if len(given) not in (rank, rank - 1):
        raise OptionError(
            f"The network starts with {opening.kind}, which takes rows of {rank} dimensions, but "
            f"the records give {list(given)}. Give the data a shape, such as pixels[28, 28, 1]."
        )
    return given if len(given) == rank else (*given, 1)
