"""Measures a network on rows that lie with several workers."""

import json
from collections.abc import Sequence

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.errors import TrainingError
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.records import serialization
from hpcc_dl.tasks.metrics import Metrics, Outcomes, measure
from hpcc_dl.tasks.targets import Target

_PARTS = ("outputs", "expected", "losses", "weights")


def outcomes(
    network: Network, objective: Objective, loaders: Sequence[Loader], comm: Communicator
) -> Outcomes | None:
    """Gives the first worker everybody's, and the others None."""
    own = predict.outcomes(network, objective, loaders) if any(map(len, loaders)) else None
    if comm.size == 1:
        return own
    message = serialization.of_arrays({name: getattr(own, name) for name in _PARTS}) if own else b""
    found = [serialization.arrays_in(sent)[0] for sent in comm.gather(message) if sent]
    if not found:
        return None
    outputs, expected, losses, weights = (np.concatenate([p[n] for p in found]) for n in _PARTS)
    return Outcomes(outputs, expected, losses, weights)


def validate(
    network: Network,
    objective: Objective,
    target: Target,
    rows: Loader,
    monitor: str,
    comm: Communicator,
) -> Metrics:
    """Gives every worker the loss, the accuracy and the monitored metric."""
    found = {}
    if pooled := outcomes(network, objective, [rows], comm):
        measured = measure(target, pooled, ranking=monitor.endswith("auc"))
        found = {name: measured.get(name) for name in ("rows", "loss", "accuracy", monitor)}
    found = json.loads(comm.broadcast(json.dumps(found).encode()))
    if found and found[monitor] is None:
        raise TrainingError(
            f"monitor: {monitor} is undefined on the {found['rows']:,} validation rows, which are "
            "too few or of one class."
        )
    return found
