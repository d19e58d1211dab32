"""Reads and checks the JSON that ECL builds for a network.

A description is `{"format": 1, "layers": [...]}`. Each layer has a `type` and its arguments. A type
in lower case is one of ours, and any other is a Keras class. Keras's own JSON is a description too.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras

from hpcc_dl import bounded
from hpcc_dl.errors import OptionError, check_format, unknown
from hpcc_dl.networks import catalog, keras_json, ready_made, tabular
from hpcc_dl.networks.catalog import ACTIVATION, Layer
from hpcc_dl.networks.graph import MOST_DEPTH, TOO_DEEP, depth
from hpcc_dl.options import COUNT, NOT_NEGATIVE, SHARE, TEXT, Rule, items, whole
from hpcc_dl.preprocessing.encoders.numbers import MOST_BINS

FORMAT = 1
FOREIGN = ("custom", "pretrained")
MOST_LAYERS = 5_000


def _sizes(expected: str, lengths: range, least: int = 1) -> Rule:
    def holds(sizes: list[Any]) -> bool:
        return len(sizes) in lengths and all(type(n) is int and n >= least for n in sizes)

    return Rule(list, f"{expected} of at least {least}", holds)


_SIZES, _SOME_SIZES = _sizes("sizes", range(1_000)), _sizes("one or more sizes", range(1, 1_000))
_NAMES = Rule(list, "names", lambda names: all(type(name) is str for name in names))
_NAME = Rule(str, "a name", bool)
_IO = _sizes("[inputs, outputs], each", range(0, 3, 2), least=0)

# Our own types: the arguments that each needs, and those that it may have.
_OWN: dict[str, tuple[dict[str, Rule], dict[str, Rule]]] = {
    "mlp": ({}, {"hidden": _SIZES, "activations": _NAMES, "sizes": _IO, "dropout": SHARE}),
    "cnn": ({"filters": _SOME_SIZES}, {"hidden": _SIZES, "dropout": SHARE}),
    "resnet": ({}, {"filters": _SIZES, "blocks": whole(1, MOST_DEPTH)}),
    "text_classifier": ({}, {"width": COUNT, "filters": COUNT, "dropout": SHARE}),
    "recurrent": ({}, {"hidden": _SIZES, "dropout": SHARE}),
    "autoencoder": ({"hidden": _SOME_SIZES}, {}),
    "tabular": ({}, {"hidden": _SIZES, "members": COUNT, "dropout": SHARE}),
    "bins": ({}, {"most": whole(1, MOST_BINS), "width": COUNT}),
    "members": ({"members": COUNT, "units": COUNT}, {"activation": ACTIVATION}),
    "head": ({}, {"targets": TEXT}),
    "residual": ({"filters": COUNT}, {"stride": COUNT}),
    "transformer": ({"heads": COUNT, "hidden": COUNT}, {"dropout": SHARE}),
    "positions": ({}, {}),
    "input": ({"fields": _NAME}, {}),
    "label": ({"name": _NAME}, {}),
    "branch": ({"name": _NAME}, {}),
    "again": ({"name": _NAME}, {}),
    "regularizer": ({}, {"l1": NOT_NEGATIVE, "l2": NOT_NEGATIVE}),
    "initializer": ({"name": TEXT}, {}),
}
_READY_MADE: dict[str, Callable[..., list[Layer]]] = {
    "mlp": ready_made.mlp,
    "cnn": ready_made.cnn,
    "resnet": ready_made.resnet,
    "text_classifier": ready_made.text_classifier,
    "recurrent": ready_made.recurrent,
    "autoencoder": ready_made.autoencoder,
    "head": lambda **named: [{"type": "Head", **named}],
}
# These open a table, and take the run's scale too.
_SCALED: dict[str, Callable[..., list[Layer]]] = {"tabular": tabular.network, "bins": tabular.bins}
# The weights that a regularizer or an initializer applies to, in whichever layer has them.
_MAIN_WEIGHTS = ("kernel", "embeddings", "depthwise", "pointwise")


@dataclass(frozen=True)
class Step:
    """A layer, or a move in the graph."""

    position: int  # among those that the user wrote
    layer: Layer
    shape: tuple[int, ...] = ()  # of its input, where it is the first to meet the data
    others: tuple[str, ...] = ()  # labelled results that it takes too

    @property
    def kind(self) -> str:
        return self.layer["type"]

    @property
    def targets(self) -> list[str]:
        """The fields that a head predicts, where it names them."""
        return items(self.layer.get("targets", "")) if self.kind == "Head" else []


@dataclass(frozen=True)
class Blueprint:
    """A network before it has met the data."""

    steps: list[Step]
    body: keras.Model | None = None  # the user's own Keras model, in place of steps
    foreign: Layer | None = None  # or a whole network that one of `FOREIGN` makes
    loss: Any = None  # that `body` was compiled with, as Keras writes it

    @property
    def is_empty(self) -> bool:
        return not self.steps and self.body is None and self.foreign is None

    def has(self, kind: str) -> bool:
        return any(step.kind == kind for step in self.steps)

    @property
    def inputs(self) -> list[list[str]]:
        """The fields that feed each input. With none, the one input is fed by every feature."""
        if self.foreign:
            return [items(fields) for fields in self.foreign.get("inputs") or []]
        return [items(step.layer["fields"]) for step in self.steps if step.kind == "input"]

    @property
    def twins(self) -> list[list[list[str]]]:
        """The fields of each set of inputs that `again` takes through one layer."""
        sources: dict[str, set[int]] = {}  # the inputs that reach each label
        sets: dict[int, set[int]] = {}
        opened, current = -1, set()
        for step in self.steps:
            name = step.layer.get("name", "")
            if step.kind == "input":
                current = {opened := opened + 1}
            elif step.kind == "branch":
                current = sources.get(name, set())
            elif step.kind == "label":
                sources[name] = current
            elif step.kind == "again" and len(current) == len(sources.get(name, ())) == 1:
                joined = set().union(*(sets.get(n, {n}) for n in current | sources[name]))
                sets |= dict.fromkeys(joined, joined)
            current = current.union(*(sources.get(other, ()) for other in step.others))
        distinct = sorted({tuple(sorted(numbers)) for numbers in sets.values() if len(numbers) > 1})
        return [[self.inputs[number] for number in numbers] for numbers in distinct]

    @property
    def heads(self) -> list[list[str]]:
        """The target fields of each output, where the network names them."""
        return [step.targets for step in self.steps if step.targets]

    @property
    def outputs(self) -> int | None:
        """The size of the output, where the network states it."""
        if self.body is not None:
            return self.body.outputs[0].shape[-1]
        same_size = ("Dropout", "Activation", "Softmax", "label")
        sized = [step.layer for step in self.steps if step.kind not in same_size]
        return sized[-1].get("units") if sized else None


def read(text: str, scale: tabular.Scale = tabular.ANY_SCALE) -> Blueprint:
    try:
        description = bounded.load_json(text or '{"format": 1, "layers": []}')
    except bounded.LimitError as error:
        raise OptionError(f"network: {error}") from None
    except ValueError:
        description = None
    if isinstance(description, dict) and "class_name" in description:
        return _from_keras(description)
    if not isinstance(description, dict) or not isinstance(description.get("layers"), list):
        raise OptionError(
            "network: expected the result of model.mlp, model.cnn, model.add or Keras's "
            f"to_json(), received {text[:60]!r}. model.add cannot extend Keras's JSON."
        )
    check_format("The network", description.get("format"), FORMAT, OptionError)
    return from_layers(description["layers"], scale)


def from_layers(described: list[Layer], scale: tabular.Scale = tabular.ANY_SCALE) -> Blueprint:
    _check_count(len(described))
    kinds = [layer.get("type") for layer in described if isinstance(layer, dict)]
    for kind in filter(kinds.__contains__, FOREIGN):
        if len(described) > 1:
            raise OptionError(f"network: model.{kind} is a whole network, which takes no layers.")
        _NAMES.check("inputs", described[0].get("inputs") or [])
        return Blueprint([], foreign=described[0])
    _check_chains(kinds)
    steps: list[Step] = []
    for position, layer in enumerate(described, 1):
        with at(position, layer.get("type") if isinstance(layer, dict) else None):
            steps += _steps(position, layer, steps[-1] if steps else None, scale)
        _check_count(len(steps))
    if any(step.kind == "input" for step in steps) and steps[0].kind != "input":
        raise OptionError("Layer 1: expected an input, since the network names its inputs' fields.")
    if any(step.targets for step in steps) and not steps[-1].targets:
        raise OptionError(
            f"Layer {steps[-1].position} ({steps[-1].kind}): expected a head that names its "
            "targets at the end, since an earlier head names its own."
        )
    return Blueprint(steps)


def _check_count(layers: int) -> None:
    if layers > MOST_LAYERS:
        raise OptionError(f"network: expected at most {MOST_LAYERS:,} layers, received {layers:,}.")


def _check_chains(kinds: list[Any]) -> None:
    """Refuses what is plainly too deep before any layer is made, as each takes milliseconds."""
    length = 0
    for position, kind in enumerate(kinds, 1):
        length += kind not in ("label", "regularizer", "initializer")
        if (length := 0 if kind in ("input", "branch") else length) > MOST_DEPTH:
            raise OptionError(f"Layer {position} ({kind}): {TOO_DEEP}")


def _layers_in(described: Any) -> int:
    """How many Keras's JSON lists, with those of the models inside it."""
    settings = described.get("config") if isinstance(described, dict) else None
    layers = settings.get("layers") if isinstance(settings, dict) else None
    return sum(map(_layers_in, layers)) if isinstance(layers, list) else 1


