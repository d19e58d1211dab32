"""A Keras model behind the interface that the training loop uses."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import torch
from torch import Tensor

from hpcc_dl.errors import ModelError
from hpcc_dl.networks.build import final_activation, final_layer
from hpcc_dl.networks.description import first_cause
from hpcc_dl.networks.interface import LayerSummary, Link
from hpcc_dl.networks.lowering import lower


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
        for position, layer in enumerate(_layers(model), 1)
    ]


def from_configuration(described: Mapping[str, Any]) -> keras.Model:
    try:
        # Keras empties the configuration as it reads it.
        return keras.saving.deserialize_keras_object(copy.deepcopy(described), safe_mode=True)
    except Exception as error:  # Keras raises many kinds for a description that it cannot build
        raise ModelError(
            f"Keras cannot rebuild the model's network. {first_cause(error)}"
        ) from error


class KerasNetwork:
    def __init__(
        self, described: Mapping[str, Any], device: torch.device, logits: bool, lowered: bool = True
    ) -> None:
        """Builds the network with new weights. With `logits`, a final `Link` is left off."""
        self._device = str(device)
        with keras.device(self._device):
            self._model = model = from_configuration(described)
            self.link = _detach_link(model) if logits else None
            self.layers = summary(model)
            self._direct = lower(model) if lowered else None
        self.optimisations = ["layers as direct torch calls"] if self._direct else []
        self._names = [tensor.name for tensor in model.inputs]
        self._penalised = [v for v in model.trainable_weights if v.regularizer is not None]
        self._constrained = [v for v in model.trainable_weights if v.constraint is not None]

    def forward(self, inputs: Mapping[str, Tensor], training: bool) -> Tensor:
        given = [inputs[name] for name in self._names]
        with keras.device(self._device):
            if self._direct:
                return self._direct(training, *given)
            result: Tensor = self._model(given if len(given) > 1 else given[0], training=training)
            return result.float()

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
        # Keras's own names count the layers that the process has made so far, so positions serve.
        named = {
            id(variable): (f"{position}.{index}.{variable.name}", variable.value)
            for position, layer in enumerate(_layers(self._model), 1)
            for index, variable in enumerate(layer.weights)
        }
        return dict(named.values())

    def reseed(self, seed: int) -> None:
        generators = [v for v in self._model.variables if v.name == "seed_generator_state"]
        with keras.device(self._device):
            for index, generator in enumerate(generators):
                generator.assign([(seed + 1_000_003 * index) % 2**31, 0])


def _layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from (
                part for part in _layers(layer) if type(part) is not keras.layers.InputLayer
            )
        else:
            yield layer


def _detach_link(model: keras.Model) -> Link | None:
    activation, layer = final_activation(model), final_layer(model)
    if activation not in ("softmax", "sigmoid"):
        return None
    if isinstance(layer, keras.layers.Softmax):
        layer.call = lambda inputs, mask=None: inputs
    else:
        layer.activation = keras.activations.linear
    return "softmax" if activation == "softmax" else "sigmoid"
