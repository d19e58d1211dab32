"""Measures a network on rows that lie with several workers."""

import json
from collections.abc import Sequence

import numpy as np

from hpcc_dl.errors import TrainingError
from hpcc_dl.networks.interface import Network
from hpcc_dl.records import parcels
from hpcc_dl.records.targets import Target
from hpcc_dl.training import inference
from hpcc_dl.training.batches import Source
from hpcc_dl.training.metrics import Metrics, Outcomes, measure
from hpcc_dl.training.objectives import Objective
from hpcc_dl.training.team import Team

_PARTS = ("outputs", "expected", "losses", "weights")


def outcomes(
    network: Network, objective: Objective, sources: Sequence[Source], team: Team
) -> Outcomes | None:
    """Gives the first worker everybody's, and the others None."""
    own = inference.outcomes(network, objective, sources) if any(map(len, sources)) else None
    if len(team.hosts) == 1:
        return own
    parcel = parcels.of_arrays({name: getattr(own, name) for name in _PARTS}) if own else b""
    found = [parcels.arrays_in(sent)[0] for sent in team.gather(parcel) if sent]
    if not found:
        return None
    outputs, expected, losses, weights = (np.concatenate([p[n] for p in found]) for n in _PARTS)
    return Outcomes(outputs, expected, losses, weights)


def validate(
    network: Network, objective: Objective, target: Target, rows: Source, monitor: str, team: Team
) -> Metrics:
    """Gives every worker the loss, the accuracy and the monitored metric."""
    found = {}
    if pooled := outcomes(network, objective, [rows], team):
        measured = measure(target, pooled, ranking=monitor.endswith("auc"))
        found = {name: measured.get(name) for name in ("rows", "loss", "accuracy", monitor)}
    found = json.loads(team.announce(json.dumps(found).encode()))
    if found and found[monitor] is None:
        raise TrainingError(
            f"monitor: {monitor} is undefined on the {found['rows']:,} validation rows, which are "
            "too few or of one class."
        )
    return found
