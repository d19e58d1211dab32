"""Many series end to end, with a place for every step. A window is cut from it by position."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from hpcc_dl.records.columns import Array, owners


@dataclass(frozen=True)
class Panel:
    """A *position* is a place in `values`. An *origin* is that of a forecast's first step."""

    values: Array  # of the target, with NaN in gaps
    changing: Array  # [position, column]: the fields known in advance, then those of the past
    fixed: Array  # [series, column]
    lengths: Array  # of each series, in steps
    first_ticks: Array

    @classmethod
    def joined(cls, parts: Sequence["Panel"]) -> "Panel":
        return cls(
            *(np.concatenate([getattr(p, each.name) for p in parts]) for each in fields(cls))
        )

    @cached_property
    def starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def observed(self) -> Array:
        """The positions that have a value."""
        return np.flatnonzero(~np.isnan(self.values))

    @cached_property
    def ends(self) -> Array:
        """The position after each series' last value, or its start if it has none."""
        lasts = np.append(-1, self.observed)[self.observed.searchsorted(self.starts + self.lengths)]
        return np.maximum(self.starts, lasts + 1)

    @cached_property
    def _observed_values(self) -> Array:
        return np.append(0.0, self.values[self.observed])

    def counts(self, stops: Array) -> Array:
        """How many values each series has before its own stop."""
        return self.observed.searchsorted(stops) - self.observed.searchsorted(self.starts)

    def latest(self, origins: Array) -> Array:
        """The last value before each origin."""
        return self._observed_values[self.observed.searchsorted(origins)]

    @cached_property
    def firsts(self) -> Array:
        """The position of each series' first value, or its end if it has none."""
        firsts = np.append(self.observed, len(self.values))[self.observed.searchsorted(self.starts)]
        return np.minimum(self.ends, firsts)

    def held_back(self, steps: int) -> Array:
        """The origin of each series' last steps, or of as many as leave a value to start from."""
        return np.minimum(self.ends, np.maximum(self.ends - steps, self.firsts + 1))

    def around(
        self, held: Array, series: Array, origins: Array, steps: range, stops: Array
    ) -> Array:
        """So many steps from each origin, with NaN before the series' start and from its stop."""
        places = origins[:, None] + np.array(steps)
        found = held.take(places, axis=0, mode="clip")
        found[(places < self.starts[series, None]) | (places >= stops[:, None])] = np.nan
        return found

    def naive_errors(self, season: int, stops: Array) -> Array:
        """The seasonal naive forecast's mean error in each series, before its stop. MASE's unit."""
        series, errors = (
            owners(self.lengths)[season:],
            abs(self.values[season:] - self.values[:-season]),
        )
        places = np.arange(len(series))
        counts = (
            (places >= self.starts[series]) & (places + season < stops[series]) & ~np.isnan(errors)
        )
        totals = (np.bincount(series[counts], w, len(stops)) for w in (errors[counts], None))
        return next(totals) / np.maximum(1, next(totals))
