"""Split conformal prediction: ranges of numbers and sets of classes, at any coverage.

Each held-out row gets a score for how wrong the model was. New rows are wrong as often, so a
quantile of those scores says how much to allow. Only a table of the quantiles is stored.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hpcc_dl.errors import OptionError
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.conformal import spread
from hpcc_dl.tasks.conformal.spread import Fields as Fields

Stored = dict[str, Any]  # as JSON
_MOST_BANDS, _ROWS_A_BAND, _ROWS_TO_TRUST = 8, 300, 8
_LEVELS = 61  # of a table, evenly spaced in log-odds so that the tails have their share


class HeldOut(NamedTuple):
    """Rows that the network was not trained on. Their weights are above 0."""

    fields: Fields
    outputs: Array
    targets: Array
    weights: Array


class Conformal(ABC):
    tails: ClassVar[int]  # the ways in which a row can fall outside

    def fit(self, rows: HeldOut) -> Stored:
        # Uneven weights leave as much doubt as fewer rows would (Kish's effective size).
        count = round(rows.weights.sum() ** 2 / np.square(rows.weights).sum())
        return {"rows": count, **self._fit(rows, count)}

    def tail(self, stored: Stored, coverage: float) -> float:
        """The share of rows that may fall outside in each way."""
        tail = (1 - coverage) / self.tails
        if stored["rows"] < (needed := math.ceil(round(1 / tail, 6)) - 1):
            most = math.floor(1e4 * (1 - self.tails / (stored["rows"] + 1))) / 1e4
            raise OptionError(
                f"interval: a coverage of {coverage} needs {needed:,} validation rows, but the "
                f"model was calibrated on {stored['rows']:,}, which allow at most {most:g}."
            )
        return tail

    @abstractmethod
    def _fit(self, rows: HeldOut, count: int) -> Stored: ...

    @abstractmethod
    def unflattered(self, stored: Stored, earlier: Stored, at_start: Stored) -> Stored:
        """Allows for a starting model that may have been trained on the held-out rows.

        That shows if it did better on them, `at_start`, than on the rows that it held out itself.
        """

    @abstractmethod
    def apply(
        self, members: Sequence[tuple[Stored, Fields]], outputs: Array, coverage: float
    ) -> dict[str, Any]:
        """The fields to add, each with a value for each row. `outputs` are the answers'."""


@dataclass(frozen=True)
class Ranges(Conformal):
    """A row's score is its error over its `spread`, so that the width follows the row."""

    tails = 2
    restore: Callable[[Array], Array]

    def _fit(self, rows: HeldOut, count: int) -> Stored:
        predicted, actual = self.restore(rows.outputs), self.restore(rows.targets)
        # Taking off the mean and putting it back, in float32, leaves a 0 only nearly 0.
        actual = np.where(np.abs(actual) < 1e-6 * np.abs(actual).mean(0), 0, actual)
        terms, numbers = spread.terms(rows.fields, predicted.shape[1]), []
        for own, truth in zip(predicted.T, actual.T, strict=True):
            fitted, sizes = spread.fit(terms, rows.fields, own, truth - own)
            scores = (truth - own) / sizes
            numbers.append(
                {
                    "spread": fitted,
                    "error": float(np.average(np.abs(truth - own), weights=rows.weights)),
                    "scores": _table(scores, rows.weights, count),
                    "has_negatives": bool(truth.min() < 0),
                    "bands": _bands(own, scores, truth == 0, rows.weights, count),
                }
            )
        return {"terms": terms, "numbers": numbers}

    def unflattered(self, stored: Stored, earlier: Stored, at_start: Stored) -> Stored:
        numbers = []
        for own, was, now in zip(*(s["numbers"] for s in (stored, earlier, at_start)), strict=True):
            factor = was["error"] / now["error"] if 0 < now["error"] < was["error"] else 1
            wider = spread.times(own["spread"], factor)
            numbers.append(own | {"spread": wider, "error": own["error"] * factor})
        return stored | {"numbers": numbers}

    def apply(
        self, members: Sequence[tuple[Stored, Fields]], outputs: Array, coverage: float
    ) -> dict[str, Any]:
        each = [self._bounds(stored, fields, outputs, coverage) for stored, fields in members]
        lows, highs = np.mean(each, axis=0)
        lows, highs = np.minimum(lows, outputs), np.maximum(highs, outputs)
        found = {"low": lows[:, 0], "high": highs[:, 0], "lows": lows, "highs": highs}
        return {name: values.tolist() for name, values in found.items()}

    def _bounds(self, stored: Stored, fields: Fields, outputs: Array, coverage: float) -> Array:
        tail, bounds = self.tail(stored, coverage), np.zeros((2, *outputs.shape))
        for place, (number, own) in enumerate(zip(stored["numbers"], outputs.T, strict=True)):
            sizes = spread.of(number["spread"], stored["terms"], fields, own)
            low, high = (
                own + sizes * _score_at(level, number, stored["rows"], own)
                for level in (tail, 1 - tail)
            )
            if not number["has_negatives"]:
                # Where 0 is itself too likely to leave out, a bound just above it would miss most.
                zeros = np.interp(own, number["bands"]["centres"], number["bands"]["zeros"])
                low = np.where(zeros > tail, 0, low.clip(min=0))
            bounds[:, :, place] = low, high
        return bounds