@contextmanager
def at(position: int, kind: str | None) -> Iterator[None]:
    """Says which layer an error is about."""
    try:
        yield
    except OptionError as error:
        raise OptionError(f"Layer {position} ({kind}): {error}") from None


def _steps(
    position: int, described: Any, previous: Step | None, scale: tabular.Scale
) -> list[Step]:
    if not isinstance(described, dict) or not isinstance(described.get("type"), str):
        raise OptionError(f'expected an object with a "type", received {described!r}.')
    layer = {**described, **_general_arguments(described.get("arguments"))}
    layer.pop("arguments", None)
    shape = tuple(_SIZES.check("shape", layer.pop("shape", None) or []))
    others = tuple(_NAMES.check("others", layer.pop("others", None) or []))
    kind = layer["type"]
    if kind not in _OWN:
        _check_keras_layer(layer)
        return [Step(position, layer, shape, others)]
    arguments = _own_arguments(layer)
    if kind in _SCALED and previous and previous.kind != "input":
        raise OptionError(f"expected it first or after an input, found it after {previous.kind}.")
    if kind in ("regularizer", "initializer"):
        _amend(previous, kind, arguments)
        return []
    if kind in _SCALED:
        return [Step(position, part) for part in _SCALED[kind](scale, **arguments)]
    spelt = _READY_MADE[kind](**arguments) if kind in _READY_MADE else [{"type": kind, **arguments}]
    first = dict(spelt[0])
    shape = tuple(first.pop("shape", None) or shape)
    return [Step(position, first, shape), *(Step(position, part) for part in spelt[1:])]


