"""Measures a network on rows that lie with several workers."""

import json

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.errors import TrainingError
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.tasks.metrics import Metrics, MetricSet


def validate(
    network: Network, objective: Objective, rows: Loader, monitor: str, comm: Communicator
) -> Metrics:
    """Gives every worker the loss, the accuracy and the monitored metric."""

    def empty() -> MetricSet:
        return MetricSet(objective.task.metrics(ranking=monitor.endswith("auc")))

    metrics, found = empty(), {}
    if len(rows):
        metrics.add(predict.outcomes(network, objective, rows))
    for message in comm.gather(metrics.to_bytes() if comm.rank else b"")[1:]:
        metrics.merge(empty().load(message))
    if comm.rank == 0 and (measured := metrics.result()):
        found = {name: measured.get(name) for name in ("rows", "loss", "accuracy", monitor)}
    found = json.loads(comm.broadcast(json.dumps(found).encode()))
    if found and found[monitor] is None:
        raise TrainingError(
            f"monitor: {monitor} is undefined on the {found['rows']:,} validation rows, which are "
            "too few or of one class."
        )
    return found