@dataclass(frozen=True)
class ClassSets(Conformal):
    """The likeliest class, and all that reach one probability, which gives the smallest sets."""

    tails = 1
    labels: list[str]

    def _fit(self, rows: HeldOut, count: int) -> Stored:
        own = rows.outputs[np.arange(len(rows.targets)), rows.targets]
        # The likeliest is always in, and no other can have over a half.
        scores = np.where(rows.outputs.argmax(1) == rows.targets, 0.5, own)
        error = float(np.average(1 - own, weights=rows.weights))
        return {"scores": _table(scores, rows.weights, count), "error": error}

    def unflattered(self, stored: Stored, earlier: Stored, at_start: Stored) -> Stored:
        if at_start["error"] >= earlier["error"]:
            return stored
        before = np.interp(_levels(stored["rows"]), _levels(earlier["rows"]), earlier["scores"])
        scores = np.minimum(stored["scores"], before).tolist()
        return stored | {"scores": scores, "error": earlier["error"]}

    def apply(
        self, members: Sequence[tuple[Stored, Fields]], outputs: Array, coverage: float
    ) -> dict[str, Any]:
        least = np.mean(
            [_quantile(own["scores"], own["rows"], self.tail(own, coverage)) for own, _ in members]
        )
        # Rows that are alike have just that probability, and rounding must not leave them all out.
        sizes, labels = (outputs >= 0.999 * least).sum(1).clip(min=1), np.array(self.labels, object)
        ranked = np.argsort(-outputs, axis=1, kind="stable")
        return {"classes": [labels[row[:n]].tolist() for row, n in zip(ranked, sizes, strict=True)]}


def of_target(stored: Stored, name: str, outputs: slice) -> Stored:
    """What a model with several targets has stored for one. Numbers alone are stored together."""
    if "numbers" in stored:
        return stored | {"numbers": stored["numbers"][outputs]}
    return dict(stored["targets"][name]) if "targets" in stored else stored


def _levels(count: int) -> Array:
    """As log-odds, from the least of so many rows to the greatest."""
    return np.linspace(-math.log(count), math.log(count), _LEVELS)


def _table(scores: Array, weights: Array, count: int) -> list[float]:
    """A new row falls below the k-th of n with a chance of k / (n + 1), which is that's level."""
    order = np.argsort(scores, kind="stable")
    shares = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    levels = (shares * count + 0.5) / (count + 1)
    quantiles = np.interp(1 / (1 + np.exp(-_levels(count))), levels, scores[order])
    return [float(f"{quantile:.5g}") for quantile in quantiles]


def _quantile(table: list[float], count: int, level: float) -> float:
    return float(np.interp(math.log(level / (1 - level)), _levels(count), table))


def _bands(predicted: Array, scores: Array, are_zero: Array, weights: Array, count: int) -> Stored:
    """Cuts the rows by their prediction, since errors may lean one way at either end."""
    bands = min(_MOST_BANDS, max(1, count // _ROWS_A_BAND))
    parts = np.array_split(np.argsort(predicted, kind="stable"), bands)
    return {
        "centres": [float(np.median(predicted[rows])) for rows in parts],
        "scores": [_table(scores[rows], weights[rows], count // bands) for rows in parts],
        "zeros": [float(np.average(are_zero[rows], weights=weights[rows])) for rows in parts],
    }


def _score_at(level: float, number: Stored, count: int, predicted: Array) -> Array:
    """The band's own quantile where it has many rows beyond that, and else that of all the rows."""
    bands = number["bands"]
    each = count // len(bands["scores"])
    own = [_quantile(table, each, level) for table in bands["scores"]]
    beyond = each * min(level, 1 - level)
    trust = beyond / (beyond + _ROWS_TO_TRUST)
    overall = _quantile(number["scores"], count, level)
    return np.asarray(trust * np.interp(predicted, bands["centres"], own) + (1 - trust) * overall)
