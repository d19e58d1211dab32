"""Makes predicted counts or amounts add up to the actual total.

Training leaves the total wherever the last batches and dropout put it, and no loss but Poisson's
even aims at it.
"""

from collections.abc import Sequence

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling
from hpcc_dl.data.loader import Loader
from hpcc_dl.inference import predict
from hpcc_dl.inference.narrowing import NarrowLoader, NarrowNetwork
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.tasks.base import Task


def balanced(
    network: Network, objective: Objective, loaders: Sequence[Loader], comm: Communicator
) -> Task:
    """The task, with its predictions scaled to suit these rows. Every worker calls it together."""
    task = objective.task
    for part in task.parts:
        own = [NarrowLoader(loader, part) for loader in loaders]
        head, aim = NarrowNetwork(network, part.outputs), objective.of_part(part)
        task = task.with_part(balanced(head, aim, own, comm))
    if not task.keeps_total:
        return task
    totals = np.zeros(2)
    for loader in filter(len, loaders):
        for rows in predict.outcomes(network, objective, loader):
            totals += rows.weights @ np.hstack([rows.targets, rows.outputs])
    actual, predicted = pooling.summed(totals, comm).tolist()
    return task.times(actual / predicted if actual else 1.0)
