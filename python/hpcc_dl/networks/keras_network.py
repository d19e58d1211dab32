"""A Keras model behind the interface that the training loop uses."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import keras
import torch
from torch import Tensor

from hpcc_dl.errors import ModelError
from hpcc_dl.networks import anatomy, keras_json
from hpcc_dl.networks.ending import detach_link, logit_bias
from hpcc_dl.networks.graph import apply, flat_layers, is_graph, named_weights
from hpcc_dl.networks.interface import Inputs, LayerSummary, Network, position_of
from hpcc_dl.networks.layer_fixes import patch_layers
from hpcc_dl.networks.lowering.kernels import is_traced
from hpcc_dl.networks.lowering.model import Lowered


def configuration(model: keras.Model) -> dict[str, Any]:
    """The model's layers as plain JSON, without weights."""
    return json.loads(model.to_json())


def summary(model: keras.Model) -> list[LayerSummary]:
    parts = map(anatomy.Part.of, flat_layers(model))
    return [LayerSummary(**part.summary(n)) for n, part in enumerate(parts, 1)]


def loss_function(name: str, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """One of Keras's losses: from what was expected and what was given, to each row's loss."""
    return keras.device(str(device))(keras.losses.get(name))


class KerasNetwork(Network):
    def __init__(
        self,
        described: Mapping[str, Any] | keras.Model,
        device: torch.device,
        logits: bool,
        lowered: bool = True,
    ) -> None:
        """Builds the network with new weights. With `logits`, a final `Link` is left off."""
        self._device = str(device)
        with keras.device(self._device):
            model: Any = described
            if not isinstance(model, keras.Model):
                model = keras_json.load(described, ModelError, "The model's network")
            self._model = model
            patch_layers(model)
            # Fused kernels and safetensors read memory in order, and some initialisers transpose.
            for variable in model.weights:
                variable.value.data = variable.value.data.contiguous()
            self.link, self._inverse = detach_link(model) if logits else (None, None)
            self._direct = Lowered(model) if lowered and is_graph(model) else None
        self._parts = [anatomy.Part.of(layer) for layer in flat_layers(model)]
        self.layers = summary(model)
        self._bias = None if self._inverse else logit_bias(model)
        self._names = [tensor.name for tensor in model.inputs]
        left = dict.fromkeys(self._direct.left if self._direct else [model])
        self.is_lowered = not left and not _has_own_rules(model)
        if self._direct and self._direct.direct:
            others = ", ".join(sorted({type(layer).__name__ for layer in left}))
            self.optimisations = [f"layers as direct torch calls{others and ', but for '}{others}"]
        # Direct calls draw from torch.
        self._generators = [
            generator
            for layer in left
            if isinstance(layer, keras.Layer)
            for generator in anatomy.seed_generators(layer)
        ]
        self._note_what_is_trained()

    @cached_property
    def head_positions(self) -> set[int]:
        return anatomy.head_positions(self._parts, self._model)

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        with keras.device(self._device):
            # An exporter has no names for some of the direct calls.
            if self._direct and not is_traced():
                raw = self._direct(training, *[inputs[name] for name in self._names])
                raw = raw if self.is_lowered else raw.float()
            else:
                raw = apply(self._model, inputs, training).float()
        return self._inverse(raw) if self._inverse else raw

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        position = position_of(self.layers, layer, "layer") if layer else None

        def directly(watched: list[keras.Layer]) -> Tensor:
            return Lowered(self._model, watched)(False, *[inputs[name] for name in self._names])

        with keras.device(self._device):
            faster = directly if self._direct else None
            return anatomy.hidden(self._parts, self._model, inputs, position, faster)

    def freeze(self, positions: set[int]) -> None:
        for position in positions:
            anatomy.freeze(self._parts[position - 1])
        self._note_what_is_trained()

    def extra_losses(self) -> list[Tensor]:
        if self._direct and not self._penalised:
            return list(self._direct.losses)
        with keras.device(self._device):
            if self._direct:
                return [*self._direct.losses, *(v.regularizer(v.value) for v in self._penalised)]
            return list(self._model.losses)

    def after_step(self) -> None:
        for variable in self._constrained:
            with keras.device(self._device), torch.no_grad():
                variable.value.copy_(variable.constraint(variable.value))

    def parameters(self) -> list[Tensor]:
        return [variable.value for variable in self._model.trainable_weights]

    def state(self) -> dict[str, Tensor]:
        return {name: variable.value for name, variable in named_weights(self._model).items()}

    def reseed(self, seed: int) -> None:
        if self._generators:
            with keras.device(self._device):
                anatomy.reseed(self._generators, seed)

    def _note_what_is_trained(self) -> None:
        trained = self._model.trainable_weights
        self._penalised = [v for v in trained if v.regularizer is not None]
        self._constrained = [v for v in trained if v.constraint is not None]


def _has_own_rules(model: keras.Model) -> bool:
    """Whether any regularizer or constraint is the user's code."""
    rules = [rule for weight in model.weights for rule in (weight.regularizer, weight.constraint)]
    rules += [layer.activity_regularizer for layer in flat_layers(model)]
    return any(rule and not type(rule).__module__.startswith("keras.") for rule in rules)
