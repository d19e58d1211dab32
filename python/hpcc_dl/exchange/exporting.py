"""Chooses the writer for a file, and says which networks it cannot hold."""

import dataclasses

import torch

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.exchange import keras_file, onnx_file, safetensors_file, series_file
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.inference import predict
from hpcc_dl.models.model import Member, Model
from hpcc_dl.networks import frameworks
from hpcc_dl.networks.custom import source

_WRITERS = {
    ".keras": keras_file.to_bytes,
    ".onnx": onnx_file.to_bytes,
    ".safetensors": safetensors_file.to_bytes,
}


def export(model: Model, suffix: str) -> bytes:
    """The content of a file whose name ends in `suffix`."""
    if suffix not in _WRITERS:
        raise OptionError(
            f'--out: expected a name that ends in {", ".join(_WRITERS)}, received "{suffix}".'
        )
    if len(model.members) > 1:
        raise ModelError(
            f"An ensemble of {len(model.members)} networks cannot be exported. Export each of the "
            "models that it was made from, and average their outputs."
        )
    member = model.member
    windowing = member.preprocessing.windowing
    if windowing and windowing.is_plain:
        raise ModelError(
            "A pretrained network for series cannot be exported. It is as its makers published it, "
            "so run it with their package."
        )
    if member.preprocessing.pairing:
        raise ModelError(
            "A model of pairs cannot be exported, since no such file could compare the spellings "
            "of its fields. Score with model.score, Roxie or hpcc-dl score."
        )
    if member.framework == frameworks.TENSORFLOW:
        if member.carries_code and source.imports_tensorflow(member.network):
            raise ModelError("A network whose source uses TensorFlow cannot be exported.")
        on_torch = frameworks.on_backend(member.framework, member.network, "torch")
        member = dataclasses.replace(member, framework=on_torch)
    kind, suffixes = _forms(member)
    if suffix not in suffixes:
        raise ModelError(
            f"{kind} cannot be exported as {suffix}. Export it as {' or '.join(suffixes)}."
        )
    if windowing:
        return series_file.to_bytes(dataclasses.replace(model, members=[member]), windowing)
    return _WRITERS[suffix](member, Origin.of(model))


def _forms(member: Member) -> tuple[str, list[str]]:
    if member.preprocessing.windowing:
        return "A model that forecasts", [".onnx"]
    if member.framework == "keras":
        return "A network of Keras layers", [".keras", ".onnx"]
    if member.framework == "pretrained":
        return "A pretrained network", [".onnx"]
    if hasattr(predict.restore(member, torch.device("cpu")), "module"):
        return "A custom PyTorch network", [".safetensors", ".onnx"]
    return "A custom Keras network, which needs its source to load,", [".onnx"]
