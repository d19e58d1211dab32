"""Builds the Keras model that joins a blueprint to the records' inputs and target."""

import math
from collections.abc import Mapping

import keras

from hpcc_dl.errors import OptionError
from hpcc_dl.networks import stems
from hpcc_dl.networks.description import Blueprint, Layer, from_layers
from hpcc_dl.networks.ending import final_activation
from hpcc_dl.networks.graph import trace
from hpcc_dl.networks.keras_json import first_cause
from hpcc_dl.records.encoders.base import Feed
from hpcc_dl.records.targets import Target

_FINAL_ACTIVATIONS = {"binary": "softmax", "multiclass": "softmax", "multilabel": "sigmoid"}
# The final activations that suit a task, where not all do.
_SUITABLE = {"regression": ("linear",), "multilabel": ("sigmoid", "linear")}


def choose(feeds: Mapping[str, Feed], rows: int) -> Blueprint:
    """Picks a network for a user who named none."""
    first, *others = feeds.values()
    if (
        not others
        and first.kind == "array"
        and len(first.shape) in (2, 3)
        and min(first.shape[:2]) >= 8
    ):
        depth = max(2, int(math.log2(min(first.shape[:2]))) - 2)
        return from_layers([{"type": "cnn", "filters": [min(256, 32 << n) for n in range(depth)]}])
    if all(feed.kind == "tokens" for feed in feeds.values()):
        return from_layers([{"type": "mlp", "hidden": []}])
    width = sum(math.prod(feed.network_shape) for feed in feeds.values() if not feed.is_embedded)
    hidden = [64, 32] if rows < 5_000 else [128, 64] if width < 256 else [512, 256]
    return from_layers([{"type": "mlp", "hidden": hidden}])


def build(blueprint: Blueprint, feeds: Mapping[str, Feed], target: Target) -> keras.Model:
    inputs = {
        name: keras.Input(
            feed.network_shape, dtype="int32" if feed.is_embedded else None, name=name
        )
        for name, feed in feeds.items()
    }
    output = _through(blueprint, stems.attach(blueprint, feeds, inputs), target.task, target.width)
    model = keras.Model(list(inputs.values()), output, name="network")
    _check_output(model, target)
    _check_embeddings(model, list(feeds.values()))
    return model


def alone(blueprint: Blueprint) -> keras.Model:
    """Builds a network from the sizes that it states itself."""
    has_open_head = any(
        layer["type"] == "Head" and not layer["units"] for layer in blueprint.layers
    )
    if not blueprint.input_shape or has_open_head:
        raise OptionError("This network takes its sizes from the data, so pass the data too.")
    given = keras.Input(blueprint.input_shape, name="input")
    return keras.Model(given, _through(blueprint, given, "multiclass", blueprint.outputs or 0))


def _through(
    blueprint: Blueprint, values: keras.KerasTensor, task: str, width: int
) -> keras.KerasTensor:
    if blueprint.body is not None:
        return _through_layer("The network", blueprint.body, values)
    for position, layer in enumerate(blueprint.layers, 1):
        values = _apply(
            position, _head(layer, task, width) if layer["type"] == "Head" else layer, values
        )
    return values


def _head(layer: Layer, task: str, width: int) -> Layer:
    units = layer["units"] or (
        1 if task == "binary" and layer["activation"] == "sigmoid" else width
    )
    usual = "sigmoid" if task == "binary" and units == 1 else _FINAL_ACTIVATIONS.get(task)
    return {"type": "Dense", "units": units, "activation": layer["activation"] or usual}


def _apply(position: int, described: Layer, values: keras.KerasTensor) -> keras.KerasTensor:
    arguments = dict(described)
    kind = arguments.pop("type")
    layer = getattr(keras.layers, kind)(**arguments, name=f"{kind.lower()}_{position}")
    return _through_layer(f"Layer {position} ({kind})", layer, values)


def _through_layer(place: str, layer: keras.Layer, values: keras.KerasTensor) -> keras.KerasTensor:
    misfit = f"{place} does not fit its input of shape {list(values.shape[1:])}"
    try:
        result = layer(values)
    except (ValueError, RuntimeError) as error:  # the second is torch's, for too many weights
        raise OptionError(f"{misfit}. {first_cause(error)}") from error
    if not all(size and size > 0 for size in result.shape[1:]):
        raise OptionError(f"{misfit}: it would leave {list(result.shape[1:])}.")
    return result


def _check_embeddings(model: keras.Model, feeds: list[Feed]) -> None:
    for call in trace(model):
        if isinstance(call.layer, keras.layers.Embedding) and call.sources[0] < len(feeds):
            codes = feeds[call.sources[0]].codes
            if codes > call.layer.input_dim:
                raise OptionError(
                    f"The network embeds {call.layer.input_dim:,} codes, but the records have "
                    f"{codes:,}. Raise its input_dim, or lower the role's vocabulary."
                )


def _check_output(model: keras.Model, target: Target) -> None:
    shape, activation, task = model.outputs[0].shape[1:], final_activation(model), target.task
    if task == "reconstruction":
        fits = math.prod(shape) == target.width
    else:
        fits = shape == (target.width,) or (shape == (1,) and task == "binary")
    if not fits:
        hint = " Flatten before the last dense layer." if len(shape) > 1 else ""
        raise OptionError(
            f"The network gives rows of shape {list(shape)}, but the {task} target needs "
            f"[{target.width}].{hint}"
        )
    is_always_one = activation == "softmax" and shape == (1,)
    if is_always_one or activation not in _SUITABLE.get(task, (activation,)):
        expected = " or ".join(_SUITABLE.get(task, ("sigmoid",)))
        raise OptionError(
            f"The network's last activation: expected {expected} for a {task} target of "
            f"{shape[0]} output{'s' * (shape[0] > 1)}, received {activation}."
        )
