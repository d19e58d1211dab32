"""The mean predicted beside the mean actual, with an interval, from sums over any set of rows."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.records.columns import Array
from hpcc_dl.records.labels import Vocabulary
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.metrics import Outcomes

Z = NormalDist().inv_cdf(0.975)  # every interval is of 95%
_FEWEST_ROWS = 5  # that say something of how numbers spread
_TINY = 1e-30


class Sums(NamedTuple):
    """Each is of one set of rows, or is an array with an element for each of several."""

    rows: Any
    weight: Any
    predicted: Any  # this and the next are weighted
    actual: Any
    squared_weight: Any
    deviation: Any  # this and the next go by the squared weights
    squared_deviation: Any
    zeros: Any  # rows, by their actual values
    negatives: Any

    @property
    def spread(self) -> float:
        """The variance of the weighted total of the deviations."""
        mean = self.deviation / self.squared_weight
        return max(0.0, float(self.squared_deviation - mean * self.deviation))


WIDTH = len(Sums._fields)


class Means:
    """Of the scored field `value`, or of the class or the target that `label` names."""

    def __init__(self, task: Task, label: str | None = None) -> None:
        task.check_answers_rows()
        self.task, self.output = task, task.positive
        if label:
            names = task.classes or [field.name for field in task.fields]
            (self.output,) = Vocabulary(names).positions(pa.array([label])).tolist()
            if self.output < 0:
                raise OptionError(unknown("label: the class or target", label, names))

    def of_rows(self, rows: Outcomes) -> tuple[Array, Array]:
        """What was predicted of each row, and the `Sums` of that row alone."""
        predicted, actual, weights = self.task.pairs(rows, self.output)
        # What the model explains of a number's spread is no reason to doubt a gap in the means.
        deviations, squares = actual if self.task.classes else actual - predicted, weights**2
        weighted = (weights * part for part in (1, predicted, actual))
        spread = (squares * deviations**power for power in range(3))
        ones = np.ones(len(weights))
        return predicted, np.column_stack([ones, *weighted, *spread, actual == 0, actual < 0])

    def figures(self, own: Sums, whole: Sums) -> dict[str, float | None]:
        """`whole` is of all the rows, of which these are some. `low` and `high` are of `actual`."""
        found = dict.fromkeys(("predicted", "actual", "low", "high"))
        if own.weight and self.task.fields:
            mean = float(own.actual / own.weight)
            found |= {"predicted": float(own.predicted / own.weight), "actual": mean}
            if variance := self._variance(own, whole):
                found["low"], found["high"] = variance.interval(mean)
        return found

    def gap(self, own: Sums, whole: Sums) -> float:
        """How surely the two means differ, as a normal deviate. It is 0 if nothing can be said."""
        variance = self._variance(own, whole) if own.weight and self.task.fields else None
        if variance is None:
            return 0.0
        return variance.deviate(float(own.predicted / own.weight), float(own.actual / own.weight))

    def _variance(self, own: Sums, whole: Sums) -> "_Share | _Rate | _Number | None":
        mean = own.actual / own.weight
        size = own.weight**2 / own.squared_weight  # in rows of equal weight
        if self.task.classes:
            if 1e-9 < mean < 1 - 1e-9:  # weights may go with the class, as after sampling
                squares = own.deviation * (1 - 2 * mean) + own.squared_weight * mean**2
                size = mean * (1 - mean) * own.weight**2 / squares
            return _Share(float(size))
        if not whole.negatives and whole.zeros > whole.rows / 2 and whole.actual:
            # A segment may have no claims, say, so its own spread cannot be relied on.
            dispersion = max(sums.spread / sums.actual for sums in (own, whole) if sums.actual > 0)
            return _Rate(float(own.weight / dispersion)) if dispersion else None
        if round(size, 6) < _FEWEST_ROWS:
            return None
        return _Number(math.sqrt(own.spread / own.weight**2 * size / (size - 1)), float(size - 1))


class _Share(NamedTuple):
    """Of rows that are in a class: Wilson's interval, and the likelihood ratio."""

    size: float

    def interval(self, mean: float) -> tuple[float, float]:
        pull = Z**2 / self.size
        reach = math.sqrt(pull * max(0.0, mean * (1 - mean)) + pull**2 / 4)
        low, high = ((mean + pull / 2 + side) / (1 + pull) for side in (-reach, reach))
        return low if mean > 0 else 0.0, min(high, 1.0) if mean < 1 else 1.0

    def deviate(self, predicted: float, actual: float) -> float:
        each = _surprise(predicted, actual) + _surprise(1 - predicted, 1 - actual)
        return math.sqrt(2 * self.size * each)


class _Rate(NamedTuple):
    """Of amounts that are mostly 0, whose variance is their mean over `size`."""

    size: float

    def interval(self, mean: float) -> tuple[float, float]:
        pull = Z**2 / self.size
        reach = math.sqrt(pull * max(0.0, mean) + pull**2 / 4)
        return max(0.0, mean + pull / 2 - reach), mean + pull / 2 + reach

    def deviate(self, predicted: float, actual: float) -> float:
        return math.sqrt(2 * self.size * _surprise(predicted, actual))


class _Number(NamedTuple):
    """Of any other number: Student's interval."""

    error: float
    freedom: float

    def interval(self, mean: float) -> tuple[float, float]:
        reach = student(self.freedom) * self.error
        return mean - reach, mean + reach

    def deviate(self, predicted: float, actual: float) -> float:
        """Wallace's approximation."""
        ratio = (actual - predicted) / max(self.error, 1e-7 * abs(actual), _TINY)
        return math.sqrt((self.freedom - 0.5) * math.log1p(ratio * ratio / self.freedom))


def student(freedom: float) -> float:
    """What stands for `Z` in Student's distribution, by Cornish and Fisher's series."""
    terms = [
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
    ]
    return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def _surprise(expected: float, found: float) -> float:
    """Half of Poisson's deviance."""
    expected, found = max(expected, _TINY), max(found, _TINY)
    return max(0.0, found * math.log(found / expected) - found + expected)
