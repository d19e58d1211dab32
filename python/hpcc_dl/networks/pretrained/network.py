"""An encoder and a linear head, behind the interface that the training loop uses."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.interface import Inputs, LayerSummary, Link, Network, position_of
from hpcc_dl.networks.pretrained import library, reading
from hpcc_dl.networks.pretrained.encoder import Encoder, Stage, masked_mean
from hpcc_dl.preprocessing.pairs.pairing import NUMBERS, PASSAGE
from hpcc_dl.preprocessing.pipeline import Preprocessing

_CODE_WIDTH, _COMPARISON_UNITS = 16, 128
# A rate that is gentle enough for the encoder would hardly move a new head, so it steps this much
# further. With `training.fine_tuning`'s default rate, that is as far as a frozen encoder's head.
_HEAD_GAIN = 50.0
_VECTORS = "{}_vectors"


class PretrainedNetwork(Network):
    """Texts or images go through the encoder. Other feeds join their vectors at the head."""

    _bias: Tensor

    def __init__(
        self, encoder: Encoder, preprocessing: Preprocessing, tune: bool, device: torch.device
    ) -> None:
        encoded = reading.encoded_feeds(preprocessing, encoder.reads_text)
        task, feeds = preprocessing.task, preprocessing.feeds
        encoder.module.to(device).requires_grad_(tune)
        self._encoder, self._encoded, self._feeds = encoder, encoded, feeds
        self._gain = _HEAD_GAIN if tune else 1.0
        self._encoder_state = library.lasting_state(encoder.module)
        self._tables = {
            name: torch.empty(feed.codes, _CODE_WIDTH).uniform_(-0.05, 0.05).to(device)
            for name, feed in feeds.items()
            if feed.is_embedded and name not in encoded
        }
        self._paired = preprocessing.pairing.feeds if preprocessing.pairing else {}
        for name in self._tables.keys() & self._paired:  # the words, which learn at the head's pace
            self._tables[name] /= self._gain
        if preprocessing.pairing:  # what one comparison means depends on the others
            (count,) = feeds[NUMBERS].shape
            layer = torch.randn(count + 1, _COMPARISON_UNITS) / count**0.5 / self._gain
            self._tables[NUMBERS] = layer.to(device)
        row = {
            name: torch.ones(1, *feed.network_shape, device=device).to(
                torch.long if feed.is_embedded else torch.float32
            )
            for name, feed in feeds.items()
        }
        with torch.no_grad():
            outputs = self._outputs_by_stage(row)
            vectors = outputs[-1].chunk(len(encoded), 1)
            row |= dict(zip(map(_VECTORS.format, encoded), vectors, strict=True))
            width = self._head_input(row).shape[1]
        # A head of zeros sends the encoder no gradient until it has learnt something itself.
        self._weight = torch.zeros(task.width, width, device=device)
        self._bias = torch.zeros(task.width, device=device)
        head = [self._weight, self._bias, *self._tables.values()]
        for weight in head:
            weight.requires_grad_()
        self._stages = [*encoder.stages, Stage("head", "Dense", head)]
        shapes = [*(list(output.shape[1:]) for output in outputs), [task.width]]
        self.layers = [
            LayerSummary(n, stage.name, stage.kind, shape, sum(w.numel() for w in stage.weights))
            for n, (stage, shape) in enumerate(zip(self._stages, shapes, strict=True), 1)
        ]
        self.link = cast(Link | None, task.activation)
        self.freeze(set())

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        features = self._head_input(self._through_encoder(inputs, training))
        return functional.linear(features, self._amplified(self._weight), self._bias).float()

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        if not layer:
            return self._head_input(self._through_encoder(inputs))
        position = position_of(self.layers, layer, "layer")
        if position == len(self.layers):
            raw = self.forward(inputs, training=False)
            return raw.softmax(1) if self.link == "softmax" else raw.sigmoid() if self.link else raw
        return self._outputs_by_stage(inputs)[position - 1]

    def freeze(self, positions: set[int]) -> None:
        for position in positions:
            for weight in self._stages[position - 1].weights:
                weight.requires_grad_(False)
        if not any(weight.requires_grad for weight in self._encoder.module.parameters()):
            self.fix_body()

    def fix_body(self) -> None:
        self.fixed_part = self._through_encoder

    def parameters(self) -> list[Tensor]:
        return [w for stage in self._stages for w in stage.weights if w.requires_grad]

    def state(self) -> dict[str, Tensor]:
        return {
            **{f"encoder.{name}": weight for name, weight in self._encoder_state.items()},
            **{f"head.{name}": table for name, table in self._tables.items()},
            "head.weight": self._weight,
            "head.bias": self._bias,
        }

    def _through_encoder(self, inputs: Inputs, training: bool = False) -> dict[str, Tensor]:
        """Puts vectors in place of the texts or images. Its own result passes unchanged."""
        self._encoder.set_training(training and not self.fixed_part)
        passed = dict(inputs)
        for name in filter(inputs.__contains__, self._encoded):
            vectors = self._encoder.vectors(passed.pop(name), is_pair=name == PASSAGE)
            passed[_VECTORS.format(name)] = vectors.float()
        return passed

    def _outputs_by_stage(self, inputs: Inputs) -> list[Tensor]:
        self._encoder.set_training(False)
        by_feed = [self._encoder.outputs_by_stage(inputs[n], n == PASSAGE) for n in self._encoded]
        return [torch.cat(outputs, 1) for outputs in zip(*by_feed, strict=True)]

    def _head_input(self, passed: Inputs) -> Tensor:
        # Encoders differ tenfold in their vectors' size, and one learning rate must suit them all.
        vectors = [passed[_VECTORS.format(name)] for name in self._encoded]
        parts = [functional.rms_norm(vector, vector.shape[1:]) for vector in vectors]
        for name, feed in self._feeds.items():
            if name == NUMBERS:
                layer = self._amplified(self._tables[name])
                parts.append(functional.silu(passed[name] @ layer[1:] + layer[0]))
            elif name in self._tables:
                codes = passed[name]
                values = functional.embedding(codes, self._tables[name])
                values = masked_mean(values, codes > 0) if feed.kind == "tokens" else values
                values = self._amplified(values) if name in self._paired else values
                parts.append(values.flatten(1))
            elif name not in self._encoded:
                parts.append(passed[name].flatten(1))
        return torch.cat(parts, 1)

    def _amplified(self, weight: Tensor) -> Tensor:
        """Multiplies the weight but not its gradient, so any optimizer's step grows by the gain."""
        return weight if self._gain == 1 else weight + (self._gain - 1) * weight.detach()
