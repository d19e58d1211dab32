"""Enlarges a stored Keras network, for more classes or for more codes in its inputs."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import layers

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.networks import keras_json
from hpcc_dl.networks.graph import Call, is_shared, named_weights, trace
from hpcc_dl.networks.keras_network import configuration
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.extending import NOWHERE
from hpcc_dl.records.columns import Array

_AFTER_A_HEAD = (layers.Activation, layers.Dropout, layers.Identity, layers.Softmax)


def growable_inputs(stored: Mapping[str, Any], feeds: Mapping[str, Feed]) -> set[str]:
    """The feeds that can gain codes."""
    coded = {name: np.arange(feed.codes) for name, feed in feeds.items() if feed.codes}
    model = _load(stored) if coded else None
    return {name for name, codes in coded.items() if _readers(model, {name: codes})}


def with_codes(
    stored: Mapping[str, Any], weights: Mapping[str, Array], origins: Mapping[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The network and its weights, for feeds whose codes start from these earlier ones."""
    model, grown = _load(stored), dict(weights)
    names = {id(variable): name for name, variable in named_weights(model).items()}
    for layer, rows in _readers(model, origins):
        name = names[id(layer.weights[0])]
        grown[name] = np.where(rows[:, None] == NOWHERE, 0, weights[name][rows])
        if isinstance(layer, layers.Embedding):
            layer.input_dim = len(rows)
    described = configuration(model)
    for part in described["config"]["layers"]:
        if part["name"] in origins and part["config"]["dtype"] == "float32":  # one-hot flags
            part["config"]["batch_shape"] = [None, len(origins[part["name"]])]
    return _rebuilt(described), grown


def with_outputs(stored: Mapping[str, Any], width: int, activation: str | None) -> dict[str, Any]:
    """The network with a head of this width. `activation` is the task's for such a head."""
    model = _load(stored)
    calls = trace(model)
    ending = [calls[-1]]
    while isinstance(ending[-1].layer, _AFTER_A_HEAD):
        ending.append(calls[ending[-1].sources[0]])
    head = ending[-1].layer
    if type(head) is not layers.Dense or is_shared(head, calls):
        raise OptionError(
            "startFrom: new classes need a network that ends in a dense layer of its own, but "
            f'the starting model ends in "{head.name}" ({type(head).__name__}). Train a new model.'
        )
    if head.units == 1:  # its logit may become one of a softmax's
        for call in ending:
            if getattr(call.layer, "activation", None) is keras.activations.sigmoid:
                call.layer.activation = keras.activations.get(activation)
    head.units = width
    return _rebuilt(configuration(model))


def _readers(model: keras.Model, origins: Mapping[str, Array]) -> list[tuple[keras.Layer, Array]]:
    """The first layers with weights that these inputs reach, and the origins of their rows.

    There are none if the inputs reach any layer that depends on their size in another way.
    """
    calls, found = trace(model), []
    moved = {
        n: origins[given.name] for n, given in enumerate(model.inputs) if given.name in origins
    }
    for place, call in enumerate(calls):
        if moved.keys().isdisjoint(call.sources):
            continue
        kind, first = type(call.layer), call.sources[0]
        if kind.__name__ == "NotEqual":  # it marks the padding, whose code stays 0
            continue
        if is_shared(call.layer, calls):
            return []
        # A model inside this one states its own input's size, which embedded codes leave alone.
        takes_flags = calls[first].result.dtype == "float32" and call.layer in model.layers
        if kind is layers.Embedding or (takes_flags and kind is layers.Dense):
            found.append((call.layer, moved[first]))
        elif takes_flags and kind in (layers.Flatten, layers.Dropout):
            moved[place] = moved[first]
        elif takes_flags and kind is layers.Concatenate:
            moved[place] = _end_to_end(call, calls, moved)
        else:
            return []
    return [] if len(calls) - 1 in moved else found


def _end_to_end(call: Call, calls: list[Call], moved: Mapping[int, Array]) -> Array:
    parts, start = [], 0
    for source in call.sources:
        width = calls[source].result.shape[-1]
        part = moved.get(source, np.arange(width))
        parts.append(np.where(part == NOWHERE, NOWHERE, start + part))
        start += width
    return np.concatenate(parts)


def _rebuilt(described: Any) -> dict[str, Any]:
    """Has Keras work out afresh the shapes that its layers were built for."""

    def unbuilt(part: Any) -> Any:
        if isinstance(part, dict):
            # A Sequential states its own input, and without this would refuse a more exact one.
            stale = None if part.get("class_name") == "Sequential" else "build_config"
            return {key: unbuilt(inner) for key, inner in part.items() if key != stale}
        return list(map(unbuilt, part)) if isinstance(part, list) else part

    return configuration(_load(unbuilt(described)))


def _load(stored: Mapping[str, Any]) -> keras.Model:
    return keras_json.load(stored, ModelError, "The starting model's network")
