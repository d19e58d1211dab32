"""A run's state as bytes, and what it must have in common with a run that resumes from it.

A checkpoint is a safetensors file, in which one array holds JSON, followed by its SHA-256.
"""

import dataclasses
import hashlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError, check_format
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.progress import Epoch
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.training.optimizers import OptimizerState
from hpcc_dl.training.state import EpochTotals, State

FORMAT = 2
_CHECKSUM_BYTES = 32
# These say where, how and for how long to train, so a resumed run may change them.
_FREE_OPTIONS = {
    *("epochs", "minutes", "patience", "device", "precision", "hold", "workers", "strategy"),
    *("compress", "sync_every", "staleness", "timeout"),
    *("checkpoint", "checkpoint_steps", "checkpoint_minutes"),
}


@dataclass(frozen=True)
class Identity:
    data: str
    network: str
    options: dict[str, Any]  # those that differ from their defaults

    @classmethod
    def of(cls, data: str, network: str, options: FitOptions) -> "Identity":
        given = {
            field.name: getattr(options, field.name)
            for field in dataclasses.fields(options)
            if field.name not in _FREE_OPTIONS and getattr(options, field.name) != field.default
        }
        if given.get("optimizer") == "adam":  # which is what most networks get unasked
            del given["optimizer"]
        data, network = (hashlib.sha256(text.encode()).hexdigest() for text in (data, network))
        return cls(data, network, given)

    def check(self, saved: "Identity", name: str) -> None:
        differences = [
            f"{key.replace('_', ' ')} {saved.options.get(key, 'unset')}, where this run has "
            f"{self.options.get(key, 'none')}"
            for key in sorted(self.options.keys() | saved.options.keys())
            if self.options.get(key) != saved.options.get(key)
        ]
        if self.network != saved.network:
            differences.insert(0, "another network")
        if self.data != saved.data:
            differences.insert(0, "other data")
        if differences:
            raise OptionError(
                f'checkpoint: expected "{name}" to be of this run, but it was made with '
                f"{differences[0]}. Choose another name."
            )


@dataclass(frozen=True)
class Checkpoint:
    identity: Identity
    preprocessing: Preprocessing
    state: State


def to_bytes(checkpoint: Checkpoint) -> bytes:
    state, optimizer = checkpoint.state, checkpoint.state.optimizer
    groups = {"weights": state.weights, "best": state.best_weights}
    for slot, tensors in optimizer.slots.items():
        groups[f"slot {slot}"] = {str(index): tensor for index, tensor in enumerate(tensors)}
    arrays = {
        f"{group}/{name}": tensor.detach().cpu().numpy()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }
    facts = {
        "format": FORMAT,
        "identity": dataclasses.asdict(checkpoint.identity),
        "preprocessing": checkpoint.preprocessing.to_json(),
        "history": [dataclasses.asdict(epoch) for epoch in state.history],
        "tally": dataclasses.asdict(state.totals),
        "slots": list(optimizer.slots),
        "optimizer": _numbers(optimizer),
        "state": _numbers(state),
    }
    content = serialization.of_arrays(arrays, facts)
    return content + hashlib.sha256(content).digest()


def is_whole(stored: bytes) -> bool:
    content, checksum = memoryview(stored)[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return hashlib.sha256(content).digest() == checksum


def from_bytes(stored: bytes) -> Checkpoint:
    """Reads one that `is_whole`. Its tensors are on the CPU."""
    arrays, facts = serialization.arrays_in(stored[:-_CHECKSUM_BYTES])
    check_format("The checkpoint", facts["format"], FORMAT, OptionError)
    slots = {}
    for slot in facts["slots"]:
        tensors = _group(arrays, f"slot {slot}")
        slots[slot] = [tensors[str(index)] for index in range(len(tensors))]
    state = State(
        weights=_group(arrays, "weights"),
        best_weights=_group(arrays, "best"),
        optimizer=OptimizerState(slots=slots, **facts["optimizer"]),
        history=[Epoch(**epoch) for epoch in facts["history"]],
        totals=EpochTotals(**facts["tally"]),
        # Such a run must go on holding out the rows that it did, or it would validate on others.
        **{"pools_targets": facts["format"] == 1} | facts["state"],
    )
    preprocessing = Preprocessing.from_json(facts["preprocessing"])
    return Checkpoint(Identity(**facts["identity"]), preprocessing, state)


def _numbers(holder: State | OptimizerState) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if isinstance(value, int | float)}


def _group(arrays: dict[str, Array], group: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{group}/"): torch.tensor(values)
        for name, values in arrays.items()
        if name.startswith(f"{group}/")
    }