def _general_arguments(text: Any) -> dict[str, Any]:
    """model.add.layer's arguments travel as text, so that a slip in them can be named."""
    try:
        arguments = bounded.load_json(text or "{}")
    except (AttributeError, ValueError):
        arguments = None
    if not isinstance(arguments, dict) or "type" in arguments:
        raise OptionError(
            f"""arguments: expected JSON such as {{"units": 8}}, received {text!r}."""
        )
    return arguments


def _check_keras_layer(layer: Layer) -> None:
    """Makes one now, so that a slip shows before any data is read."""
    is_open = layer["type"] == "Embedding" and layer.get("input_dim") is None
    catalog.make({**layer, "input_dim": 1} if is_open else layer)


def _own_arguments(layer: Layer) -> dict[str, Any]:
    needed, optional = _OWN[layer["type"]]
    rules = needed | optional
    for name in layer.keys() - {"type", *rules}:
        raise OptionError(unknown("Argument", name, rules))
    arguments = {
        name: rule.check(name, layer.get(name))
        for name, rule in rules.items()
        if layer.get(name) is not None or name in needed
    }
    if "activations" in arguments:
        names = arguments["activations"]
        arguments["activations"] = [ACTIVATION.check("activation", name) for name in names]
    return arguments


def _amend(previous: Step | None, part: str, arguments: dict[str, Any]) -> None:
    """Gives the previous layer's main weights a regularizer or an initializer."""
    layer = previous.layer.get("layer", previous.layer) if previous else {}
    kind = catalog.classes(keras.layers).get(layer.get("type", ""))
    own = inspect.signature(kind).parameters if kind else {}
    names = [f"{weight}_{part}" for weight in _MAIN_WEIGHTS if f"{weight}_{part}" in own]
    if not names:
        raise OptionError(f"expected a layer with weights before it, found {layer.get('type')}.")
    value = {"type": "L1L2", **arguments} if part == "regularizer" else {"type": arguments["name"]}
    layer.update(dict.fromkeys(names, value))
    _check_keras_layer(layer)


def _from_keras(description: dict[str, Any]) -> Blueprint:
    if str(description.get("keras_version", "3"))[:1] in "12":
        raise OptionError(
            f"network: expected JSON from Keras 3, received Keras {description['keras_version']}'s."
        )
    _check_count(_layers_in(description))
    body = keras_json.load(description, OptionError, "network")
    if not isinstance(body, keras.Model) or not hasattr(body, "inputs"):
        raise OptionError(
            "network: expected a Keras model that knows its input. Start it with keras.Input."
        )
    if len(body.inputs) != 1 or len(body.outputs) != 1:
        raise OptionError(
            "network: expected a Keras model with one input and one output, received "
            f"{len(body.inputs)} and {len(body.outputs)}."
        )
    if depth(body.outputs[0], {}) > MOST_DEPTH:
        raise OptionError(f"network: {TOO_DEEP}")
    compiled = description.get("compile_config")
    return Blueprint([], body, loss=compiled.get("loss") if isinstance(compiled, dict) else None)
