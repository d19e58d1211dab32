"""Reads which layer feeds which in a Keras model, through any models inside it.

Keras has no public way to tell, so this is the one place that reads its private records.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

MOST_DEPTH = 900
TOO_DEEP = f"expected at most {MOST_DEPTH} layers one after another, received more."


@dataclass(frozen=True)
class Call:
    """One use of a layer or of an operation. A shared layer has several."""

    layer: Any  # None for one of the model's inputs
    sources: list[int]  # the positions of the calls that feed it, masks aside
    result: keras.KerasTensor
    is_plain: bool = True  # whether it is given its inputs as they are, and no other argument


@dataclass(frozen=True)
class Node:
    """One use of a layer, an operation or a model, in one model's own graph."""

    layer: Any
    arguments: Any  # `args` and `kwargs`, which `fill_in` gives with tensors, found by symbols' ids
    training: bool | None  # where this use fixes it
    results: list[int]  # the ids of their symbols

    @property
    def sources(self) -> list[int]:
        return list(map(id, self.arguments.keras_tensors))

    def feeds_in_order(self, model: keras.Model) -> bool:
        """Whether the model is given just its inputs, in an order that flattening them keeps."""
        args, own = self.arguments.args, _functional(model)._inputs_struct
        if len(args) != 1 or self.arguments.kwargs or len(self.sources) != len(model.inputs):
            return False
        return not isinstance(args[0], dict) or (isinstance(own, dict) and set(own) == set(args[0]))

    def fits(self, model: keras.Model) -> bool:
        pairs = zip(self.arguments.keras_tensors, model.inputs, strict=True)
        return all((given.ndim, given.dtype) == (own.ndim, own.dtype) for given, own in pairs)


def is_graph(layer: Any) -> bool:
    """Whether it is a model that does nothing but run a graph of layers."""
    if not isinstance(layer, keras.Model) or not hasattr(_functional(layer), "_nodes_by_depth"):
        return False
    return type(layer).__module__.startswith("keras.") and layer.activity_regularizer is None


def nodes(model: keras.Model) -> list[Node]:
    """In the order in which Keras runs them, without the keywords that say nothing."""
    levels = sorted(_functional(model)._nodes_by_depth.items(), reverse=True)
    return [_node(node) for _, level in levels for node in level if not node.is_input]


def fitted(model: keras.Model, given: Sequence[Any]) -> list[Any]:
    """Cast and squeezed, as a model fits what it is given to its own inputs."""
    own = _functional(model)
    return own._adjust_input_rank(own._convert_inputs_to_tensors(given))


def layers_within(layer: keras.Layer) -> list[keras.Layer]:
    """Itself too."""
    return layer._flatten_layers()


def added_losses(layer: keras.Layer) -> list[Any]:
    """Those of its last call, without the penalties on its weights."""
    return [loss for part in layers_within(layer) for loss in part._get_own_losses()]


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


def depth(result: keras.KerasTensor, known: dict[int, int]) -> int:
    """The most layers that a value passes through to reach `result`.

    `known` gains the depths that are found, by their tensors' ids.
    """
    waiting = [result]
    while waiting:
        layer, use, _ = waiting[-1]._keras_history
        sources = layer._inbound_nodes[use].input_tensors
        if others := [source for source in sources if id(source) not in known]:
            waiting += others
            continue
        own = max(depth(end, known) for end in layer.outputs) if is_graph(layer) else 1
        known[id(waiting.pop())] = max((known[id(source)] + own for source in sources), default=0)
    return known[id(result)]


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


def _node(node: Any) -> Node:
    layer, keywords, training = node.operation, dict(node.arguments.kwargs), None
    if isinstance(layer, keras.Layer):
        training = keywords.pop("training", None)
        if type(layer).__module__.startswith("keras."):  # whose arguments are None by default
            keywords = {
                name: value
                for name, value in keywords.items()
                if any(part is not None for part in keras.tree.flatten(value))
            }
    arguments = type(node.arguments)(*node.arguments.args, **keywords)
    return Node(layer, arguments, training, list(map(id, node.outputs)))


def _functional(model: keras.Model) -> Any:
    return model._functional if isinstance(model, keras.Sequential) else model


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
