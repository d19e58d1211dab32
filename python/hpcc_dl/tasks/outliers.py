"""Finds the few targets or weights that look like mistakes, and would ruin a model if they were.

The rows may be a sample that has all the rare and the extreme values. `counts` then says how many
rows each stands for.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import did_you_mean
from hpcc_dl.records.columns import Array, as_floats, kind_of
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.spelling import classes_of
from hpcc_dl.tasks.targets import TargetField

_GAP = 10  # how many times further out a value must lie, or how many times rarer a class must be
# No real tail leaves the first of these gaps if it has ten rows, nor the second if it has fewer.
_WIDE_GAP, _VAST_GAP = 1e3, 1e5
_TAIL_ROWS = 50
_LEAST_STEP = 0.2  # about a normal tail's; rows that tie would make one seem lighter still
_FALSE_ALARMS = 0.005  # the chance that a real Pareto tail leaves a gap which is refused
_FEW_ROWS, _FEW_SHARE, _COMMON_SHARE = 5, 0.01, 0.05
_MOST_SPELLINGS = 200  # with more, no few rows are what keeps a target from being classes
_ROUNDING = 1e-6


Outliers = Callable[[Chunk, Problems], object]  # reports those of one kind among any rows


@dataclass(frozen=True)
class Beyond:
    """The values of a field that lie outside two bounds."""

    field: TargetField
    low: float
    high: float
    expected: str
    remark: str = ""
    place: int = 0  # among the `width` values of a set
    width: int = 1

    @classmethod
    def of(cls, field: TargetField, values: Array, wild: Array, expected: str) -> Self:
        """With each bound halfway between the usual values and the wild ones."""
        low, high = np.nanmin(values[~wild]), np.nanmax(values[~wild])
        below = values[values < low].max(initial=-np.inf)
        above = values[values > high].min(initial=np.inf)
        return cls(field, low / 2 + below / 2, high / 2 + above / 2, expected)

    def flag(self, rows: Chunk, problems: Problems) -> None:
        unheard = Problems(rows.ordinals, keep=True)
        values = self.field.read_numbers(rows, unheard, self.width)[:, self.place]
        problems.of_field(self.field.name).flag(
            (values < self.low) | (values > self.high),
            lambda i: f"expected {self.expected}, received {values[i]:.10g}{self.remark}.",
        )


def wild_values(values: Array, tries: int = 1, counts: Array | None = None) -> Array:
    """Which lie beyond a gap in their tail, and hold more of the variance than all the others.

    NaN is missing. `tries` is how many such columns there are to raise a false alarm.
    """
    is_known, counts = ~np.isnan(values), np.ones(len(values)) if counts is None else counts
    if is_known.sum() < _FEW_ROWS:
        return np.zeros(len(values), bool)
    centre, lowest = np.median(values[is_known]), values[is_known].min()
    offsets = np.where(abs(values - centre) > _ROUNDING * abs(centre), values - centre, 0)
    # The first has a heavy tail's rows to itself, and the last serves a side that has no others.
    sides = [_beyond_a_gap(d, values, tries, counts) for d in (offsets, -offsets, abs(offsets))]
    with np.errstate(over="ignore"):
        squares = np.square(offsets) * counts
    rest = squares[~np.any(sides, axis=0)].sum()
    wild = np.any([side & (squares[side].sum() > rest) for side in sides], axis=0)
    if _is_sentinel(lowest) and not (values[values > lowest] < 0).any() and centre >= 0:
        wild |= values == lowest
    return np.asarray(wild)


def wild_weights(weights: Array, counts: Array | None = None) -> Array:
    """Which lie beyond a gap, and each count for more than all the others together."""
    counts = np.ones(len(weights)) if counts is None else counts
    far = _beyond_a_gap(weights, weights, 1, counts)
    return far & (weights > 2 * np.nansum((weights * counts)[~far]))


def stray_classes(column: pa.Array, counts: Array) -> Array:
    """The few rows without which a target would be whole numbers, or would have two classes."""
    if len(column.unique()) > _MOST_SPELLINGS:
        return np.zeros(len(column), bool)
    labels, codes = classes_of(column)
    sizes = np.bincount(codes[codes >= 0], counts[codes >= 0], len(labels))
    if len(labels) < 3:
        return np.zeros(len(column), bool)
    usual = np.argsort(-sizes, kind="stable")[:2]
    most = min(sizes[usual[1]] // _GAP, max(2, _FEW_SHARE * sizes.sum()))
    is_other = (codes >= 0) & ~np.isin(codes, usual)
    names, others = [labels[code] for code in usual], set(codes[is_other].tolist())
    if counts[is_other].sum() <= most and all(_is_slip(labels[c], sizes[c], names) for c in others):
        return is_other
    if kind_of(column.type) == "number" and (is_part := as_floats(column) % 1 > 0).any():
        return is_part & (counts[is_part].sum() <= min(most, _FEW_ROWS))
    return np.zeros(len(column), bool)


def _is_slip(label: str, rows: float, usual: list[str]) -> bool:
    """Whether a rare label is neither a word of its own, nor the next of some counts."""
    are_counts = rows > 1 and all(map(str.isdecimal, (label, *usual)))
    if are_counts and any(abs(int(label) - int(name)) == 1 for name in usual):
        return False
    if did_you_mean(label, usual) or sorted(label) in map(sorted, usual):
        return True
    return rows < _FEW_ROWS and not all(any(map(str.isalpha, name)) for name in (label, *usual))


def _beyond_a_gap(distances: Array, values: Array, tries: int, counts: Array) -> Array:
    """Which lie past the innermost gap that is too wide for the tail before it."""
    ranked = np.sort(distances[distances > 0])[::-1]
    gaps = -np.diff(np.log(ranked))
    for last in np.flatnonzero(gaps >= np.log(_GAP))[::-1]:
        far, gap = distances >= ranked[last], gaps[last]
        is_beyond_any = gap >= np.log(tries * (_WIDE_GAP if len(gaps) - last >= 10 else _VAST_GAP))
        is_unlikely = is_beyond_any or _chance(ranked[last:]) * tries < _FALSE_ALARMS
        if is_unlikely and _could_be_slips(values[far], counts[far], counts.sum(), gap):
            return np.asarray(far)
    return np.zeros(len(values), bool)


def _could_be_slips(far: Array, counts: Array, rows: float, gap: float) -> bool:
    """Many rows, or many different values, are rather a population of their own."""
    distinct = np.unique(far)
    if len(distinct) > _FEW_ROWS and gap < np.log(_GAP * len(distinct) ** 2):
        return False
    # A price of 999 may be common, while one of -999 is never meant.
    if all(map(_is_sentinel, distinct)) and counts[far > 0].sum() <= _COMMON_SHARE * rows:
        return True
    is_few = counts.sum() <= max(_FEW_ROWS, _FEW_SHARE * rows) or gap >= np.log(_WIDE_GAP)
    return bool(is_few and counts.sum() <= max(1, rows // _GAP))


def _chance(ranked: Array) -> float:
    """That a Pareto tail has the gap after the first, if it is as heavy as the rows inside show.

    In such a tail, rank times the step between neighbouring logarithms is exponential, with one
    mean for every rank. Hill's estimator is that mean. Lighter tails have narrower gaps.
    """
    # Measured from the median itself, any tail would seem heavier than it is.
    logs = np.log(ranked + np.median(ranked[1:]))
    inside = logs[1:]
    tail = inside[: 1 + min(_TAIL_ROWS, len(inside) // 2)]
    steps, gap = max((tail - tail[-1]).sum(), _LEAST_STEP * len(tail)), logs[0] - inside[0]
    return float((steps / (steps + gap)) ** (len(tail) - 1))


def _is_sentinel(value: float) -> bool:
    return bool(re.fullmatch(r"-?9{3,}(\.9+)?|-99", f"{value:.15g}"))
