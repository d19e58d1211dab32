"""Runs a network without training it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.data import prefetch
from hpcc_dl.data.loader import Batch, Loader, Pending, in_order
from hpcc_dl.data.streaming import slices
from hpcc_dl.errors import ModelError
from hpcc_dl.inference.objective import Objective
from hpcc_dl.models.model import Member
from hpcc_dl.networks import frameworks
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.splits import is_drawn
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.metrics import Outcomes

_VALUES_A_BATCH = 2**21


def restore(member: Member, device: torch.device) -> Network:
    network = frameworks.restore(member.framework, member.network, member.preprocessing, device)
    shapes = {name: tuple(weight.shape) for name, weight in network.state().items()}
    if shapes != {name: weight.shape for name, weight in member.weights.items()}:
        raise ModelError("The model's weights do not fit its network.")
    assign(network, {name: torch.tensor(weight) for name, weight in member.weights.items()})
    return network


@torch.no_grad()
def assign(network: Network, weights: Mapping[str, Tensor]) -> None:
    for name, live in network.state().items():
        live.copy_(weights[name])


def batch_size(network: Network) -> int:
    """As many rows as keep the widest layer's output small."""
    widest = max(1, *(math.prod(layer.shape) for layer in network.layers))
    return int(np.clip(_VALUES_A_BATCH // widest, 16, 4_096))


def raw_outputs(network: Network, loader: Loader) -> Iterator[tuple[Tensor, Batch]]:
    return _forward(network, in_order(loader, batch_size(network)))


def drawn(loader: Loader, share: float, stream: int) -> Array:
    """The positions of a random sample, which follows from the rows' ordinals alone."""
    each = (
        part.start + np.flatnonzero(is_drawn(loader.ordinals[part], share, stream))
        for part in slices(len(loader))
    )
    return np.concatenate([np.zeros(0, int), *each])


def raw_outputs_at(
    network: Network, loader: Loader, positions: Array
) -> Iterator[tuple[Tensor, Batch]]:
    size = batch_size(network)
    plan = [positions[start : start + size] for start in range(0, len(positions), size)]
    return _forward(network, map(Pending.made, loader.batches(plan) if plan else ()))


def _forward(network: Network, batches: Iterable[Batch]) -> Iterator[tuple[Tensor, Batch]]:
    for batch in batches:
        with torch.no_grad():
            raw = network.forward(batch.inputs, training=False)
        yield raw, batch


def outcomes(
    network: Network, objective: Objective, loader: Loader, with_raw: bool = False
) -> Iterator[Outcomes]:
    """A batch at a time. A loader may reuse its memory, so what is kept must be copied."""
    return outcomes_of(raw_outputs(network, loader), objective, with_raw)


def outcomes_of(
    batches: Iterable[tuple[Tensor, Batch]], objective: Objective, with_raw: bool = False
) -> Iterator[Outcomes]:

    def measured(raw: Tensor, batch: Batch) -> list[Tensor]:
        targets = objective.expected(batch)
        losses = objective.losses(raw, targets)
        weights = torch.ones_like(losses) if batch.weights is None else batch.weights
        return [objective.outputs(raw), targets, losses, weights, *[raw] * with_raw]

    for tensors in prefetch.to_host(starmap(measured, batches)):
        found = Outcomes(*(tensor.numpy() for tensor in tensors))
        found = found._replace(weights=found.weights.astype(np.float64), expected=found.targets)
        yield objective.task.observed(found)
