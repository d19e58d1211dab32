"""The deviance and the Gini index, which measure counts and amounts."""

from dataclasses import dataclass

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.metrics import Metric, Metrics, Outcomes

_BANDS, _BAND = 2**14, 2**-9  # rates within 0.2% of each other may tie
_TINY = np.finfo(np.float32).tiny


def deviances(actual: Array, expected: Array, power: float) -> Array:
    """Tweedie's, for a variance of the mean to this power. 1 is Poisson's and 2 is the gamma's."""
    actual, expected = actual.astype(float), expected.astype(float).clip(min=_TINY)
    logs = np.log(np.where(actual > 0, actual, expected) / expected)
    if power == 1:
        return 2 * (actual * logs - actual + expected)
    if power == 2:
        return 2 * (actual / expected - logs - 1)
    excess = actual * np.expm1((1 - power) * logs) / (1 - power) - actual + expected
    return 2 * excess * expected ** (1 - power) / (2 - power)


@dataclass
class Deviance(Metric):
    gives = ("deviance",)
    power: float
    unit: float  # of the targets and outputs

    def add(self, rows: Outcomes) -> None:
        each = deviances(rows.targets[:, 0], rows.outputs[:, 0], self.power)
        self.merge([rows.weights.sum(), rows.weights @ each])

    def result(self) -> Metrics:
        weight, total = self.state
        return {"deviance": float(total / weight * self.unit ** (2 - self.power))}


class Gini(Metric):
    """Twice the area under the diagonal and over the Lorenz curve.

    With the rows in order of predicted rate, that is the share of the actual total against the
    share of exposure.
    """

    gives = ("gini",)

    def add(self, rows: Outcomes) -> None:
        exposures = np.ones(len(rows.weights)) if rows.exposures is None else rows.exposures
        logs = np.log((rows.outputs[:, 0] / exposures).clip(min=_TINY))
        bands = (logs / _BAND + _BANDS // 2).clip(0, _BANDS - 1).astype(int)
        parts = (exposures, rows.targets[:, 0])
        self.merge([np.bincount(bands, rows.weights * part, _BANDS) for part in parts])

    def result(self) -> Metrics:
        exposures, amounts = self.state
        if not amounts.any():
            return {"gini": None}
        heights = (amounts.cumsum() - amounts / 2) / amounts.sum()
        return {"gini": float(1 - 2 * exposures @ heights / exposures.sum())}
