"""Makes any of Keras's own layers from its name and its arguments as plain data."""

import inspect
from types import ModuleType
from typing import Any

import keras

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks.keras_json import CODE_CARRIERS
from hpcc_dl.options import COUNT, SHARE, Rule, one_of

Layer = dict[str, Any]

# docs/networks.md lists these, with the reasons.
LEFT_OUT = {
    **dict.fromkeys(CODE_CARRIERS, "it carries code"),
    **dict.fromkeys(
        ("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization"),
        "it needs TensorFlow, and a field's role does its job",
    ),
    **dict.fromkeys(("InputLayer", "Layer", "Wrapper"), "it computes nothing"),
    "Equalization": "Keras cannot put it in a model",
    "MaxNumBoundingBoxes": "it works on bounding boxes, which records do not supply",
}
# The names of Keras's regularisers and the like go in arguments whose names end so.
_PARTS = {
    "regularizer": keras.regularizers,
    "initializer": keras.initializers,
    "constraint": keras.constraints,
}
_INNER_LAYERS = ("layer", "backward_layer", "layers", "cell", "cells")
_ONE_FOR_ALL_AXES = ("kernel_size", "pool_size", "strides")

ACTIVATION = one_of(
    *(
        name
        for name in dir(keras.activations)
        if not name.startswith("_") and name not in ("get", "serialize", "deserialize", "threshold")
    )
)
# Keras checks most values as it makes a layer. These it lets through, or words badly.
_RULES: dict[str, Rule] = {"units": COUNT, "filters": COUNT, "rate": SHARE, "num_heads": COUNT}


def classes(module: ModuleType) -> dict[str, type]:
    found = {name: value for name, value in vars(module).items() if inspect.isclass(value)}
    return {name: value for name, value in found.items() if name != "InputSpec"}


def make(described: Any, name: str | None = None) -> keras.Layer:
    """`described` is a `type`, and that class's arguments. Null leaves one at its default."""
    kind = described.get("type") if isinstance(described, dict) else None
    if str(kind) in LEFT_OUT:
        raise OptionError(f"{kind} cannot be used, because {LEFT_OUT[str(kind)]}.")
    return _made(keras.layers, "The layer", described, {"name": name} if name else {})


def parameters(kind: type) -> dict[str, inspect.Parameter]:
    """The arguments that a class takes, with those that it hands on to its bases."""
    found: dict[str, inspect.Parameter] = {}
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            own = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            named = [one for one in own if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
            found = {one.name: one for one in named} | found
            if len(named) == len(own):
                break
    return found


def _made(module: ModuleType, what: str, described: Any, extra: dict[str, Any]) -> Any:
    if not isinstance(described, dict) or not isinstance(described.get("type"), str):
        raise OptionError(f'{what}: expected an object with a "type", received {described!r}.')
    known = classes(module)
    if described["type"] not in known:
        raise OptionError(unknown(what, described["type"], known.keys() - LEFT_OUT.keys()))
    kind = known[described["type"]]
    accepted, arguments = parameters(kind), {}
    for name, value in described.items():
        if name != "type" and name not in accepted:
            raise OptionError(unknown("Argument", name, accepted))
        if name != "type" and value is not None:
            arguments[name] = _value(name, value)
    try:
        return kind(**arguments | extra)
    except Exception as error:  # Keras raises many kinds for an argument of the wrong type
        raise OptionError(" ".join(str(error).split())) from error


def _value(name: str, value: Any) -> Any:
    if name in _INNER_LAYERS:
        return [make(part) for part in value] if isinstance(value, list) else make(value)
    if (ending := name.rpartition("_")[2]) in _PARTS and isinstance(value, dict):
        return _made(_PARTS[ending], f"The {ending}", value, {})
    if ending == "activation":
        return ACTIVATION.check("activation", value)
    if any(isinstance(part, dict) for part in (value if isinstance(value, list) else [value])):
        # Keras would take it for a serialised object, and import whatever that names.
        raise OptionError(f"{name}: expected a number, text or a list, received {value!r}.")
    if name in _ONE_FOR_ALL_AXES and isinstance(value, list) and len(value) == 1:
        return value[0]
    return _RULES[name].check(name, value) if name in _RULES else _as_tuple(value)


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value
