"""Predicts how large a row's error will be, from its prediction and its fields.

The logarithm of that size is a sum of terms: an additive model, fitted by ridge regression. It asks
nothing of the network, so it serves for any, and still holds once one is trained on more rows.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcc_dl.records.columns import Array

# A column, and the values between which it rises from 0 to 1. If they are equal, it marks that one.
Term = tuple[int, float, float]

_MOST_TERMS, _CODES_A_COLUMN, _ROWS_A_CODE = 400, 24, 10
_FIELD_KNOTS = (0.02, 0.2, 0.4, 0.6, 0.8, 0.98)
_PREDICTION_KNOTS = (0.001, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 0.999)
_PREDICTION_SCALE = 3.0  # errors nearly always follow the prediction, so its terms are shrunk less
_PENALTIES = np.geomspace(1e4, 3, 8)
_ROUNDS, _CUSHION = 8, 0.5
_ROWS_AT_ONCE = 4_096


class Fields(NamedTuple):
    """Some rows' scaled numbers and category codes, side by side."""

    values: Array
    are_codes: list[bool]  # for each column


def terms(fields: Fields, outputs: int) -> list[Term]:
    """Those of the fields. Each output has its own fit, so many outputs have fewer."""
    found: list[Term] = []
    for column, values in enumerate(fields.values.T):
        if fields.are_codes[column]:
            codes, counts = np.unique(values, return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_CODES_A_COLUMN]
            kept = codes[common[counts[common] >= _ROWS_A_CODE]].tolist()
            found += [(column, code, code) for code in kept]
        else:
            knots = np.unique(np.quantile(values.astype(np.float64), _FIELD_KNOTS).round(2))
            found += [(column, low, high) for low, high in pairwise(knots.tolist())]
    return found[: _MOST_TERMS // outputs]


def fit(
    given: Sequence[Term], fields: Fields, predicted: Array, errors: Array
) -> tuple[dict[str, list[float]], Array]:
    """Also gives each row the size that it would have had, were it left out of the fit.

    So the same rows can go on to calibrate the intervals.
    """
    knots = np.unique(np.quantile(predicted, _PREDICTION_KNOTS)).tolist()
    design = _design(given, knots, fields.values, predicted)
    centres = design.mean(0)
    design -= centres
    strengths, axes = np.linalg.eigh(design.T @ design)
    design, sizes = design @ axes, np.abs(errors) + 1e-12 * np.abs(errors).max() + 1e-100
    inverses = 1 / (strengths[:, None] + _PENALTIES)
    leverages = (np.square(design) @ inverses + 1 / len(sizes)).clip(max=0.999)
    left_out = np.full(len(sizes), np.log(sizes.mean()))
    for _ in range(_ROUNDS):
        # An error that happens to be tiny would swamp the logarithms, so a share of the size that
        # was expected is added to each.
        logs = np.log(sizes + _CUSHION * np.exp(left_out))
        slopes = (logs @ design)[:, None] * inverses
        misses = ((logs - logs.mean())[:, None] - design @ slopes) / (1 - leverages)
        # The best of several tries flatters these rows, so a looser fit must be clearly better.
        best = (np.square(misses).sum(0) * (1 + leverages.mean(0))).argmin()
        left_out = logs - misses[:, best]
    weights = axes @ slopes[:, best]
    stored = {"knots": knots, "weights": [logs.mean() - centres @ weights, *weights.tolist()]}
    return stored, np.exp(left_out)


def of(
    stored: dict[str, list[float]], given: Sequence[Term], fields: Fields, predicted: Array
) -> Array:
    (constant, *weights), logs = stored["weights"], np.zeros(len(predicted))
    for start in range(0, len(predicted), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        logs[rows] = _design(given, stored["knots"], fields.values[rows], predicted[rows]) @ weights
    return np.asarray(np.exp(constant + logs))


def times(stored: dict[str, list[float]], factor: float) -> dict[str, list[float]]:
    constant, *weights = stored["weights"]
    return stored | {"weights": [constant + np.log(factor), *weights]}


def _design(given: Sequence[Term], knots: list[float], values: Array, predicted: Array) -> Array:
    columns, lows, highs = np.reshape(given, (-1, 3)).T
    rises, are_marks = values[:, columns.astype(int)] - lows, lows == highs
    of_fields = np.where(are_marks, rises == 0, (rises / (highs - lows + are_marks)).clip(0, 1))
    of_prediction = ((predicted[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return np.hstack([of_fields, _PREDICTION_SCALE * of_prediction])
