"""A network in TensorFlow's process, behind the interface that the rest of the runtime uses."""

import itertools
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpcc_dl.errors import ModelError
from hpcc_dl.networks import keras_json
from hpcc_dl.networks.ending import final_activation
from hpcc_dl.networks.interface import Inputs, LayerSummary, Network, position_of
from hpcc_dl.networks.tensorflow import process
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array

_numbers = itertools.count()


class TensorFlowNetwork(Network):
    """`state` is a copy of the weights. What is changed in it is sent before the next request.

    Keras's fit adds the penalties, and its optimizer applies the constraints.
    """

    def __init__(
        self,
        stored: Mapping[str, Any],
        preprocessing: Preprocessing,
        device: torch.device,
        seed: int = 0,
    ) -> None:
        """`stored` is Keras's JSON, or a user's source."""
        ending = None
        if "source" not in stored and preprocessing.task.links:
            ending = final_activation(keras_json.load(stored, ModelError, "The model's network"))
        self._number = next(_numbers)
        self._opening = {
            "stored": stored,
            "preprocessing": preprocessing.to_json(),
            "link": ending if ending in preprocessing.task.links else None,
            "gpu": (device.index or 0) if device.type == "cuda" else None,
            "seed": seed,
        }
        weights, found = self._open()
        self._state = {name: torch.tensor(values) for name, values in weights.items()}
        self._note_sent()
        self._trained: list[str] = found["trained"]
        self._bias = self._state.get(found["bias"])

        self.stored: dict[str, Any] = found["stored"]
        self.device_name = found["device"]
        self.link = found["link"]
        self.optimisations = [found["version"]]
        self.layers = [LayerSummary(**layer) for layer in found["layers"]]
        self.head_positions = set(found["heads"])
        if found["loss_is_by_row"] is not None:
            self.own_loss = _Measure(self, None, found["loss_is_by_row"])
        self.own_metrics = {name: _Measure(self, name, by_row) for name, by_row in found["metrics"]}

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        if training:
            raise ValueError("A network on TensorFlow is trained by `fit_steps`.")
        return self.compute("forward", inputs)

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        position = position_of(self.layers, layer, "layer") if layer else None
        return self.compute("hidden", inputs, position=position)

    def freeze(self, positions: set[int]) -> None:
        self._trained = self._ask("freeze", {}, positions=sorted(positions))[1]

    def parameters(self) -> list[Tensor]:
        return [self._state[name] for name in self._trained]

    def state(self) -> dict[str, Tensor]:
        return dict(self._state)

    def reseed(self, seed: int) -> None:
        self._ask("reseed", {}, seed=seed)

    def compile(self, optimizer: str, settings: dict[str, Any], loss: str | None) -> None:
        self._ask("compile", {}, optimizer=optimizer, settings=settings, loss=loss)

    def fit_steps(self, steps: Iterable[tuple[Inputs, Tensor, Tensor, float]]) -> list[float]:
        """Learns from each step's inputs, targets, row weights and rate.

        Gives the summed loss, hits and weight.
        """
        stream = (
            _arrays(
                {**inputs, " expected": expected, " weights": weights, " rate": torch.tensor(rate)}
            )
            for inputs, expected, weights, rate in steps
        )
        found, totals = self._ask("fit_steps", {}, stream)
        for name, values in found.items():
            self._state[name].copy_(torch.tensor(values))
        self._note_sent()
        return list(totals)

    def compute(self, what: str, given: Inputs, **arguments: Any) -> Tensor:
        found, _ = self._ask(what, _arrays(given), **arguments)
        return torch.tensor(found["values"], device=next(iter(given.values())).device)

    def _open(self) -> tuple[dict[str, Array], Any]:
        self._process, self._sent = process.shared(), dict[str, int]()
        weakref.finalize(self, self._process.unused.append, self._number)
        request = {"do": "open", "network": self._number, "with": self._opening}
        return self._process.ask(request, {})

    def _ask(
        self,
        what: str,
        arrays: process.Arrays,
        stream: Iterable[process.Arrays] | None = None,
        **arguments: Any,
    ) -> tuple[dict[str, Array], Any]:
        # A model that stays loaded for scoring outlives a crash there. Training cannot.
        if not self._process.is_alive and what in ("forward", "hidden", "measure"):
            self._open()
        request = {"network": self._number, "with": {}}
        if changed := {n: w for n, w in self._state.items() if w._version != self._sent.get(n)}:
            self._process.ask(request | {"do": "assign"}, _arrays(changed))
            self._note_sent()
        return self._process.ask(request | {"do": what, "with": arguments}, arrays, stream)

    def _note_sent(self) -> None:
        self._sent = {name: weight._version for name, weight in self._state.items()}


@dataclass(frozen=True)
class _Measure:
    """The source's loss, or one of its metrics by name."""

    network: TensorFlowNetwork
    name: str | None
    is_by_row: bool = True

    def __call__(self, raw: Tensor, expected: Tensor) -> Tensor:
        return self.network.compute("measure", {"raw": raw, "expected": expected}, name=self.name)


def _arrays(tensors: Inputs) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
