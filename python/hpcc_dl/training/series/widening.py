"""Widens a forecast's intervals until they cover as much of the validation values as they should.

A network has fitted its training windows, so the quantiles that it learnt from them are too close.
"""

from dataclasses import replace

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling
from hpcc_dl.data.loader import Loader
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.pipeline import Preprocessing

_FACTORS = np.geomspace(1, 4, 141)  # 1% apart


def widened(
    preprocessing: Preprocessing,
    network: Network,
    objective: Objective,
    validation: Loader,
    comm: Communicator,
) -> Preprocessing:
    """Every worker calls this together."""
    task, excess = preprocessing.task, np.zeros(len(_FACTORS))
    for rows in predict.outcomes(network, objective, validation):
        excess += task.excess_misses(rows, _FACTORS)
    excess = pooling.summed(excess, comm)
    # As in conformal prediction, few values need one to spare, where any factor leaves one.
    is_enough = excess <= np.clip(excess[-1], -1, 0)
    factor = _FACTORS[is_enough.argmax() if is_enough.any() else -1]
    return replace(preprocessing, tasks=[task.widened(float(factor))])
