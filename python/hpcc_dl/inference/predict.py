"""Runs a network without training it."""

import math
from collections.abc import Iterator, Mapping
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.data import prefetch
from hpcc_dl.data.loader import Batch, Loader, in_order
from hpcc_dl.errors import ModelError
from hpcc_dl.inference.objective import Objective
from hpcc_dl.models.model import Member
from hpcc_dl.networks import frameworks
from hpcc_dl.networks.interface import Network
from hpcc_dl.tasks.metrics import Metrics, Outcomes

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
    for batch in in_order(loader, batch_size(network)):
        with torch.no_grad():
            raw = network.forward(batch.inputs, training=False)
        yield raw, batch


def outcomes(
    network: Network, objective: Objective, loader: Loader, kept: list[list[Tensor]] | None = None
) -> Outcomes:
    """Appends each batch's raw outputs, targets and weights to `kept`, if that is given."""

    def measured(raw: Tensor, batch: Batch) -> list[Tensor]:
        targets = objective.expected(batch)
        losses = objective.losses(raw, targets)
        weights = torch.ones_like(losses) if batch.weights is None else batch.weights
        if kept is not None:
            kept.append([raw, targets.clone(), weights.clone()])  # a loader may reuse its memory
        return [objective.outputs(raw), targets, losses, weights]

    *parts, weights = prefetch.collected(starmap(measured, raw_outputs(network, loader)))
    return Outcomes._make([*parts, weights.astype(np.float64)])


@torch.no_grad()
def own_metrics(network: Network, kept: list[list[Tensor]]) -> list[Metrics]:
    """Those that the network's author wrote. Each sees all the rows, so it need not be a mean."""
    (raw, targets, weights), found = map(torch.cat, zip(*kept, strict=True)), []
    for name, metric in network.own_metrics.items():
        each = metric(raw, targets).double().cpu().numpy()
        value = float(np.average(each, weights=weights.cpu().numpy()))
        found.append({"name": name, "value": value if math.isfinite(value) else None})
    return found
