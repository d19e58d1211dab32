"""Runs the rows through a network's fixed part once, instead of in every epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hpcc_dl import machine
from hpcc_dl.data.loader import Loader, Pending, Resident, Wrapper, in_order
from hpcc_dl.inference import predict
from hpcc_dl.networks.interface import Inputs, Network
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Examples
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
    inputs: dict[str, Array] = {}
    targets: list[Tensor] = []
    weights: list[Tensor] = []
    done = 0
    listener.note(f"Computing the frozen encoder's features of {rows:,} rows")
    for batch in in_order(loader, predict.batch_size(network)):
        with torch.no_grad():
            part = _on_host(network.fixed_part(batch.inputs))
        if not inputs:
            if (size := rows * sum(v[0].nbytes for v in part.values())) > machine.free_memory() / 2:
                listener.warn(
                    f"The features would take {size / 1e6:,.0f} MB, which is over half the free "
                    "memory, so every epoch computes them again."
                )
                return loader
            inputs = {name: np.empty((rows, *v.shape[1:]), v.dtype) for name, v in part.items()}
        for name, values in part.items():
            inputs[name][done : done + len(values)] = values
        # A loader may use a batch's memory again.
        targets += [] if batch.targets is None else [batch.targets.to("cpu", copy=True)]
        weights += [] if batch.weights is None else [batch.weights.to("cpu", copy=True)]
        done += len(values)
        listener.step(done, rows)
    examples = Examples(inputs, *(torch.cat(p).numpy() if p else None for p in (targets, weights)))
    feeds = {name: _as_it_is(values) for name, values in inputs.items()}
    return _Features(loader, Resident.of(examples, loader.ordinals, feeds, device))


def _on_host(inputs: Inputs) -> dict[str, Array]:
    return {name: values.cpu().numpy() for name, values in inputs.items()}


def _as_it_is(values: Array) -> Feed:
    return Feed("numbers" if values.dtype.kind == "f" else "ids", values.shape[1:])
