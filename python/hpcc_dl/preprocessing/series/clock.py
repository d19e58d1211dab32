"""The step between the times of a series, and the calendar that it follows."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hpcc_dl.preprocessing.series.times import DAY
from hpcc_dl.records import limits
from hpcc_dl.records.columns import Array

# A time may be this share of a step early or late, and so two may be twice that out,
# as after a change of the clocks or a holiday.
LEEWAY = 0.15
_WEEK, _YEAR = 7 * DAY, 365.2425 * DAY
_UNITS = {"week": _WEEK, "day": DAY, "hour": 3_600, "minute": 60, "second": 1}
_FIRST_MONDAY = 4 * DAY  # of 1970
_COMMON = 0.05  # the share of the intervals that makes one a rule, and not a slip
_ROUND = 0.02  # the mean of uneven intervals is a round length if it is this near one


@dataclass(frozen=True)
class Clock:
    """Counts *ticks*: the field's own numbers, seconds, months, or the open slots of each week."""

    unit: str  # number, second, month or slot
    step: int  # in ticks
    # For slots: the days of the week that have rows, from 0 for Monday, and the seconds of the day.
    days: list[int] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    cycles: list[float] = field(default_factory=list)  # in seconds, that the history can teach
    # Whether times count as the nearest midnight. London's is on the day before in UTC, in summer.
    is_midnight: bool = False

    @classmethod
    def fit(cls, moments: Array, series: Array, is_dated: bool) -> Self:
        """From the moments of some series, in order."""
        if is_dated and np.unique(moments % DAY).tolist() == [0, DAY - _UNITS["hour"]]:
            return replace(cls.fit(_midnights(moments), series, is_dated), is_midnight=True)
        follows = (np.diff(series) == 0) & (np.diff(moments) > 0)
        if not len(intervals := np.diff(moments)[follows]):
            return cls("second", DAY) if is_dated else cls("number", 1)
        step, span = _step(intervals), int(np.ptp(moments))
        if not is_dated:
            return cls("number", step)
        months = np.diff(_months(moments))[follows]
        is_monthly = months.all() and (abs(intervals - months * _YEAR / 12) < 4 * DAY).all()
        if is_monthly and (step % _WEEK or len(np.unique(_day_of_month(moments))) < 3):
            clock, step = cls("month", _step(months)), _step(months) * round(_YEAR / 12)
        else:
            clock = cls("second", step := _seconds(intervals))
            clock = clock._with_slots(moments) if span >= 2 * _WEEK else clock
        cycles = [DAY, _WEEK, *(_YEAR / harmonic for harmonic in (1, 2, 4, 8))]
        seen = [c for c in cycles if c >= 2 * step and span >= 2 * (_YEAR if c > _WEEK else c)]
        return replace(clock, cycles=seen)

    @property
    def is_dated(self) -> bool:
        return self.unit != "number"

    @property
    def season(self) -> int:
        """The steps in the shortest of a day, a week and a year that holds several."""
        if self.unit == "slot":
            return len(self.times) if len(self.times) > 1 else len(self.days)
        periods = {"month": [12], "second": [DAY, _WEEK, 52 * _WEEK]}.get(self.unit, [])
        seasons = (period // self.step for period in periods if not period % self.step)
        return next((season for season in seasons if 1 < season <= limits.SEASON), 1)

    def __str__(self) -> str:
        if self.unit == "slot":
            each = f"{len(self.times)} times a day on " if len(self.times) > 1 else ""
            names = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
            return f"steps of {each}{', '.join(names[day] for day in self.days)}"
        name, size = self.unit, 1
        if self.unit == "second":
            name, size = next(unit for unit in _UNITS.items() if not self.step % unit[1])
        unit = f" {name}{'s' * (self.step > size)}" if self.is_dated else ""
        return f"steps of {self.step // size:,}{unit}"

    def ticks(self, moments: Array) -> Array:
        """With NaN for a moment that falls outside the open slots."""
        moments = _midnights(moments) if self.is_midnight else moments
        if self.unit != "slot":
            return (_months(moments) if self.unit == "month" else moments).astype(float)
        weeks, within = np.divmod(moments - _FIRST_MONDAY, _WEEK)
        within = within if len(self.times) > 1 else within - within % DAY + self.times[0]
        places = self._slots.searchsorted(within)
        is_open = self._slots.take(places, mode="clip") == within
        return np.where(is_open, weeks * len(self._slots) + places, np.nan)

    def moments(self, ticks: Array) -> Array:
        """The reverse of `ticks`. A month's is its start."""
        ticks = ticks.astype(np.int64)
        if self.unit == "slot":
            weeks, places = np.divmod(ticks, len(self._slots))
            return _FIRST_MONDAY + weeks * _WEEK + self._slots[places]
        return ticks.astype("M8[M]").astype("M8[s]").astype(int) if self.unit == "month" else ticks

    def following(self, moments: Array, starts: Array, lasts: Array, count: int) -> Array:
        """For each series, whose moments begin at one of `starts`, those after one of `lasts`."""
        moments = _midnights(moments) if self.is_midnight else moments
        ticks = self.ticks(moments[lasts])[:, None] + self.step * np.arange(1, count + 1)
        found = self.moments(ticks)
        if self.unit != "month":
            return found
        # A series keeps its day of the month, as far as a short month lets it.
        days, is_end = _day_of_month(moments), _months(moments + DAY) > _months(moments)
        latest = np.maximum.reduceat(days, starts)
        day = np.where(latest < 27, np.minimum.reduceat(days, starts), latest)
        day[np.logical_and.reduceat(is_end, starts)] = 30
        found = np.minimum(found + DAY * day[:, None], self.moments(ticks + 1) - DAY)
        return found + moments[lasts, None] % DAY

    def phases(self, ticks: Array) -> Array:
        """The sine and cosine of each tick's place in each cycle."""
        turns = self.moments(ticks)[:, None] / np.array(self.cycles) % 1 * math.tau
        return np.hstack([np.sin(turns), np.cos(turns)])

    @property
    def _slots(self) -> Array:
        return np.add.outer(DAY * np.array(self.days), self.times).ravel()

    def _with_slots(self, moments: Array) -> Self:
        """Leaves out the days of the week and the times of day that never have a row."""
        days, times = map(np.unique, np.divmod((moments - _FIRST_MONDAY) % _WEEK, DAY))
        times = times[:1] if self.step == DAY else times
        is_exact = not DAY % self.step and not ((times - times[0]) % self.step).any()
        if not is_exact or len(days) * len(times) == _WEEK // self.step:
            return self
        return replace(self, unit="slot", step=1, days=days.tolist(), times=times.tolist())


def _step(intervals: Array) -> int:
    """The commonest interval if the others are its multiples, or else what divides the common."""
    lengths, counts = np.unique(intervals, return_counts=True)
    usual, is_common = int(lengths[counts.argmax()]), counts >= _COMMON * counts.sum()
    return usual if _fit(intervals, usual) else int(np.gcd.reduce([usual, *lengths[is_common]]))


def _seconds(intervals: Array) -> int:
    """Where each time is a little early or late, the commonest interval is an accident."""
    median = np.quantile(intervals, 0.5, method="lower")
    near = intervals[abs(intervals - median) <= 2 * LEEWAY * median]
    if np.unique(near, return_counts=True)[1].max() < len(near) / 2:
        for step in (unit * round(near.mean() / unit) for unit in _UNITS.values()):
            if abs(step / near.mean() - 1) <= _ROUND and _fit(intervals, step):
                return step
    return _step(intervals)


def _fit(intervals: Array, step: int) -> bool:
    """Whether nearly all are about a whole number of steps."""
    steps = intervals / step
    return (abs(steps - np.maximum(1, np.round(steps))) > LEEWAY).mean() <= _COMMON


def _midnights(moments: Array) -> Array:
    return (moments + DAY // 2) // DAY * DAY


def _months(moments: Array) -> Array:
    return moments.astype("M8[s]").astype("M8[M]").astype(np.int64)


def _day_of_month(moments: Array) -> Array:
    """Counted from 0."""
    return moments // DAY - _months(moments).astype("M8[M]").astype("M8[D]").astype(np.int64)
