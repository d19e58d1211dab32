"""Encodes numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.preprocessing.encoders.base import Feed, Seen
from hpcc_dl.records.columns import Array, as_floats, kind_of
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import numbers_in
from hpcc_dl.records.selection import Role

# Within this many spreads of the centre, scaling is nearly linear. Beyond, it is logarithmic.
LINEAR_RANGE = 3.0
# In place of a spread: a network that was trained elsewhere takes the values as they are.
UNSCALED = -1.0
MOST_BINS, _USUAL_BINS, _ROWS_A_BIN = 256, 64, 32
_NORMAL_IQR = 1.349
_LARGEST = np.finfo(np.float32).max / 2


def centre_and_spread(values: Array) -> tuple[float, float]:
    """The median, and a spread that outliers cannot move. A constant has a spread of 0."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 0.0
    low, centre, high = np.percentile(values, [25, 50, 75])
    if high > low:
        return float(centre), float(high - low) / _NORMAL_IQR
    # Most values are the same one, so it is the others that set the scale.
    others = np.abs(values[values != centre] - centre)
    return float(centre), float(np.median(others)) if len(others) else 0.0


def reach(rows: Array) -> list[float]:
    """The bounds of scaled values: well beyond these rows', leaving aside the wildest few.

    A network extrapolates in a straight line, so past them one bad value would decide its answer.
    """
    if not rows.size:
        return []
    rows, spared = rows.reshape(len(rows), -1), min(2, len(rows) // 30) + len(rows) // 1_000
    low = np.partition(rows.min(axis=1), spared)[spared]
    high = np.partition(rows.max(axis=1), -1 - spared)[-1 - spared]
    margin = max(LINEAR_RANGE, (high - low) / 2)
    return [float(low - margin), float(high + margin)]


def bin_edges(values: Array) -> list[float]:
    """Quantiles of scaled values, among which no value, however common, counts for over one bin."""
    # Rounding keeps a bin wide enough for float32 to place a value in it.
    distinct, counts = np.unique(values.astype(np.float64).round(4), return_counts=True)
    # Values that recur, as days and set prices do, can each mean something of their own.
    room = max(2, len(values) // _ROWS_A_BIN)
    bins = min(room, MOST_BINS if len(distinct) <= room else _USUAL_BINS)
    if len(distinct) <= bins:
        return list(distinct.tolist())
    ranks = counts.clip(max=len(values) / bins).cumsum()
    places = ranks.searchsorted(np.linspace(0, ranks[-1], bins + 1))
    return list(np.unique(distinct[places]).tolist())


def scaled(
    values: Array, centre: float | Array, spread: float | Array, bounds: Sequence[float] = ()
) -> Array:
    """Scales values so that no tail can swamp the rest. A missing value becomes the centre."""
    if np.all(np.equal(spread, UNSCALED)):
        with np.errstate(over="ignore"):
            return np.nan_to_num(np.where(np.isnan(values), centre, values).astype(np.float32))
    # A network has learnt nothing about a field that never varied, so it must stay at zero.
    unit = np.where(np.greater(spread, 0), np.multiply(spread, LINEAR_RANGE), np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        result: Array = _arcsinh(((values - centre) / unit).astype(np.float32))
    result *= np.float32(LINEAR_RANGE)
    return result.clip(bounds[0], bounds[1], out=result) if bounds else result


def _arcsinh(values: Array) -> Array:
    """Always finite, and 0 for NaN. Without AVX-512, NumPy's own takes a value at a time."""
    size = np.minimum(np.fmax(np.abs(values), 0), _LARGEST)
    root = np.minimum(np.sqrt(size * size + 1), size + 1)  # the square may overflow
    return np.copysign(np.log(size + root), values)


@dataclass(frozen=True)
class Number:
    centre: float
    spread: float
    marks_missing: bool  # whether a second value tells a missing number from a typical one
    bounds: list[float] = field(default_factory=list, compare=False)

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        values, sample = _numbers(seen.values), _numbers(seen.sample)
        centre, spread = centre_and_spread(sample)
        if not spread:  # the sample can miss a rare value
            centre, spread = centre_and_spread(values)
        return cls(
            centre,
            spread,
            has_gaps(values),
            reach(scaled(sample[np.isfinite(sample)], centre, spread)),
        )

    @property
    def feed(self) -> Feed:
        return Feed("numbers", (1 + self.marks_missing,))

    def are_gaps(self, column: pa.Array) -> Array:
        return ~np.isfinite(_numbers(column))

    @property
    def is_flag(self) -> bool:
        """Whether it was either set or blank, so that 0 says what a blank did."""
        return self.marks_missing and not self.spread and self.centre != 0

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        values = problems.finite(as_floats(column))
        if self.is_flag:
            values = np.where(values == 0, np.nan, values)
        result = scaled(values, self.centre, self.spread, self.bounds)
        return (
            np.column_stack([result, np.isnan(values)]) if self.marks_missing else result[:, None]
        )


def _numbers(column: pa.Array) -> Array:
    if kind_of(column.type) != "string":
        return as_floats(column)
    values, invalid = numbers_in(column)
    return np.where(invalid, np.inf, as_floats(values))


def has_gaps(values: Array) -> bool:
    # Where every value is missing, a mark would be a constant that the first real value upsets.
    # A bad value counts, so that its field is not taken for a constant and left unread.
    return 0 < int(np.isnan(values).sum()) < len(values) or bool(np.isinf(values).any())
