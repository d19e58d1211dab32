"""Makes a network with whichever framework its description or its stored model names."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import keras
import torch

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.networks import build, keras_network
from hpcc_dl.networks.custom import running, source
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.networks.interface import Network
from hpcc_dl.networks.keras_network import KerasNetwork
from hpcc_dl.networks.tensorflow.remote import TensorFlowNetwork
from hpcc_dl.preprocessing.encoders.subwords import Subwords
from hpcc_dl.preprocessing.pipeline import Preprocessing, Reader

TENSORFLOW = "tensorflow"


class Built(NamedTuple):
    framework: str
    stored: dict[str, Any]  # all that `restore` needs, as JSON; the key "source" marks code
    network: Network


def reader(blueprint: Blueprint) -> Reader | None:
    """Checks a whole network's description, and gives its own way to read fields, if any."""
    if described := blueprint.foreign:
        if described["type"] == "pretrained":
            return _pretrained().reader(described)
        source.check(described)
    return None


def tokenizer(blueprint: Blueprint) -> Subwords | None:
    """That of a pretrained encoder, to read pairs with."""
    described = blueprint.foreign or {}
    return _pretrained().tokenizer(described) if described.get("type") == "pretrained" else None


def start(
    blueprint: Blueprint,
    preprocessing: Preprocessing,
    device: torch.device,
    seed: int,
    backend: str | None = None,
) -> Built:
    """A network that has not been trained on these records."""
    if backend == TENSORFLOW:
        network = TensorFlowNetwork(
            _for_tensorflow(blueprint, preprocessing), preprocessing, device, seed
        )
        return Built(TENSORFLOW, network.stored, network)
    if described := blueprint.foreign:
        keras.utils.set_random_seed(seed)
        if described["type"] == "pretrained" and (windowing := preprocessing.windowing):
            return Built("pretrained", *_pretrained(".chronos").start(described, windowing, device))
        if described["type"] == "pretrained":
            return Built("pretrained", *_pretrained().start(described, preprocessing, device))
        return Built("custom", *running.network(source.check(described), preprocessing, device))
    stored = _configuration(blueprint, preprocessing)
    keras.utils.set_random_seed(seed)
    return Built("keras", stored, restore("keras", stored, preprocessing, device))


def restore(
    framework: str, stored: Mapping[str, Any], preprocessing: Preprocessing, device: torch.device
) -> Network:
    """A stored network's layers, ready to be given their weights."""
    if framework == "keras":
        return KerasNetwork(stored, device, bool(preprocessing.task.links))
    if framework == TENSORFLOW:
        return TensorFlowNetwork(stored, preprocessing, device)
    if framework == "custom":
        return running.network(stored, preprocessing, device)[1]
    if framework == "pretrained" and preprocessing.windowing:
        return _pretrained(".chronos").restore(stored, preprocessing.windowing, device)
    if framework == "pretrained":
        return _pretrained().restore(stored, preprocessing, device)
    raise ModelError(
        f'The model needs the framework "{framework}", which this runtime lacks. '
        "Upgrade the runtime with scripts/install."
    )


def needed_backend(blueprint: Blueprint) -> str | None:
    """The one that a network cannot be built without, for a job that takes no such option."""
    return TENSORFLOW if source.imports_tensorflow(blueprint.foreign or {}) else None


def on_backend(framework: str, stored: Mapping[str, Any], backend: str) -> str:
    """The framework that runs a stored network on a backend. Its weights suit either."""
    if backend != TENSORFLOW:
        plain = "custom" if "source" in stored else "keras"
        return plain if framework == TENSORFLOW else framework
    if framework not in ("keras", "custom", TENSORFLOW):
        raise OptionError(
            f"backend: tensorflow runs Keras networks, and model.{framework} is not one."
        )
    return TENSORFLOW


def _configuration(blueprint: Blueprint, preprocessing: Preprocessing) -> dict[str, Any]:
    model = build.build(blueprint, preprocessing.feeds_by_group, preprocessing.task)
    return keras_network.configuration(model)


def _for_tensorflow(blueprint: Blueprint, preprocessing: Preprocessing) -> dict[str, Any]:
    if not blueprint.foreign:
        return _configuration(blueprint, preprocessing)
    on_backend(blueprint.foreign["type"], {}, TENSORFLOW)
    return source.check(blueprint.foreign)


def _pretrained(part: str = "") -> ModuleType:
    """Imported only when it is needed, since transformers is optional and slow to load."""
    return importlib.import_module(f"hpcc_dl.networks.pretrained{part}")
