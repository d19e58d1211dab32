"""Chooses the threshold of a model of pairs. Matches are rare, so the best is seldom one half."""

import numpy as np

from hpcc_dl.records.columns import Array

_CANDIDATES = np.linspace(-4, 4, 161)  # log-odds
_BLUR = 0.5  # in log-odds


def of_best_f1(bands: Array) -> float | None:
    """`bands` has the weight, total log-odds and positives of rows that were scored alike.

    A few dozen matches make a jagged curve whose peak is mostly chance, so a row near a threshold
    counts partly on each side of it.
    """
    weights, totals, positives = bands[:, bands[0] > 0]
    if not 0 < positives.sum() < weights.sum():
        return None
    passing = np.exp(-np.logaddexp(0, (_CANDIDATES[:, None] - totals / weights) / _BLUR))
    matches = positives.sum()
    f1 = 2 * (passing @ positives) / (passing @ weights + matches)
    # Rows with hardly a mistake say little about it, so of the near ties it is the nearest to half.
    mistakes = 2 * matches * (1 - f1.max())
    best = min(_CANDIDATES[f1 >= f1.max() - 1 / matches / (1 + mistakes)], key=abs)
    return float(1 / (1 + np.exp(-best)))
