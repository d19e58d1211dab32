"""Follows a blueprint's steps, joining Keras layers into a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import KerasTensor

from hpcc_dl.errors import OptionError, listing, unknown
from hpcc_dl.networks import blocks, catalog, tabular
from hpcc_dl.networks.description import Blueprint, Step, at
from hpcc_dl.networks.graph import MOST_DEPTH, TOO_DEEP, depth
from hpcc_dl.networks.keras_json import first_cause, weights_within_memory
from hpcc_dl.networks.stems import Opening
from hpcc_dl.records.selection import resolve
from hpcc_dl.tasks.base import Task

# Gives the numbered input's values, as its first layer takes them, and how many codes it has.
Inputs = Callable[[int, Opening], tuple[KerasTensor, int]]

_NEEDS_DATA = "this network takes its output's size from the data, so pass the data too."
_BLOCKS: dict[str, Callable[..., KerasTensor]] = {
    "residual": blocks.residual,
    "transformer": blocks.transformer,
    "positions": blocks.positions,
    "members": tabular.members,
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


class Assembled(NamedTuple):
    output: KerasTensor  # the last layer's result, or the heads' in the targets' order
    labelled: dict[str, keras.Layer]


@weights_within_memory(is_sketch=True)
def assemble(blueprint: Blueprint, inputs: Inputs, task: Task) -> Assembled:
    if (body := blueprint.body) is not None:
        embeds = any(isinstance(layer, keras.layers.Embedding) for layer in body.layers)
        values, _ = inputs(
            0, Opening("Embedding" if embeds else "", tuple(body.inputs[0].shape[1:]))
        )
        return Assembled(_through("The network", body, values), {})
    graph = _Graph(blueprint.steps, inputs, task)
    for index, step in enumerate(blueprint.steps):
        graph.follow(index, step)
    return graph.finish()


class _Graph:
    def __init__(self, steps: list[Step], inputs: Inputs, task: Task) -> None:
        self._steps, self._inputs, self._task = steps, inputs, task
        self._fields = [field.name for field in task.fields]
        self._predicted: dict[str, KerasTensor] = {}  # by the heads that name their targets
        self._labelled: dict[str, tuple[KerasTensor, keras.Layer | None]] = {}
        self._values: KerasTensor = None
        self._depths: dict[int, int] = {}
        self._layer: keras.Layer | None = None  # the one that made `values`
        self._opened, self._has_members = 0, any(step.kind == "members" for step in steps)
        if steps[0].kind != "input":
            self._open(0)

    def follow(self, index: int, step: Step) -> None:
        arguments = {name: value for name, value in step.layer.items() if name != "type"}
        name, place = f"{step.kind.lower()}_{index + 1}", f"Layer {step.position} ({step.kind})"
        if step.kind == "Head" and self._has_members and len(self._values.shape) == 3:
            # Training keeps the members apart, as rows of their own, which nothing could join.
            is_last = step is self._steps[-1] and not self._predicted
            mean = tabular.MEAN_OF_MEMBERS if is_last else f"{name}_mean"
            self._values = keras.layers.GlobalAveragePooling1D(name=mean)(self._values)
        if step.kind == "input":
            self._open(index)
        elif step.kind == "bins":
            pass  # they came with the input
        elif step.kind == "label":
            if arguments["name"] in self._labelled:
                raise OptionError(f'{place}: the label "{arguments["name"]}" is already taken.')
            self._labelled[arguments["name"]] = self._values, self._layer
        elif step.kind == "branch":
            self._values, self._layer = self._find(step, arguments["name"])
        elif step.targets:
            with at(step.position, step.kind):
                self._predict(step.targets)
        elif step.kind in _BLOCKS:
            block = partial(_BLOCKS[step.kind], name=name, **arguments)
            self._values, self._layer = _through(place, block, self._values), None
        else:
            is_again = step.kind == "again"
            self._layer = self._labelled_layer(step) if is_again else self._new_layer(step, name)
            others = [self._find(step, other)[0] for other in step.others]
            self._values = _through(
                place, partial(_call, self._layer, others), self._values, others
            )
        if depth(self._values, self._depths) > MOST_DEPTH:
            raise OptionError(f"{place}: {TOO_DEEP}")

    def finish(self) -> Assembled:
        output = self._joined_heads() if self._predicted else self._values
        return Assembled(output, {name: one for name, (_, one) in self._labelled.items() if one})

    def _predict(self, targets: list[str]) -> None:
        fields = self._fields
        if not self._task.width:
            raise OptionError(_NEEDS_DATA)
        if len(self._values.shape) != 2:
            raise OptionError(
                f"expected rows of one dimension, received {list(self._values.shape[1:])}. "
                "Flatten or pool before a head."
            )
        for field in resolve("targets", targets, fields):
            if field in self._predicted:
                raise OptionError(f'an earlier head predicts "{field}".')
            # A layer for each field is the same sum as one wider layer, and joins in any order.
            units = len(range(self._task.width)[self._task.part(field).outputs])
            layer = self._head({}) if len(fields) == 1 else {"type": "Dense", "units": units}
            head = catalog.make(layer, f"head_{fields.index(field) + 1}")
            self._predicted[field] = head(self._values)

    def _joined_heads(self) -> KerasTensor:
        fields, final = self._fields, self._task.activation
        if missing := [field for field in fields if field not in self._predicted]:
            raise OptionError(
                f"The network: expected a head for every target, but none names {listing(missing)}."
            )
        parts = [self._predicted[field] for field in fields]
        if len(parts) == 1:
            return parts[0]
        joined = keras.layers.Concatenate(name="heads")(parts)
        return keras.layers.Activation(final, name="heads_activation")(joined) if final else joined

    def _open(self, index: int) -> None:
        steps = [step for step in self._steps[index:] if step.kind not in ("input", "label")]
        first = steps[0] if steps else self._steps[index]
        kind = type(self._labelled_layer(first)).__name__ if first.kind == "again" else first.kind
        opening = Opening(kind, self._steps[index].shape or first.shape, first.layer.get("bins"))
        with at(first.position, first.kind):
            self._values, self._codes = self._inputs(self._opened, opening)
        self._layer = None
        self._opened += 1

    def _find(self, step: Step, name: str) -> tuple[KerasTensor, keras.Layer | None]:
        with at(step.position, step.kind):
            if name not in self._labelled:
                raise OptionError(unknown("The label", name, self._labelled))
        return self._labelled[name]

    def _labelled_layer(self, step: Step) -> keras.Layer:
        _, layer = self._find(step, step.layer["name"])
        with at(step.position, step.kind):
            if layer is None:
                raise OptionError("expected the label of one layer, not of an input or a block.")
        return layer

    def _new_layer(self, step: Step, name: str) -> keras.Layer:
        with at(step.position, step.kind):
            if step.kind == "Head":
                return catalog.make(self._head(step.layer), name.replace("head", "dense"))
            if step.kind == "Embedding" and step.layer.get("input_dim") is None:
                if not self._codes or self._values.dtype != "int32":
                    raise OptionError("expected an input of one text or tokens field before it.")
                return catalog.make({**step.layer, "input_dim": self._codes}, name)
            return catalog.make(step.layer, name)

    def _head(self, stated: catalog.Layer) -> catalog.Layer:
        units, activation = self._task.head(stated.get("units"), stated.get("activation"))
        if not units:
            raise OptionError(_NEEDS_DATA)
        return {"type": "Dense", "units": units, "activation": activation}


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
    if wanted := _other_shape(layer, values.shape[1:]):
        raise ValueError(f"Expected rows of shape [{', '.join(wanted)}].")
    return layer(values)


def _other_shape(layer: keras.Layer, given: tuple[int, ...]) -> list[str]:
    """The shape of a row that the layer declares, unless `given` is such a one."""
    spec = layer.input_spec
    if not isinstance(spec, keras.InputSpec):
        return []
    rank = spec.ndim - 1 if spec.ndim else max(len(given), (spec.min_ndim or 0) - 1)
    channels = spec.axes.get(-1)  # known once the layer has weights, as a shared one has
    if rank == len(given) and channels in (None, given[-1]):
        return []
    return [*["any"] * (rank - 1), str(channels or "any")]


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
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from None
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise OptionError(f"{misfit}. {first_cause(error)}") from error
    if not keras.backend.is_keras_tensor(result):
        raise OptionError(f"{place}: expected one result, but it gives {len(result)}.")
    if not all(size and size > 0 for size in result.shape[1:]):
        raise OptionError(f"{misfit}: it would leave {list(result.shape[1:])}.")
    return result
