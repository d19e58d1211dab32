"""Follows a Keras model's graph, and gives each layer its direct form where it has one.

Keras spends longer deciding how to call a small layer than the layer spends computing. Any layer
without a form is still called through Keras, between the others.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import keras
import torch
from keras import layers, tree
from torch import Tensor

from hpcc_dl.networks import graph
from hpcc_dl.networks.lowering import fusions
from hpcc_dl.networks.lowering.forms import Form, Unsupported, mask_of, require, with_mask
from hpcc_dl.networks.lowering.layers import FORMS

# Their operations are functions of their tensors alone.
_PURE_MODULES = ("keras.src.ops.numpy", "keras.src.ops.nn", "keras.src.ops.math")


class Lowered:
    """Equals the model. It takes the training flag, and then the model's inputs."""

    def __init__(self, model: keras.Model, watched: Sequence[keras.Layer] = ()) -> None:
        """Layers that are `watched` are left to Keras, so that their `call` can be intercepted."""
        self._watched = watched
        self.left: list[Any] = []  # the layers and operations that run as Keras has them
        self.direct: list[keras.Layer] = []
        self.losses: list[Tensor] = []  # those that the last call's layers added
        self._model, self._run = model, self._graph(model)

    def __call__(self, training: bool, *inputs: Tensor) -> Tensor:
        self.losses = []
        return self._run(training, graph.fitted(self._model, inputs) if self.left else inputs)

    def _graph(self, model: keras.Model) -> Form:
        nodes = graph.nodes(model)
        steps = [(self._step(node), node) for node in nodes]
        for first, second in _sole_uses(nodes, model):
            one, other = nodes[first], nodes[second]
            is_direct = all(
                n.layer in self.direct and n.layer not in self.left for n in (one, other)
            )
            if is_direct and (forms := fusions.fuse(one, other)):
                steps[first] = (self._directly(one.layer, forms[0]), one)
                steps[second] = (forms[1], other)
        inputs, outputs = (list(map(id, tensors)) for tensors in (model.inputs, model.outputs))

        def run(training: bool, given: Sequence[Tensor]) -> Any:
            values = dict(zip(inputs, given, strict=True))
            for step, node in steps:
                args, kwargs = node.arguments.fill_in(values)
                result = step(training if node.training is None else node.training, *args, **kwargs)
                results = [result] if isinstance(result, Tensor) else tree.flatten(result)
                values.update(zip(node.results, results, strict=False))
            return graph.unwrapped([values[output] for output in outputs])

        return run

    def _step(self, node: graph.Node) -> Form:
        layer = node.layer
        if type(layer).__module__ in _PURE_MODULES:
            return lambda _, *args, **kwargs: layer.call(*args, **kwargs)
        if graph.is_graph(layer) and node.feeds_in_order(layer):
            inner = self._graph(layer)
            if node.fits(layer):
                return lambda training, given: inner(training, tree.flatten(given))
            return lambda training, given: inner(training, graph.fitted(layer, tree.flatten(given)))
        with suppress(Unsupported):
            require(layer not in self._watched)
            return self._directly(layer, _form(node))
        self.left.append(layer)
        return self._by_keras(layer)

    def _directly(self, layer: keras.Layer, form: Form) -> Form:
        self.direct.append(layer)
        by_keras, takes_ids = self._by_keras(layer), type(layer) is layers.Embedding
        passes_masks, penalty = layer.supports_masking, layer.activity_regularizer

        def step(training: bool, first: Any, *args: Any, **kwargs: Any) -> Tensor:
            is_list = not isinstance(first, Tensor)
            # A user's layer may give another type than it declared.
            if self.left and not (is_list or takes_ids or _is_usual_float(first)):
                return by_keras(training, first, *args, **kwargs)
            masks = list(map(mask_of, first)) if is_list else [mask_of(first, kwargs.get("mask"))]
            result = form(training, first, *args, **kwargs)
            if passes_masks and mask_of(result) is None and any(m is not None for m in masks):
                with_mask(result, layer.compute_mask(first, masks if is_list else masks[0]))
            if penalty is not None:
                self.losses.append(penalty(result.float()) / len(result))
            return result

        return step

    def _by_keras(self, layer: Any) -> Form:
        if not isinstance(layer, keras.Layer):
            return lambda _, *args, **kwargs: layer(*args, **kwargs)

        def step(training: bool, *args: Any, **kwargs: Any) -> Any:
            result = layer(*args, **kwargs, training=training)
            self.losses += graph.added_losses(layer)  # which its next call would forget
            return result

        return step


def _form(node: graph.Node) -> Form:
    layer, (args, kwargs) = node.layer, (node.arguments.args, node.arguments.kwargs)
    require(type(layer) in FORMS and args)
    # Keras converts any constant that a layer is given, such as an array.
    given = [value for value in tree.flatten([args, kwargs]) if not isinstance(value, bool)]
    require(all(map(keras.backend.is_keras_tensor, given)))
    require(type(layer) is layers.Embedding or given[0].dtype == "float32")
    require(getattr(layer, "data_format", "channels_last") == "channels_last")
    for part in graph.layers_within(layer):
        require(part.dtype_policy.name == "float32" and not getattr(part, "lora_enabled", False))
        require(part is layer or part.activity_regularizer is None)
    form = FORMS[type(layer)](layer)
    try:
        inspect.signature(form).bind(True, *args, **kwargs)
    except TypeError:
        raise Unsupported from None
    return form


def _sole_uses(nodes: Sequence[graph.Node], model: keras.Model) -> Iterator[tuple[int, int]]:
    """The places of each call whose result only one other sees, and of that other."""
    for place, node in enumerate(nodes):
        users = [n for n, user in enumerate(nodes) if node.results[0] in user.sources]
        if len(users) == 1 and node.results[0] not in map(id, model.outputs):
            yield place, users[0]


def _is_usual_float(values: Tensor) -> bool:
    if values.dtype is torch.float32:
        return True
    device = values.device.type
    return torch.is_autocast_enabled(device) and values.dtype is torch.get_autocast_dtype(device)
