"""Measures a network on rows that lie with several workers."""

import json

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.errors import TrainingError
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.records import serialization
from hpcc_dl.tasks.metrics import Metrics, MetricSet


def validate(
    network: Network, objective: Objective, rows: Loader, monitor: str, comm: Communicator
) -> Metrics:
    """Gives every worker the loss, the accuracy and the monitored metric."""
    metrics, found = MetricSet(objective.task.metrics(), ("accuracy", monitor)), {}
    for outcomes in predict.outcomes(network, objective, rows) if len(rows) else ():
        metrics.add(outcomes)
    _merge_into_first(metrics, comm)
    if comm.rank == 0 and (measured := metrics.result()):
        found = {name: measured.get(name) for name in ("rows", "loss", "accuracy", monitor)}
    found = json.loads(comm.broadcast(json.dumps(found).encode()))
    if found and found[monitor] is None:
        raise TrainingError(
            f"monitor: {monitor} is undefined on the {found['rows']:,} validation rows, which are "
            "too few or of one class."
        )
    return found


def _merge_into_first(metrics: MetricSet, comm: Communicator) -> None:
    """In pairs, and then pairs of pairs, so that no worker holds more than two states."""
    for step in (2**n for n in range((comm.size - 1).bit_length())):
        leaving = [b""] * comm.size
        if comm.rank % (2 * step) == step:
            leaving[comm.rank - step] = serialization.of_arrays(metrics.to_arrays())
        for message in filter(None, comm.all_to_all(leaving)):
            metrics.merge(serialization.arrays_in(message)[0])
