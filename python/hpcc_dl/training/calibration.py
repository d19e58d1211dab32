"""Makes a binary classifier's probabilities of a rare class add up to how often it occurs.

A rare class's rate hardly shows in the loss, so training leaves it wherever the last few batches
and dropout put it, which can be a third out. Moving the output's bias mends that.
"""

from collections.abc import Sequence

import numpy as np
import torch

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.inference import validate
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.targets import Classes, Target

_RARE_SHARE = 0.05
_HALVINGS = 25


def has_rare_class(target: Target, chunks: list[Chunk]) -> bool:
    if not isinstance(target, Classes) or target.task != "binary":
        return False
    classes = np.concatenate([target.encode(chunk, Problems(chunk.ordinals)) for chunk in chunks])
    return bool(0 < classes.mean() < _RARE_SHARE or 1 - _RARE_SHARE < classes.mean() < 1)


def calibrate(
    network: Network, objective: Objective, loaders: Sequence[Loader], comm: Communicator
) -> None:
    """Shifts a binary classifier's log-odds until it expects as many positives as there are."""
    if (bias := network.output_bias) is None:
        return
    if (outcomes := validate.outcomes(network, objective, loaders, comm)) is None:
        return  # only the first worker's network is kept
    negative, positive = outcomes.outputs.astype(np.float64).clip(min=1e-30).T
    log_odds, wanted = np.log(positive / negative), outcomes.weights @ outcomes.expected
    low, high = -10.0, 10.0
    for _ in range(_HALVINGS):
        shift = (low + high) / 2
        expected = outcomes.weights @ (1 / (1 + np.exp(-log_odds - shift)))
        low, high = (shift, high) if expected < wanted else (low, shift)
    with torch.no_grad():
        bias[-1] += shift
