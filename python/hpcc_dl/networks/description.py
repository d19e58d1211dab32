"""Reads and checks the JSON that ECL builds for a network, and spells out the ready-made ones.

A description is `{"format": 1, "layers": [...]}`. Each layer has a `type`, which is a Keras class
or a ready-made network, and that type's arguments. Keras's own JSON is a description too.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks import keras_json
from hpcc_dl.options import COUNT, SHARE, Rule, one_of

FORMAT = 1
Layer = dict[str, Any]


def _sizes(expected: str, lengths: range, least: int = 1) -> Rule:
    def holds(sizes: list[Any]) -> bool:
        return len(sizes) in lengths and all(type(n) is int and n >= least for n in sizes)

    return Rule(list, f"{expected} of at least {least}", holds)


_ACTIVATION = one_of(
    *(
        name
        for name in dir(keras.activations)
        if not name.startswith("_") and name not in ("get", "serialize", "deserialize", "threshold")
    )
)
_SIZES = _sizes("sizes", range(1_000))
_PAIR = _sizes("one or two sizes", range(1, 3))
_ARGUMENTS: dict[str, dict[str, Rule]] = {
    "Dense": {"units": COUNT, "activation": _ACTIVATION},
    "Dropout": {"rate": SHARE},
    "Flatten": {},
    "Conv1D": {"filters": COUNT, "kernel_size": COUNT, "activation": _ACTIVATION},
    "Conv2D": {"filters": COUNT, "kernel_size": _PAIR, "activation": _ACTIVATION},
    "MaxPooling2D": {"pool_size": _PAIR},
    "mlp": {
        "hidden": _SIZES,
        "activations": Rule(list, "names", lambda names: all(type(n) is str for n in names)),
        "sizes": _sizes("[inputs, outputs], each", range(0, 3, 2), least=0),
        "dropout": SHARE,
    },
    "cnn": {
        "filters": _sizes("one or more sizes", range(1, 1_000)),
        "hidden": _SIZES,
        "dropout": SHARE,
    },
}
_REQUIRED = ("units", "rate", "filters", "kernel_size")


@dataclass(frozen=True)
class Blueprint:
    """A network before it has met the data."""

    layers: list[Layer]  # Keras classes, and "Head": a dense layer that fits the target
    input_shape: tuple[int | None, ...] = ()
    body: keras.Model | None = None  # the user's own Keras model, in place of layers

    @property
    def is_empty(self) -> bool:
        return not self.layers and self.body is None

    @property
    def outputs(self) -> int | None:
        """The size of the output, where the network states it."""
        if self.body is not None:
            return self.body.outputs[0].shape[-1]
        sized = [layer for layer in self.layers if layer["type"] != "Dropout"]
        return sized[-1].get("units") if sized else None


def read(text: str) -> Blueprint:
    try:
        description = json.loads(text or '{"format": 1, "layers": []}')
    except ValueError:
        description = None
    if isinstance(description, dict) and "class_name" in description:
        return _from_keras(description)
    if not isinstance(description, dict) or not isinstance(description.get("layers"), list):
        raise OptionError(
            "network: expected the result of model.mlp, model.cnn, model.add or Keras's "
            f"to_json(), received {text[:60]!r}. model.add cannot extend Keras's JSON."
        )
    if description.get("format") != FORMAT:
        raise OptionError(
            f"network: expected format {FORMAT}, received {description.get('format')}. "
            "Upgrade the runtime with scripts/install."
        )
    return from_layers(description["layers"])


def from_layers(described: list[Layer]) -> Blueprint:
    layers: list[Layer] = []
    for position, layer in enumerate(described, 1):
        kind, arguments = _checked(position, layer)
        shape = arguments.pop("shape", None)
        spelt = (
            _READY_MADE[kind](**arguments) if kind in _READY_MADE else [{"type": kind, **arguments}]
        )
        layers += [{**spelt[0], "shape": shape or spelt[0].get("shape")}, *spelt[1:]]
    shapes = [layer.pop("shape", None) for layer in layers]
    return Blueprint(layers, tuple(shapes[0] or ()) if shapes else ())


def _checked(position: int, layer: Any) -> tuple[str, dict[str, Any]]:
    kind = str(layer.get("type") if isinstance(layer, dict) else layer)
    if kind not in _ARGUMENTS or not isinstance(layer, dict):
        raise OptionError(unknown(f"Layer {position}: the type", kind, _ARGUMENTS))
    rules, arguments = {**_ARGUMENTS[kind], "shape": _SIZES}, {}
    try:
        for name in layer.keys() - {"type", *rules}:
            raise OptionError(unknown("Argument", name, rules))
        for name, rule in rules.items():
            if layer.get(name) is not None or name in _REQUIRED:
                arguments[name] = rule.check(name, layer.get(name))
        if "activations" in arguments:
            names = arguments["activations"]
            arguments["activations"] = [_ACTIVATION.check("activation", name) for name in names]
    except OptionError as error:
        raise OptionError(f"Layer {position} ({kind}): {error}") from None
    for name in ("kernel_size", "pool_size"):
        if isinstance(arguments.get(name), list) and len(arguments[name]) == 1:
            arguments[name] *= 2
    return kind, arguments


def _mlp(
    hidden: list[int] | None = None,
    activations: list[str] | None = None,
    sizes: list[int] | None = None,
    dropout: float = 0.2,
) -> list[Layer]:
    activations, (inputs, outputs) = activations or ["relu"], sizes or (0, 0)
    final = activations[-1] if len(activations) > 1 else None
    return [
        {"type": "Flatten", "shape": [inputs] if inputs else None},
        *_hidden_layers(hidden or [], activations[0], dropout),
        {"type": "Head", "units": outputs or None, "activation": final},
    ]


def _cnn(filters: list[int], hidden: list[int] | None = None, dropout: float = 0.3) -> list[Layer]:
    layers: list[Layer] = []
    for count in filters:
        layers += [
            {
                "type": "Conv2D",
                "filters": count,
                "kernel_size": [3, 3],
                "padding": "same",
                "activation": "relu",
            },
            {"type": "MaxPooling2D", "pool_size": [2, 2], "padding": "same"},
        ]
    return [
        *layers,
        {"type": "Flatten"},
        {"type": "Dropout", "rate": dropout},
        *_hidden_layers(hidden or [128], "relu", dropout),
        {"type": "Head", "units": None, "activation": None},
    ]


def _hidden_layers(sizes: list[int], activation: str, dropout: float) -> list[Layer]:
    layers: list[Layer] = []
    for size in sizes:
        layers.append({"type": "Dense", "units": size, "activation": activation})
        layers.append({"type": "Dropout", "rate": dropout})
    return layers


_READY_MADE: dict[str, Callable[..., list[Layer]]] = {"mlp": _mlp, "cnn": _cnn}


def _from_keras(description: dict[str, Any]) -> Blueprint:
    if str(description.get("keras_version", "3"))[:1] in "12":
        raise OptionError(
            f"network: expected JSON from Keras 3, received Keras {description['keras_version']}'s."
        )
    body = keras_json.load(description, OptionError, "network")
    if not isinstance(body, keras.Model) or not hasattr(body, "inputs"):
        raise OptionError(
            "network: expected a Keras model that knows its input. Start it with keras.Input."
        )
    inputs, outputs = body.inputs, body.outputs
    if len(inputs) != 1 or len(outputs) != 1:
        raise OptionError(
            "network: expected a Keras model with one input and one output, received "
            f"{len(inputs)} and {len(outputs)}."
        )
    return Blueprint([], tuple(inputs[0].shape[1:]), body)
