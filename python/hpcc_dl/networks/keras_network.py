"""A Keras model behind the interface that the training loop uses."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import keras
import torch
from torch import Tensor

from hpcc_dl.errors import ModelError
from hpcc_dl.networks import keras_json
from hpcc_dl.networks.ending import detach_link, logit_bias
from hpcc_dl.networks.graph import flat_layers, heads, named_weights
from hpcc_dl.networks.interface import Inputs, LayerSummary, RowMeasure
from hpcc_dl.networks.layer_fixes import mend
from hpcc_dl.networks.lowering.layers import lower
from hpcc_dl.networks.naming import position_of


def configuration(model: keras.Model) -> dict[str, Any]:
    """The model's layers as plain JSON, without weights."""
    described: dict[str, Any] = json.loads(model.to_json())
    return described


def summary(model: keras.Model) -> list[LayerSummary]:
    return [
        LayerSummary(
            position,
            layer.name,
            type(layer).__name__,
            [size or 0 for size in keras.tree.flatten(layer.output)[0].shape[1:]],
            layer.count_params(),
        )
        for position, layer in enumerate(flat_layers(model), 1)
    ]


def loss_function(name: str, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """One of Keras's losses: from what was expected and what was given, to each row's loss."""
    loss = keras.losses.get(name)

    def on_device(expected: Tensor, outputs: Tensor) -> Tensor:
        with keras.device(str(device)):
            return loss(expected, outputs)

    return on_device


class KerasNetwork:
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
            mend(model)
            # Fused kernels and safetensors read memory in order, and some initialisers transpose.
            for variable in model.weights:
                variable.value.data = variable.value.data.contiguous()
            self.link, self._inverse = detach_link(model) if logits else (None, None)
            self.layers = summary(model)
            self._direct = lower(model) if lowered else None
        # A model whose raw outputs are those of its direct calls.
        self.lowered_model = model if self._direct and not self._inverse else None
        self.optimisations = ["layers as direct torch calls"] if self._direct else []
        self.own_loss: RowMeasure | None = None
        self.own_metrics: Mapping[str, RowMeasure] = {}
        self.fixed_part: Callable[[Inputs], dict[str, Tensor]] | None = None
        self._names = [tensor.name for tensor in model.inputs]
        self._heads = [call.layer for call in heads(model)]
        variables = [] if self._direct else model.variables  # direct calls draw from torch
        self._generators = [v for v in variables if v.name == "seed_generator_state"]
        self._note_what_is_trained()

    @property
    def head_positions(self) -> set[int]:
        return {n for n, layer in enumerate(flat_layers(self._model), 1) if layer in self._heads}

    def forward(self, inputs: Mapping[str, Tensor], training: bool) -> Tensor:
        given = [inputs[name] for name in self._names]
        with keras.device(self._device):
            if self._direct:
                raw = self._direct(training, *given)
            else:
                raw = self._model(given if len(given) > 1 else given[0], training=training).float()
        return self._inverse(raw) if self._inverse else raw

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        every = list(flat_layers(self._model))
        watched = [every[position_of(self.layers, layer, "layer") - 1]] if layer else self._heads
        if type(watched[0]) is keras.layers.InputLayer:
            return inputs[watched[0].name].float()
        seen: dict[int, Tensor] = {}  # a shared layer's uses, or what several heads are given

        def note(_: keras.Layer, taken: Any, result: Any) -> None:
            values = keras.tree.flatten(result if layer else taken)[0]
            seen[id(values)] = values

        given = [inputs[name] for name in self._names]
        with keras.device(self._device), ExitStack() as hooks:
            for part in watched:
                hooks.enter_context(part.register_forward_hook(note))
            self._model(given if len(given) > 1 else given[0], training=False)
        first, *others = (values.float() for values in seen.values())
        return torch.cat([part.flatten(1) for part in (first, *others)], 1) if others else first

    def freeze(self, positions: set[int]) -> None:
        for position, layer in enumerate(flat_layers(self._model), 1):
            if position in positions:
                layer.trainable = False  # which also stops a normalisation's statistics moving
        self._note_what_is_trained()

    def extra_losses(self) -> list[Tensor]:
        if self._direct and not self._penalised:
            return []
        with keras.device(self._device):
            if self._direct:
                return [variable.regularizer(variable.value) for variable in self._penalised]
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
        for index, generator in enumerate(self._generators):
            with keras.device(self._device):
                generator.assign([(seed + 1_000_003 * index) % 2**31, 0])

    def _note_what_is_trained(self) -> None:
        trained = self._model.trainable_weights
        self._penalised = [v for v in trained if v.regularizer is not None]
        self._constrained = [v for v in trained if v.constraint is not None]
        self.output_bias = None if self._inverse else logit_bias(self._model)
