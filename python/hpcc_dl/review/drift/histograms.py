"""The summary that a model stores of one reading: a histogram, which holds no row's own value."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpcc_dl.preprocessing.keys import FEWEST_ROWS
from hpcc_dl.records.columns import Array, is_whole
from hpcc_dl.review.drift.readings import UNREADABLE, UNSEEN, Reading

# The cells of a histogram that come before its bins. A value below or above the range is in a bin
# as well.
MISSING, NEW, BAD, BELOW, ABOVE, BINS = range(6)
SPARED = 2  # values at each end, that the range leaves out since they may identify a row
_USUAL_BINS, _MOST_BINS, _ROWS_A_BIN, _LEAST_ROWS = 10, 64, 50, 5
_FAR = 5  # interquartile ranges
_ENOUGH_HELD_OUT, _SELDOM, _MOST_LUCK = 1_000, 0.05, 0.75


@dataclass(frozen=True)
class Histogram:
    """Its fields are stored in the model as JSON."""

    field: str
    role: str
    aspect: str
    edges: list[float]
    bounds: list[float]  # of the range, if the values have one
    counts: list[int]
    moves_on: bool = False  # whether later rows are expected to have higher values
    unseen: tuple[float, int] = (0.0, 0)  # the share in rows like these, and how many it rests on
    fitted: list[int] | None = None  # of predictions for rows that were trained on

    @classmethod
    def fit(cls, reading: Reading) -> Self:
        """The reading's rows are in their records' order."""
        values = reading.values[np.isfinite(reading.values)]
        distinct, counts = np.unique(values, return_counts=True)
        is_key = not reading.is_used and len(distinct) > 1
        most = _MOST_BINS if reading.is_coded else _USUAL_BINS
        edges = [] if is_key else _edges(distinct, counts, most)
        usual = _usual_dates(values, distinct) if reading.role == "date" else values
        is_few = len(usual) < 2 * _LEAST_ROWS  # whose range would give them away
        bounds = [] if is_key or is_few or reading.is_coded else _range(usual)
        counts_up = len(values) >= FEWEST_ROWS and (np.diff(values) > 0).all()
        moves_on = reading.role == "date" or bool(counts_up and is_whole(values).all())
        empty = cls(reading.field, reading.role, reading.aspect, edges, bounds, [], moves_on)
        return replace(empty, counts=empty.count(reading.values).tolist())

    def count(self, values: Array) -> Array:
        known = values[np.isfinite(values)]
        low, high = self.bounds or (-np.inf, np.inf)
        cells = np.isnan(values), values == UNSEEN, values == UNREADABLE, known < low, known > high
        bins = np.bincount(np.searchsorted(self.edges, known), minlength=len(self.edges) + 1)
        return np.append(list(map(np.count_nonzero, cells)), bins)

    def with_unseen(self, values: Array, trained_on: Array, held_out: Array) -> Self:
        """The rows that a vocabulary came from have fewer unseen values than any others will.

        Held-out rows show how many. Where they are few, so do the values that training saw only
        once or twice, which it might as well have missed.
        """
        rare = np.sum(_are_rare(trained_on) | (trained_on == UNSEEN)) / max(1, len(trained_on))
        share, rows = np.mean(held_out == UNSEEN) if len(held_out) else rare, len(held_out)
        if rows < _ENOUGH_HELD_OUT and (rare <= _SELDOM or not rows):
            share, rows = max(rare, share), len(trained_on)
        # Those values have as many fewer rows then, or the common ones would seem to have grown.
        counts, lucky = np.array(self.counts), self.count(values[_are_rare(values)])
        if rare > _SELDOM and lucky.any():
            excess = np.clip((share * len(values) - counts[NEW]) / lucky.sum(), 0, _MOST_LUCK)
            counts -= (moved := np.round(lucky * excess).astype(int))
            counts[NEW] += moved.sum()
        return replace(self, counts=counts.tolist(), unseen=(float(share), rows))


def rows_in(counts: Array) -> int:
    return int(counts[:BELOW].sum() + counts[BINS:].sum())


def _edges(distinct: Array, counts: Array, most: int) -> list[float]:
    """A common value has a bin to itself, and every bin has some rows."""
    total, up_to = counts.sum(), counts.cumsum()
    bins = np.clip(total // _ROWS_A_BIN, _USUAL_BINS, most)
    cuts = np.arange(len(distinct))  # each is after the value at that place
    if len(distinct) > 2 * bins:
        common = np.flatnonzero(counts >= total / bins)
        cuts = np.unique(
            np.r_[up_to.searchsorted(np.arange(1, bins) * total / bins), common[common > 0] - 1]
        )
    edges, before = [], 0
    for cut in cuts:
        if min(up_to[cut] - before, total - up_to[cut]) >= _LEAST_ROWS:
            edges.append(_between(*distinct[cut : cut + 2].tolist()))
            before = up_to[cut]
    return edges


def _between(low: float, high: float) -> float:
    """A round number, since the exact middle of 0 and one row's value would give that away."""
    step = _power_of_ten(high / 2 - low / 2)
    return min(max(low, round((low / 2 + high / 2) / step) * step), high)


def _range(values: Array) -> list[float]:
    """Without the few at each end, and widened to round numbers."""
    low, high = np.sort(values)[[SPARED, -1 - SPARED]].tolist()
    step = _power_of_ten(max(high / 20 - low / 20, abs(high) * 1e-5))
    least = (math.ceil(low / step - 0.5) - 1) * step
    return [max(least, 0.0) if low >= 0 else least, (math.floor(high / step + 0.5) + 1) * step]


def _usual_dates(days: Array, distinct: Array) -> Array:
    """Without the likes of 9999-12-31, in whose range no passing of time would show."""
    low, high = np.percentile(distinct, [25, 75]) if len(distinct) else (0, 0)
    return np.asarray(days[np.abs(days - (low + high) / 2) <= _FAR * (high - low)])


def _power_of_ten(most: float) -> float:
    return 10.0 ** math.floor(math.log10(max(most, 1e-300)))


def _are_rare(values: Array) -> Array:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.isfinite(values) & (counts[which] <= 2)
