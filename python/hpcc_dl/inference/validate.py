"""Measures a network on rows that lie with several workers."""

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling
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
    metrics, found = MetricSet(objective.task.metrics(), ("loss", "accuracy", monitor)), {}
    for outcomes in predict.outcomes(network, objective, rows) if len(rows) else ():
        metrics.add(outcomes)
    for state in pooling.up_a_tree(lambda: serialization.of_arrays(metrics.to_arrays()), comm):
        metrics.merge(serialization.arrays_in(state)[0])
    if comm.rank == 0 and (measured := metrics.result()):
        found = {name: measured.get(name) for name in ("rows", "loss", "accuracy", monitor)}
    found = pooling.of_first(found, comm)
    if found and found[monitor] is None:
        raise TrainingError(
            f"monitor: {monitor} is undefined on the {found['rows']:,} validation rows, which are "
            "too few or of one class."
        )
    return found
