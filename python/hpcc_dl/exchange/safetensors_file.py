"""Writes and reads a PyTorch module's `state_dict` as safetensors."""

from pathlib import Path

import safetensors.numpy
import torch

from hpcc_dl.errors import ModelError
from hpcc_dl.exchange import legend
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.models.model import Member
from hpcc_dl.records.columns import Array


def to_bytes(member: Member, origin: Origin) -> bytes:
    return safetensors.numpy.save(
        member.weights, {"format": "pt", legend.KEY: legend.write(origin)}
    )


def read(path: Path) -> tuple[dict[str, Array], Origin | None]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            weights = {name: _as_array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
            text = (file.metadata() or {}).get(legend.KEY)
    except safetensors.SafetensorError as error:
        raise ModelError(f"Expected a file that safetensors wrote. {error}") from error
    return weights, legend.origin_in(text) if text else None


def _as_array(weight: torch.Tensor) -> Array:
    return (weight.float() if weight.dtype == torch.bfloat16 else weight).numpy()
