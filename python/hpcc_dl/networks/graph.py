"""Reads which layer feeds which in a Keras model, through any models inside it.

Keras has no public way to tell, so this is the one place that reads its private records.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras


@dataclass(frozen=True)
class Call:
    """One use of a layer or of an operation. A shared layer has several."""

    layer: Any  # None for one of the model's inputs
    sources: list[int]  # the positions of the calls that feed it, masks aside
    result: keras.KerasTensor
    is_plain: bool = True  # whether it is given its inputs as they are, and no other argument


def trace(model: keras.Model) -> list[Call]:
    """The calls in an order that can be run: the inputs first, and the output last."""
    calls = [Call(None, [], tensor) for tensor in model.inputs]

    def follow(tensor: keras.KerasTensor, known: dict[int, int], is_plain: bool) -> int:
        if id(tensor) in known:
            return known[id(tensor)]
        layer, use, output = tensor._keras_history
        arguments = layer._inbound_nodes[use].arguments
        keywords = {name: value for name, value in arguments.kwargs.items() if name != "mask"}
        given = keras.tree.flatten([arguments.args, keywords])
        sources = [follow(t, known, is_plain) for t in given if keras.backend.is_keras_tensor(t)]
        is_plain &= len(sources) == len(keras.tree.flatten(arguments.args))
        is_plain &= all(value is None for value in keywords.values())
        is_plain &= _is_own_mask(arguments.kwargs.get("mask"), arguments.args)
        if isinstance(layer, keras.Model) and hasattr(layer, "outputs"):
            inner = dict(zip(map(id, layer.inputs), sources, strict=False))
            is_plain &= len(layer.outputs) == 1 and all(map(_is_unchanged, given, layer.inputs))
            known[id(tensor)] = follow(layer.outputs[output], inner, is_plain)
        else:
            known[id(tensor)] = len(calls)
            calls.append(Call(layer, sources, tensor, is_plain))
        return known[id(tensor)]

    follow(model.outputs[0], {id(call.result): n for n, call in enumerate(calls)}, True)
    return calls


def flat_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """The layers in order, with those of any model inside. A subclassed model counts as one."""
    for layer in model.layers:
        if isinstance(layer, keras.Model) and hasattr(layer, "outputs"):
            yield from (
                part for part in flat_layers(layer) if type(part) is not keras.layers.InputLayer
            )
        else:
            yield layer


def named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """Every weight once, under the name that a stored model gives it."""
    # Keras's own names count the layers that the process has made so far, so positions serve.
    named = {
        id(variable): (f"{position}.{index}.{variable.name}", variable)
        for position, layer in enumerate(flat_layers(model), 1)
        for index, variable in enumerate(layer.weights)
    }
    return dict(named.values())


def heads(model: keras.Model) -> list[Call]:
    """The calls of the last layers with weights: those that only weightless ones follow."""
    calls = trace(model)
    found, waiting = set(), {len(calls) - 1}
    while waiting:
        call = calls[place := waiting.pop()]
        if getattr(call.layer, "weights", None):
            found.add(place)
        else:
            waiting.update(call.sources)
    # A skip connection can lead to the output from a layer that feeds another with weights too.
    feeding: set[int] = set()
    for place in reversed(range(len(calls))):
        if place in found or place in feeding:
            feeding.update(calls[place].sources)
    return [calls[place] for place in sorted(found - feeding)]


def is_shared(layer: keras.Layer, calls: list[Call]) -> bool:
    return sum(call.layer is layer for call in calls) > 1


def apply(model: keras.Model, inputs: Mapping[str, Any], training: bool) -> Any:
    return model(unwrapped([inputs[tensor.name] for tensor in model.inputs]), training=training)


def unwrapped(tensors: list[Any]) -> Any:
    """Keras tells one tensor from a list of one."""
    return tensors if len(tensors) > 1 else tensors[0]


def padding_mask(tensor: keras.KerasTensor) -> keras.KerasTensor | None:
    return getattr(tensor, "_keras_mask", None)


def _is_own_mask(mask: Any, given: tuple[Any, ...]) -> bool:
    """Whether a call has no mask, or one that only says where an embedding's ids are 0."""
    if all(part is None for part in keras.tree.flatten(mask)):
        return True
    if not given or not all(map(keras.backend.is_keras_tensor, (mask, given[0]))):
        return False
    is_masking = getattr(given[0]._keras_history.operation, "mask_zero", False)
    return is_masking and type(mask._keras_history.operation).__name__ == "NotEqual"


def _is_unchanged(given: Any, taken: keras.KerasTensor) -> bool:
    """A model rounds and squeezes what it is given, to fit its own input."""
    if not keras.backend.is_keras_tensor(given) or given.ndim != taken.ndim:
        return False
    return taken.dtype in (given.dtype, "float32")
