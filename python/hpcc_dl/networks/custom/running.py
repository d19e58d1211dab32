"""Puts a source's network behind the interface that the training loop uses."""

from collections.abc import Mapping
from typing import Any

import keras
import torch
from torch import Tensor

from hpcc_dl.errors import OptionError
from hpcc_dl.networks import anatomy
from hpcc_dl.networks.custom import endings, keras_models, making, python_state
from hpcc_dl.networks.custom.making import Draft, Made
from hpcc_dl.networks.custom.modules import ModuleNetwork
from hpcc_dl.networks.ending import final_activation
from hpcc_dl.networks.interface import Inputs, LayerSummary, Network
from hpcc_dl.networks.keras_network import KerasNetwork
from hpcc_dl.preprocessing.pipeline import Preprocessing


def network(
    stored: Mapping[str, Any], preprocessing: Preprocessing, device: torch.device
) -> tuple[dict[str, Any], Network]:
    built: Network
    with keras.device(str(device)):
        draft = making.draft(stored, preprocessing)
        if isinstance(draft.body, keras.Layer):
            model, made = keras_models.assemble(stored, draft, preprocessing)
            built = _KerasCode(model, draft, made, preprocessing, device)
        elif isinstance(draft.body, torch.nn.Module):
            built = module = ModuleNetwork(stored, draft, preprocessing, device)
            made = module.made
        else:
            raise OptionError(
                "model.custom: expected build() to return a Keras model or a torch.nn.Module, "
                f"received {type(draft.body).__name__}."
            )
    on_device = keras.device(str(device))  # as a decorator, it keeps a measure's `is_by_row`
    built.own_loss = on_device(made.loss) if made.loss else None
    built.own_metrics = {name: on_device(metric) for name, metric in made.metrics.items()}
    return made.stored, built


class _KerasCode(KerasNetwork):
    """A Keras network whose layers may be the user's own, or lie inside a subclassed model."""

    def __init__(
        self,
        model: keras.Model,
        draft: Draft,
        made: Made,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        self._source = draft.source
        parts = anatomy.keras_parts(model, keras_models.trial(model, preprocessing))
        if made.link and final_activation(model) != made.link:
            # The link is in the user's code. One that is a layer can be seen and taken off.
            undone = endings.Logits(made.link)(model.outputs[0])
            model = making.graph(model.inputs, keras.layers.Activation(made.link)(undone))
        super().__init__(model, device, logits=made.link is not None)
        self._parts = parts
        self.layers = [LayerSummary(**part.summary(n)) for n, part in enumerate(parts, 1)]

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        with self._source.blamed("a forward pass"):
            return super().forward(inputs, training)

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        with self._source.blamed("a forward pass"):
            return super().hidden(inputs, layer)

    def extra_losses(self) -> list[Tensor]:
        with self._source.blamed("a regularizer"):
            return super().extra_losses()

    def after_step(self) -> None:
        with self._source.blamed("a constraint"):
            super().after_step()

    def reseed(self, seed: int) -> None:
        python_state.reseed(seed)
        super().reseed(seed)

    def python_state(self) -> object:
        return python_state.of(self._source.module, self._model.modules())
