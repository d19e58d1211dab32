"""Runs the rows through a network's fixed part once, instead of in every epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from hpcc_dl import machine
from hpcc_dl.data.encoding import TARGETS, WEIGHTS, as_examples
from hpcc_dl.data.loader import Loader, Pending, Resident, Wrapper, in_order
from hpcc_dl.inference import predict
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.progress import Listener
from hpcc_dl.records.columns import Array


@dataclass(frozen=True)
class _Features(Wrapper):
    """Any order would do, but the loader's keeps the run as it would be without them."""

    held: Resident

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        return self.held.batches(plan, epoch)


def precomputed(
    network: Network, loader: Loader, device: torch.device, listener: Listener
) -> Loader:
    """The same rows in the same places, with features for inputs. Not for augmented rows."""
    if network.fixed_part is None or not (rows := len(loader)):
        return loader
    arrays: dict[str, Array] = {}
    done = 0
    listener.note(f"Computing the frozen encoder's features of {rows:,} rows")
    for batch in in_order(loader, predict.batch_size(network)):
        with torch.no_grad():
            fixed = network.fixed_part(batch.inputs)
        tensors = {**fixed, TARGETS: batch.targets, WEIGHTS: batch.weights}
        part = {
            name: values.cpu().numpy() for name, values in tensors.items() if values is not None
        }
        if not arrays:
            if (size := rows * sum(v[0].nbytes for v in part.values())) > machine.free_memory() / 2:
                listener.warn(
                    f"The features would take {size / 1e6:,.0f} MB, which is over half the free "
                    "memory, so every epoch computes them again."
                )
                return loader
            arrays = {name: np.empty((rows, *v.shape[1:]), v.dtype) for name, v in part.items()}
        for name, values in part.items():
            arrays[name][done : done + len(values)] = values
        done += len(values)
        listener.step(done, rows)
    examples = as_examples(arrays)
    feeds = {name: _as_it_is(values) for name, values in examples.inputs.items()}
    return _Features(loader, Resident.of(examples, loader.ordinals, feeds, device))


def _as_it_is(values: Array) -> Feed:
    return Feed("numbers" if values.dtype.kind == "f" else "ids", values.shape[1:])
