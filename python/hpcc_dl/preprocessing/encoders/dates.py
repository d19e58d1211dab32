"""Encodes dates, with or without a time of day."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.encoders.base import Feed, Seen
from hpcc_dl.preprocessing.encoders.numbers import centre_and_spread, has_gaps, reach, scaled
from hpcc_dl.records.columns import Array, as_floats, as_seconds, kind_of
from hpcc_dl.records.files.text.dates import MOMENT, Dates
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role

YEAR_AND_WEEK = (365.2425, 7)
_DAY = 86_400  # seconds
# Fewer times than this among dates are an accident, from which no hour could be learnt.
_LEAST_TIMED = 0.05
# The day on which each month starts, from the year 0 to the year 10000.
_MONTH_STARTS = (
    (np.arange(10_001 * 12) - 1970 * 12).astype("M8[M]").astype("M8[D]").astype(np.int32)
)


@dataclass(frozen=True)
class Date:
    """A moment's place in time, in its year, its week and its day, and whether it is missing."""

    centre: float
    spread: float
    marks_missing: bool
    bounds: list[float] = field(default_factory=list, compare=False)
    has_times: bool = False
    order: str = ""  # of the day and the month, in strings such as 01/02/2024

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        order, *others = likeliest_orders(seen.sample, guesses=True)
        days, invalid = as_days(seen.values, order)
        if others and not np.array_equal(days, as_days(seen.values, others[0])[0], equal_nan=True):
            raise DataError(
                f'Field "{seen.field.name}": its dates could have the day or the month first. '
                "Give them as 20240131, which Std.Date.FromStringToDate does."
            )
        has_times = bool((days % 1 > 0).sum() > _LEAST_TIMED * np.isfinite(days).sum())
        centre, spread = centre_and_spread(days := days if has_times else np.floor(days))
        bounds = reach(scaled(days, centre, spread))
        return cls(centre, spread, has_gaps(days) or bool(invalid.any()), bounds, has_times, order)

    @property
    def feed(self) -> Feed:
        return Feed("numbers", (5 + 2 * self.has_times + self.marks_missing,))

    def are_gaps(self, column: pa.Array) -> Array:
        distinct, codes = _distinct(column)
        return np.asarray(np.isnan(as_days(distinct, self.order)[0])[codes])

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        distinct, codes = _distinct(column)
        moments, invalid = as_days(distinct, self.order)
        problems.flag(
            invalid[codes],
            lambda i: (
                f"expected a date such as 20240131, received {column[i]}. "
                "Write years with four digits, and name in unknown what means no date."
            ),
        )
        days = np.floor(moments)
        turns = [days % period * (math.tau / period) for period in YEAR_AND_WEEK]
        turns += [(moments - days) * math.tau] if self.has_times else []
        cycles = [
            wave(turn.astype(np.float32)) * (self.spread > 0)
            for turn in turns
            for wave in (np.sin, np.cos)
        ]
        when = scaled(moments if self.has_times else days, self.centre, self.spread, self.bounds)
        gaps = [np.isnan(days)] if self.marks_missing else []
        return np.nan_to_num(np.column_stack([when, *cycles, *gaps])).take(codes, 0)


def likeliest_orders(column: pa.Array, guesses: bool = False) -> list[str]:
    """The orders of the day and the month that make the most dates of a column."""
    if kind_of(column.type) != "string":
        return [""]
    misfits = {order: as_days(column, order, guesses)[1].sum() for order in ("", "dmy", "mdy")}
    best = [order for order, count in misfits.items() if count == min(misfits.values())]
    return [""] if "" in best else best


def as_days(column: pa.Array, order: str = "", guesses: bool = False) -> tuple[Array, Array]:
    """Days since 1970, NaN for 0 or a missing value; and which values are not dates at all.

    A year of two digits whose century is in doubt is no date, unless `guesses`.
    """
    if kind_of(column.type) == "date":
        return as_seconds(column) / _DAY, np.zeros(len(column), bool)
    if kind_of(column.type) != "string":
        return _of_digits(as_floats(column))
    labels = as_labels(column)
    is_digits = pc.match_substring_regex(labels, r"^\d*$")
    days, invalid = _of_digits(
        as_floats(pc.if_else(is_digits, pc.ascii_lpad(labels, 1, "0"), "-1"))
    )
    for parser in (Dates(each, guesses=guesses) for each in {"", order}):
        if len(rows := np.flatnonzero(invalid & ~np.asarray(is_digits))):
            days[rows] = as_seconds(parser.read(labels.take(rows)).cast(MOMENT)) / _DAY
            invalid[rows] = np.isnan(days[rows])
    return days, invalid


def _distinct(column: pa.Array) -> tuple[pa.Array, Array]:
    """Dates recur, so each is worked out once. Also gives every row's place among them."""
    coded = column.dictionary_encode(null_encoding="encode")
    return coded.dictionary, coded.indices.to_numpy()


def _of_digits(written: Array) -> tuple[Array, Array]:
    """Reads 20240131, and 20240131235959."""
    written = np.nan_to_num(written, posinf=-1, neginf=-1)
    dates, times = np.divmod(written, np.where(written >= 1e13, 1e6, 1))
    digits = dates.clip(0, 99_991_231).astype(np.int32)
    year, month, day = digits // 10_000, digits // 100 % 100, digits % 100
    hour, minute, second = times // 10_000, times // 100 % 100, times % 100
    index = year * 12 + month.clip(1, 12) - 1
    days = _MONTH_STARTS[index] + day - 1
    valid = (digits == dates) & (year >= 1) & (month >= 1) & (month <= 12)
    valid &= (day >= 1) & (days < _MONTH_STARTS[index + 1])
    valid &= (times % 1 == 0) & (hour < 24) & (minute < 60) & (second < 60)
    seconds = days * float(_DAY) + hour * 3600 + minute * 60 + second
    return np.where(valid, seconds / _DAY, np.nan), ~valid & (written != 0)
