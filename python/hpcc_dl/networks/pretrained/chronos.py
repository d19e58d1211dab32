"""Chronos-Bolt (Ansari and others, 2024), which forecasts series that it was not trained on."""

import json
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from hpcc_dl.errors import ModelError, OptionError, check_format
from hpcc_dl.networks.catalog import Layer
from hpcc_dl.networks.interface import Inputs, LayerSummary, Network
from hpcc_dl.networks.pretrained import checkpoint_of, library
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing

if not find_spec("chronos"):
    raise OptionError(
        "A pretrained network for series needs the chronos-forecasting package, which this runtime "
        "lacks. Run scripts/install --with chronos on every node."
    )

from chronos.chronos_bolt import ChronosBoltModelForForecasting, ChronosBoltPipeline

_FORMAT = 1
_QUANTILES = [0.1, 0.5, 0.9]  # as the task has them


def start(
    described: Layer, windowing: Windowing, device: torch.device
) -> tuple[dict[str, Any], Network]:
    checkpoint = checkpoint_of(described)
    if described.get("tune") or windowing.known or windowing.past or windowing.fixed:
        raise OptionError(
            "model.pretrained forecasts from the target alone, and is not trained. Leave out tune, "
            "known, past and fixed, or use model.init()."
        )
    with library.reading(checkpoint.name, OptionError):
        settings = library.without_code(
            json.loads((checkpoint.folder / "config.json").read_bytes())
        )
        if settings.get("architectures") != [ChronosBoltModelForForecasting.__name__]:
            raise ValueError(
                "expected a Chronos-Bolt model for series, such as amazon/chronos-bolt-tiny."
            )
        module = ChronosBoltModelForForecasting.from_pretrained(
            checkpoint.folder,
            config=library.configuration(settings),
            dtype=torch.float32,
            use_safetensors=True,
            **library.FROM_DISK,
        )
    stored = {"format": _FORMAT, "transformers": library.VERSION, "settings": settings}
    stored["origin"] = checkpoint.origin
    return stored, _Chronos(module, windowing, device)


def restore(stored: Mapping[str, Any], windowing: Windowing, device: torch.device) -> Network:
    check_format("The model's network", stored["format"], _FORMAT)
    with library.reading(f"made with transformers {stored['transformers']}", ModelError):
        module = ChronosBoltModelForForecasting(library.configuration(stored["settings"]))
    return _Chronos(module, windowing, device)


class _Chronos(Network):
    """It scales each history itself, so its forecasts are in whatever scale that came in."""

    def __init__(self, module: Any, windowing: Windowing, device: torch.device) -> None:
        self._module, self._horizon, self.link = module.to(device).eval(), windowing.horizon, None
        size = sum(weight.numel() for weight in module.parameters())
        patches = windowing.lookback // module.chronos_config.input_patch_stride
        self.layers = [
            LayerSummary(1, "chronos", "ChronosBolt", [patches, module.config.d_model], size)
        ]

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        history = inputs[FEED]
        first = int(history.isnan().all(0).int().argmin())  # padding would only cost time
        with warnings.catch_warnings(action="ignore"):  # that a long horizon is taken in parts
            found, _ = ChronosBoltPipeline(self._module).predict_quantiles(
                history[:, first:], self._horizon, _QUANTILES
            )
        return found.transpose(1, 2).flatten(1).to(history.device)

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        raise NotImplementedError

    def freeze(self, positions: set[int]) -> None:
        return

    def parameters(self) -> list[Tensor]:
        return []

    def state(self) -> dict[str, Tensor]:
        return dict(self._module.named_parameters())
