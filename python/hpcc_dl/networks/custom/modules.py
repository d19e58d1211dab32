"""A user's torch module behind the interface that the training loop uses."""

from collections.abc import Mapping
from typing import Any, cast

import keras
import torch
from torch import Tensor, nn

from hpcc_dl.errors import OptionError
from hpcc_dl.networks import anatomy
from hpcc_dl.networks.custom import endings, making, python_state
from hpcc_dl.networks.custom.making import Draft, Stem
from hpcc_dl.networks.interface import Inputs, LayerSummary, Link, Network, position_of
from hpcc_dl.networks.keras_network import KerasNetwork
from hpcc_dl.preprocessing.pipeline import Preprocessing


class ModuleNetwork(Network):
    def __init__(
        self,
        stored: Mapping[str, Any],
        draft: Draft,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        self.module: nn.Module = draft.body.to(device, torch.float32).eval()
        self._source, self._is_training = draft.source, False
        self._frozen: list[nn.Module] = []
        self._stems = [_joining(stem, device) for stem in draft.stems]
        # Our own embeddings come first among the layers, as one layer for each input.
        self._embedding = {
            f"fields_{number}": stem
            for number, stem in enumerate(self._stems, 1)
            if isinstance(stem, KerasNetwork) and stem.parameters()
        }
        rows = {
            n: torch.as_tensor(v, device=device)
            for n, v in making.sample(preprocessing.feeds).items()
        }
        self._parts, task = self._listed(rows), preprocessing.task
        head = next((part for part in reversed(self._parts) if part.weights), None)
        if not making.is_new(stored) and not task.fits(self._outputs(rows).shape[1:]):
            _widen(head, task.width)
            self._parts = self._listed(rows)
        weights = list(head.unit.parameters(recurse=False)) if head else []
        self.made = making.finish(stored, draft, task, lambda: self._outputs(rows), weights)

        self.link = cast(Link | None, self.made.link)
        self.layers = []
        for n, (name, stem) in enumerate(self._embedding.items(), 1):
            count = sum(layer.parameters for layer in stem.layers)
            self.layers.append(LayerSummary(n, name, "Embedding", stem.layers[-1].shape, count))
        for n, part in enumerate(self._parts, len(self.layers) + 1):
            self.layers.append(LayerSummary(**part.summary(n)))
        self._bias = self._added_last(head, rows)
        # Fused kernels and safetensors read memory in order.
        for weight in self.state().values():
            weight.data = weight.data.contiguous()
        self._buffers = [
            (unit, name, buffer)
            for unit in self.module.modules()
            for name, buffer in unit.named_buffers(recurse=False)
        ]

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        self._set_mode(training)
        outputs = self._outputs(inputs)
        if not self.link:
            return outputs
        with keras.device(str(outputs.device)):
            return endings.logits(outputs, self.link)

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        self._set_mode(False)
        position = position_of(self.layers, layer, "layer") if layer else max(self.head_positions)
        if position <= len(self._embedding):
            return list(self._embedding.values())[position - 1].forward(inputs, False)
        wanted = self._parts[position - 1 - len(self._embedding)]
        # Without gradients, torch's transformers take a short cut past their own layers.
        with torch.enable_grad(), keras.device(str(next(iter(inputs.values())).device)):
            return anatomy.watched([wanted], lambda: self._outputs(inputs), not layer).detach()

    def freeze(self, positions: set[int]) -> None:
        for position, stem in enumerate(self._embedding.values(), 1):
            if position in positions:
                stem.freeze({layer.position for layer in stem.layers})
        for position, part in enumerate(self._parts, len(self._embedding) + 1):
            if position in positions:
                for weight in part.weights:
                    weight.requires_grad_(False)
                if getattr(part.unit, "track_running_stats", False):
                    self._frozen.append(part.unit.eval())

    def after_backward(self) -> None:
        # Code such as `self.mean = ...` replaces a buffer, and `state` has promised the first one.
        for unit, name, buffer in self._buffers:
            if (now := getattr(unit, name)) is not buffer and now.shape == buffer.shape:
                setattr(unit, name, buffer.copy_(now.detach()))

    def parameters(self) -> list[Tensor]:
        ours = [weight for stem in self._embedding.values() for weight in stem.parameters()]
        return ours + [weight for weight in self.module.parameters() if weight.requires_grad]

    def state(self) -> dict[str, Tensor]:
        own = self.module.state_dict(keep_vars=True)
        return {name: weight for name, weight in own.items() if isinstance(weight, Tensor)} | {
            f"{prefix}.{name}": weight
            for prefix, stem in self._embedding.items()
            for name, weight in stem.state().items()
        }

    def reseed(self, seed: int) -> None:
        python_state.reseed(seed)

    def python_state(self) -> object:
        self._set_mode(True)  # as a step would find it, since `train` may be the user's own
        return python_state.of(self._source.module, self.module.modules())

    def _set_mode(self, training: bool) -> None:
        if training != self._is_training:
            self._is_training = training
            self.module.train(training)
            for unit in self._frozen:
                unit.eval()

    def _outputs(self, inputs: Inputs) -> Tensor:
        given = [
            inputs[stem] if isinstance(stem, str) else stem.forward(inputs, self._is_training)
            for stem in self._stems
        ]
        shapes = " and ".join(str(list(values.shape[1:])) for values in given)
        with self._source.blamed(f"a forward pass on rows of shape {shapes}"):
            outputs = self.module(*given)
        if not isinstance(outputs, Tensor):
            raise OptionError(
                "model.custom: expected forward() to return one tensor, received "
                f"{type(outputs).__name__}."
            )
        if outputs.ndim < 2 and outputs.numel() == len(given[0]):  # as after squeeze()
            outputs = outputs.reshape(-1, 1)
        if outputs.shape[:1] != given[0].shape[:1]:
            raise OptionError(
                f"model.custom: expected forward() to return {len(given[0])} rows, as it was "
                f"given, received the shape {list(outputs.shape)}."
            )
        return outputs.float()

    def _listed(self, rows: Inputs) -> list[anatomy.Part]:
        # nn.Sequential names its layers 0, 1, 2, which would be taken for positions.
        units = {
            f"layer_{name}" if name.isdecimal() else name or "module": unit
            for name, unit in self.module.named_modules()
        }
        with torch.enable_grad():
            return anatomy.parts(units, lambda: self._outputs(rows))

    def _added_last(self, head: anatomy.Part | None, rows: Inputs) -> Tensor | None:
        """The bias of a linear layer whose result is the network's."""
        if head is None or not isinstance(head.unit, nn.Linear):
            return None
        given = anatomy.watched([head], lambda: self._outputs(rows), takes=False)
        return head.unit.bias if torch.equal(given, self._outputs(rows)) else None


def _joining(stem: Stem, device: torch.device) -> KerasNetwork | str:
    """A network that joins an input's fields, or the name of the one feed that needs no joining."""
    for name, tensor in stem.inputs.items():
        if tensor is stem.values:
            return name
    return KerasNetwork(making.graph(stem.inputs.values(), stem.values), device, logits=False)


def _widen(head: anatomy.Part | None, width: int) -> None:
    if head is None or type(linear := head.unit) is not nn.Linear:
        raise making.cannot_grow(width)
    wider = nn.Linear(linear.in_features, width, linear.bias is not None, linear.weight.device)
    linear.weight, linear.bias, linear.out_features = wider.weight, wider.bias, width
