"""A text or image encoder that was trained elsewhere, with a new head."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from hpcc_dl.errors import ModelError, OptionError, check_format, unknown
from hpcc_dl.networks.catalog import Layer
from hpcc_dl.networks.interface import Network
from hpcc_dl.options import FLAG, Rule
from hpcc_dl.preprocessing.encoders.subwords import Subwords
from hpcc_dl.preprocessing.pipeline import Preprocessing, Reader

if not find_spec("transformers"):
    raise OptionError(
        "A pretrained network needs the transformers package, which this runtime lacks. "
        "Run scripts/install --with pretrained on every node."
    )

from hpcc_dl.networks.pretrained import hub, library, reading
from hpcc_dl.networks.pretrained.checkpoint import Checkpoint
from hpcc_dl.networks.pretrained.encoder import Encoder, Recipe
from hpcc_dl.networks.pretrained.network import PretrainedNetwork

_FORMAT = 1
_NAME = Rule(str, "a model on Hugging Face, or a folder", lambda name: bool(name.strip()))


def reader(described: Layer) -> Reader:
    return partial(reading.fit_feature, checkpoint_of(described))


def tokenizer(described: Layer) -> Subwords:
    if not (checkpoint := checkpoint_of(described)).reads_text:
        raise OptionError(
            f'pairs: expected an encoder of text, but "{checkpoint.name}" reads images.'
        )
    return checkpoint.subwords("", None)


def start(
    described: Layer, preprocessing: Preprocessing, device: torch.device
) -> tuple[dict[str, Any], Network]:
    checkpoint = checkpoint_of(described)
    reading.check(checkpoint, preprocessing)
    recipe, weights = checkpoint.load()
    tune = bool(described.get("tune") or preprocessing.pairing)
    stored = {
        "format": _FORMAT,
        "tune": tune,
        "origin": checkpoint.origin,
        "transformers": library.VERSION,
        "encoder": dataclasses.asdict(recipe),
    }
    with library.reading(checkpoint.name, OptionError):
        encoder = Encoder(recipe)
        encoder.module.load_state_dict({key: weights[key] for key in encoder.module.state_dict()})
        return stored, PretrainedNetwork(encoder, preprocessing, tune, device)


def restore(
    stored: Mapping[str, Any], preprocessing: Preprocessing, device: torch.device
) -> Network:
    check_format("The model's encoder", stored["format"], _FORMAT)
    with library.reading(f"made with transformers {stored['transformers']}", ModelError):
        encoder = Encoder(Recipe.from_json(stored["encoder"]))
        return PretrainedNetwork(encoder, preprocessing, stored["tune"], device)


def checkpoint_of(described: Layer) -> Checkpoint:
    for argument in described.keys() - {"type", "name", "tune"}:
        raise OptionError(unknown("model.pretrained: the argument", argument, ["name", "tune"]))
    if described.get("tune") is not None:
        FLAG.check("model.pretrained, tune", described["tune"])
    name = _NAME.check("model.pretrained, name", described.get("name") or "").strip()
    return Checkpoint(name, hub.folder_of(name))
