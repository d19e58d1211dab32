"""Mends a classifier's probabilities after training, by changing its last layer.

Label smoothing draws them all towards even, which scaling the logits undoes. A rare class's rate
hardly shows in the loss, so training leaves it wherever the last few batches and dropout put it,
which can be a third out. Moving the output's bias mends that.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network

_HALVINGS = 25
_BANDS, _BAND = 2_048, 1 / 32  # taking each band at its mean moves the rate by under 0.02%
_SCALES = np.geomspace(1, 8, 43).tolist()  # 5% apart


@torch.no_grad()
def sharpen(network: Network, objective: Objective, loader: Loader, comm: Communicator) -> None:
    """Scales the logits to suit these rows' true labels, which is temperature scaling."""
    bias, pairs = network.output_bias, pairwise(network.parameters())
    kernel = next((weight for weight, following in pairs if following is bias), None)
    if bias is None or kernel is None:
        return
    sums = torch.zeros(len(_SCALES), dtype=torch.float64, device=bias.device)
    for raw, batch in predict.raw_outputs(network, loader) if len(loader) else ():
        targets = objective.expected(batch)
        each = torch.stack([objective.losses(objective.scaled(raw, s), targets) for s in _SCALES])
        sums += (each if batch.weights is None else each * batch.weights).sum(1)
    losses = np.sum(comm.all_gather(sums.tolist()), axis=0)
    # Rows that are all right ask for ever more, so take the least that costs under one row's doubt.
    scale = _SCALES[np.argmax(losses < losses.min() + 1)]
    kernel *= scale
    bias.copy_(objective.scaled(bias, scale))


def calibrate(
    network: Network, objective: Objective, loaders: Sequence[Loader], comm: Communicator
) -> None:
    """Shifts a binary classifier's log-odds until it expects as many positives as there are."""
    if (bias := network.output_bias) is None:
        return
    # For each narrow band of log-odds: its rows' weight, their total log-odds, and the positives.
    sums = np.zeros((3, _BANDS))
    for loader in filter(len, loaders):
        for rows in predict.outcomes(network, objective, loader):
            against, towards = np.log(rows.outputs.astype(np.float64).clip(min=1e-30)).T
            odds = np.nan_to_num(towards - against)
            bands = (odds / _BAND + _BANDS // 2).clip(0, _BANDS - 1).astype(int)
            sums += [np.bincount(bands, rows.weights * v, _BANDS) for v in (1, odds, rows.targets)]
    sums = np.sum(comm.all_gather(sums.tolist()), axis=0)
    weights, totals, positives = sums[:, sums[0] > 0]
    low, high = -10.0, 10.0
    for _ in range(_HALVINGS):
        shift = (low + high) / 2
        expected = weights @ (1 / (1 + np.exp(-totals / weights - shift)))
        low, high = (shift, high) if expected < positives.sum() else (low, shift)
    with torch.no_grad():
        bias[-1] += shift
