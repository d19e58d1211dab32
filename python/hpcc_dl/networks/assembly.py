"""Follows a blueprint's steps, joining Keras layers into a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import KerasTensor

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks import blocks, catalog
from hpcc_dl.networks.description import Blueprint, Step, at
from hpcc_dl.networks.keras_json import first_cause
from hpcc_dl.networks.stems import Opening

# Gives the numbered input's values, as its first layer takes them, and how many codes it has.
Inputs = Callable[[int, Opening], tuple[KerasTensor, int]]

_FINAL_ACTIVATIONS = {"binary": "softmax", "multiclass": "softmax", "multilabel": "sigmoid"}
_BLOCKS: dict[str, Callable[..., KerasTensor]] = {
    "residual": blocks.residual,
    "transformer": blocks.transformer,
    "positions": blocks.positions,
}
_TAKING_A_LIST = (
    "Add",
    "Average",
    "Concatenate",
    "Dot",
    "Maximum",
    "Minimum",
    "Multiply",
    "Subtract",
)
_ATTENDING_TO_A_LIST = ("AdditiveAttention", "Attention")


def assemble(blueprint: Blueprint, inputs: Inputs, task: str, width: int) -> KerasTensor:
    """`width` is the size of the target, for a head that has none of its own."""
    if (body := blueprint.body) is not None:
        embeds = any(isinstance(layer, keras.layers.Embedding) for layer in body.layers)
        values, _ = inputs(
            0, Opening("Embedding" if embeds else "", tuple(body.inputs[0].shape[1:]))
        )
        return _through("The network", body, values)
    graph = _Graph(blueprint.steps, inputs, task, width)
    for index, step in enumerate(blueprint.steps):
        graph.follow(index, step)
    return graph.values


class _Graph:
    def __init__(self, steps: list[Step], inputs: Inputs, task: str, width: int) -> None:
        self._steps, self._inputs, self._task, self._width = steps, inputs, task, width
        self._labelled: dict[str, tuple[KerasTensor, keras.Layer | None]] = {}
        self.values: KerasTensor = None
        self._layer: keras.Layer | None = None  # the one that made `values`
        self._opened = 0
        if steps[0].kind != "input":
            self._open(0)

    def follow(self, index: int, step: Step) -> None:
        arguments = {name: value for name, value in step.layer.items() if name != "type"}
        name, place = f"{step.kind.lower()}_{index + 1}", f"Layer {step.position} ({step.kind})"
        if step.kind == "input":
            self._open(index)
        elif step.kind == "label":
            if arguments["name"] in self._labelled:
                raise OptionError(f'{place}: the label "{arguments["name"]}" is already taken.')
            self._labelled[arguments["name"]] = self.values, self._layer
        elif step.kind == "branch":
            self.values, self._layer = self._find(step, arguments["name"])
        elif step.kind in _BLOCKS:
            block = partial(_BLOCKS[step.kind], name=name, **arguments)
            self.values, self._layer = _through(place, block, self.values), None
        else:
            self._layer = self._layer_of(step, name)
            others = [self._find(step, other)[0] for other in step.others]
            self.values = _through(place, partial(_call, self._layer, others), self.values, others)

    def _open(self, index: int) -> None:
        steps = [step for step in self._steps[index:] if step.kind not in ("input", "label")]
        first = steps[0] if steps else self._steps[index]
        kind = first.kind
        if kind == "again":
            kind = type(self._find(first, first.layer["name"])[1]).__name__
        opening = Opening(kind, self._steps[index].shape or first.shape)
        self.values, self._codes = self._inputs(self._opened, opening)
        self._layer = None
        self._opened += 1

    def _find(self, step: Step, name: str) -> tuple[KerasTensor, keras.Layer | None]:
        with at(step.position, step.kind):
            if name not in self._labelled:
                raise OptionError(unknown("The label", name, self._labelled))
        return self._labelled[name]

    def _layer_of(self, step: Step, name: str) -> keras.Layer:
        if step.kind == "again":
            _, layer = self._find(step, step.layer["name"])
        with at(step.position, step.kind):
            if step.kind == "again":
                if layer is None:
                    raise OptionError(
                        "expected the label of one layer, not of an input or a block."
                    )
                return layer
            if step.kind == "Head":
                return catalog.make(self._head(step.layer), name.replace("head", "dense"))
            if step.kind == "Embedding" and step.layer.get("input_dim") is None:
                if not self._codes or self.values.dtype != "int32":
                    raise OptionError("expected an input of one text or tokens field before it.")
                return catalog.make({**step.layer, "input_dim": self._codes}, name)
            return catalog.make(step.layer, name)

    def _head(self, stated: catalog.Layer) -> catalog.Layer:
        is_binary, activation = self._task == "binary", stated.get("activation")
        units = stated.get("units") or (1 if is_binary and activation == "sigmoid" else self._width)
        if not units:
            raise OptionError(
                "this network takes its output's size from the data, so pass the data too."
            )
        usual = "sigmoid" if is_binary and units == 1 else _FINAL_ACTIVATIONS.get(self._task)
        return {"type": "Dense", "units": units, "activation": activation or usual}


def _call(layer: keras.Layer, others: list[KerasTensor], values: KerasTensor) -> Any:
    kind = type(layer).__name__
    if kind in _TAKING_A_LIST:
        if not others:
            raise ValueError("Expected the labels of the results to join it with.")
        return layer([values, *others])
    if kind.endswith("Attention"):  # with nothing else to attend to, the steps attend to each other
        given = [values, *(others or [values])]
        return layer(given) if kind in _ATTENDING_TO_A_LIST else layer(*given)
    if others:
        raise ValueError("Expected one input.")
    return layer(values)


def _through(
    place: str,
    layer: Callable[[KerasTensor], Any],
    values: KerasTensor,
    others: list[KerasTensor] | None = None,
) -> KerasTensor:
    shapes = " and ".join(str(list(given.shape[1:])) for given in [values, *(others or [])])
    misfit = f"{place} does not fit its input of shape {shapes}"
    try:
        result = layer(values)
    except (
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:  # the last is torch's, for too many weights
        raise OptionError(f"{misfit}. {first_cause(error)}") from error
    if not keras.backend.is_keras_tensor(result):
        raise OptionError(f"{place}: expected one result, but it gives {len(result)}.")
    if not all(size and size > 0 for size in result.shape[1:]):
        raise OptionError(f"{misfit}: it would leave {list(result.shape[1:])}.")
    return result
