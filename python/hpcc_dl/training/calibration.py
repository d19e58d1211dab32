"""Makes a binary classifier's probabilities of a rare class add up to how often it occurs.

A rare class's rate hardly shows in the loss, so training leaves it wherever the last few batches
and dropout put it, which can be a third out. Moving the output's bias mends that.
"""

from collections.abc import Sequence

import numpy as np
import torch

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network

_HALVINGS = 25


def calibrate(
    network: Network, objective: Objective, loaders: Sequence[Loader], comm: Communicator
) -> None:
    """Shifts a binary classifier's log-odds until it expects as many positives as there are."""
    if (bias := network.output_bias) is None:
        return
    parts = [predict.outcomes(network, objective, loader) for loader in loaders if len(loader)]
    odds = [np.divide(*part.outputs.astype(np.float64).clip(min=1e-30).T) for part in parts]
    low, high = -10.0, 10.0
    for _ in range(_HALVINGS):
        shift = (low + high) / 2
        surplus = sum(
            float(part.weights @ (1 / (1 + against * np.exp(-shift)) - part.targets))
            for part, against in zip(parts, odds, strict=True)
        )
        low, high = (shift, high) if sum(comm.all_gather(surplus)) < 0 else (low, shift)
    with torch.no_grad():
        bias[-1] += shift
