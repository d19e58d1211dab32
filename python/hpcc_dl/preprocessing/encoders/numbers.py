"""Encodes numbers and dates."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Feed, Seen
from hpcc_dl.records.columns import Array, as_floats, kind_of
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role

# Within this many spreads of the centre, scaling is nearly linear. Beyond, it is logarithmic.
LINEAR_RANGE = 3.0
# In place of a spread: a network that was trained elsewhere takes the values as they are.
UNSCALED = -1.0
YEAR_AND_WEEK = (365.2425, 7)
_NORMAL_IQR = 1.349
_LARGEST = np.finfo(np.float32).max / 2
# The day on which each month starts, from the year 0 to the year 10000.
_MONTH_STARTS = (
    (np.arange(10_001 * 12) - 1970 * 12).astype("M8[M]").astype("M8[D]").astype(np.int32)
)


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


def scaled(values: Array, centre: float | Array, spread: float | Array) -> Array:
    """Scales values so that no tail can swamp the rest. A missing value becomes the centre."""
    if np.all(np.equal(spread, UNSCALED)):
        with np.errstate(over="ignore"):
            return np.nan_to_num(np.where(np.isnan(values), centre, values).astype(np.float32))
    # A network has learnt nothing about a field that never varied, so it must stay at zero.
    unit = np.where(np.greater(spread, 0), np.multiply(spread, LINEAR_RANGE), np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        result: Array = _arcsinh(((values - centre) / unit).astype(np.float32))
    result *= np.float32(LINEAR_RANGE)
    return result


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

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        values = as_floats(seen.values)
        centre, spread = centre_and_spread(as_floats(seen.sample))
        if not spread:  # the sample can miss a rare value
            centre, spread = centre_and_spread(values)
        return cls(centre, spread, _has_gaps(values))

    @property
    def feed(self) -> Feed:
        return Feed("numbers", (1 + self.marks_missing,))

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        values = problems.finite(as_floats(column))
        result = scaled(values, self.centre, self.spread)
        return (
            np.column_stack([result, np.isnan(values)]) if self.marks_missing else result[:, None]
        )


@dataclass(frozen=True)
class Date:
    """A day's place in time, in its year and in its week, and whether it is missing."""

    centre: float
    spread: float
    marks_missing: bool

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        days, _ = as_days(seen.values)
        return cls(*centre_and_spread(days), _has_gaps(days))

    @property
    def feed(self) -> Feed:
        return Feed("numbers", (5 + self.marks_missing,))

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        days, invalid = as_days(column)
        problems.flag(
            invalid,
            lambda i: (
                f"expected a date such as 20240131, received {column[i]}. "
                "If that means no date, name it in unknown."
            ),
        )
        turns = [
            (days % period * (math.tau / period)).astype(np.float32) for period in YEAR_AND_WEEK
        ]
        cycles = [wave(turn) * (self.spread > 0) for turn in turns for wave in (np.sin, np.cos)]
        gaps = [np.isnan(days)] if self.marks_missing else []
        return np.nan_to_num(
            np.column_stack([scaled(days, self.centre, self.spread), *cycles, *gaps])
        )


def _has_gaps(values: Array) -> bool:
    # Where every value is missing, a mark would be a constant that the first real value upsets.
    return 0 < int(np.isnan(values).sum()) < len(values)


def as_days(column: pa.Array) -> tuple[Array, Array]:
    """Days since 1970, NaN for 0 or a missing value; and which values are not dates at all."""
    if kind_of(column.type) == "date":
        return as_floats(column.cast(pa.int32())), np.zeros(len(column), bool)
    if kind_of(column.type) == "string":
        labels = as_labels(column)
        is_date = pc.match_substring_regex(labels, r"^(\d{8}|\d{4}-\d\d-\d\d)$")
        otherwise = pc.if_else(pc.equal(labels, ""), "0", "-1")
        column = pc.if_else(is_date, pc.replace_substring(labels, "-", ""), otherwise)
    written = np.nan_to_num(as_floats(column), posinf=-1, neginf=-1)
    digits = written.clip(0, 99_991_231).astype(np.int32)
    year, month, day = digits // 10_000, digits // 100 % 100, digits % 100
    index = year * 12 + month.clip(1, 12) - 1
    days = _MONTH_STARTS[index] + day - 1
    valid = (digits == written) & (year >= 1) & (month >= 1) & (month <= 12)
    valid &= (day >= 1) & (days < _MONTH_STARTS[index + 1])
    return np.where(valid, days, np.nan), ~valid & (written != 0)
