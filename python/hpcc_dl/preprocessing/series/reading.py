"""Reads the rows of series into a panel, and refuses those that cannot be placed in one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.series import times
from hpcc_dl.preprocessing.series.clock import LEEWAY, Clock
from hpcc_dl.records.columns import Array, as_floats
from hpcc_dl.records.labels import as_labels, blank_out
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind
from hpcc_dl.records.series import names_of, ungrouped
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.targets import TargetField

# A series of more steps than this for each row has a mistyped time, and would fill the memory.
_MOST_STEPS_A_ROW, _STEPS_TO_SPARE = 100, 5_000
_LARGEST = 1e30


@dataclass(frozen=True)
class SeriesRows:
    """The rows of some series, which are in order once they have `moments`."""

    rows: Chunk
    series: Array  # each row's, counted from 0
    keys: Sequence[str]
    time: str
    moments: Array | None = None

    @classmethod
    def of(cls, chunk: Chunk, keys: Sequence[str], time: str, is_dated: bool, order: str) -> Self:
        given = cls(*ungrouped(chunk), keys, time)
        with given.checked(time) as problems:
            moments = times.moments(given.rows.column(time), is_dated, order, problems)
        ranked = np.lexsort([moments, given.series])
        rows = Chunk.at(1, given.rows.columns.take(ranked))
        return cls(rows, given.series[ranked], keys, time, moments[ranked])

    @cached_property
    def starts(self) -> Array:
        """Each series' first row."""
        return np.flatnonzero(np.diff(self.series, prepend=-1))

    def key_columns(self, rows: Array) -> list[pa.Array]:
        return [self.rows.column(name).take(rows) for name in self.keys]

    def subject(self, row: int) -> str:
        (name,) = names_of(self.key_columns(np.array([row])), 1)
        return f'series "{name}"' if self.keys else "the series"

    @contextmanager
    def checked(self, name: str = "") -> Iterator[Problems]:
        """Refuses a row by its series and time, since grouping has lost its number."""
        problems = Problems(self.rows.ordinals, keep=True, name=name)
        yield problems
        for row in sorted(problems.found)[:1]:
            when = "" if self.moments is None else f" at {self._when(row)}"
            place = f", {self.subject(row)}{when}:"
            raise DataError(problems.found[row].replace(f", row {row + 1:,}:", place, 1))

    def steps(self, clock: Clock) -> Array:
        """Each row's step in its own series, counted from 0."""
        assert self.moments is not None
        ticks = clock.ticks(self.moments)
        exact = (ticks - ticks[self.starts][self.series]) / clock.step
        steps, is_later = np.round(exact), np.diff(self.series, prepend=-1) == 0
        with self.checked(self.time) as problems:
            problems.flag(
                ~(abs(exact - steps) <= 2 * LEEWAY),
                lambda _: f"expected a time that fits {clock}, as the others do.",
            )
            remedy = (
                "Add up the rows of a step, or name in series every field that tells them apart"
            )
            problems.flag(
                is_later & (np.diff(steps, prepend=0) == 0),
                lambda _: (
                    f"expected one row for each time, in {clock}, received several. {remedy}."
                ),
            )
            most = _MOST_STEPS_A_ROW * np.bincount(self.series) + _STEPS_TO_SPARE
            problems.flag(
                steps > most[self.series],
                lambda row: (
                    f"expected at most {most[self.series[row]]:,} {clock} for so few rows, but it "
                    f"starts at {self._when(self.starts[self.series[row]])}. Is a time mistyped?"
                ),
            )
        return steps.astype(np.int64)

    def values(self, target: TargetField) -> Array:
        """With NaN where one is missing."""
        with self.checked(target.name) as problems:
            column = as_kind(
                "number", blank_out(self.rows.column(target.name), target.unknown), problems
            )
            values = as_floats(blank_out(column, target.unknown))
            problems.flag(
                abs(values) > _LARGEST,
                lambda row: f"expected a number below {_LARGEST:g}, received {values[row]:g}.",
            )
        return values

    def encoded(self, features: Sequence[Feature]) -> Array:
        """The fields side by side, with a flag for each value of a category."""
        parts = [np.zeros((len(self.rows), 0), np.float32)]
        for feature in features:
            column, feed = self.rows.column(feature.name), feature.encoder.feed
            with self.checked() as problems:
                part = feature.encode(column, problems)
            if feed.kind == "flags":
                part = part == np.arange(1, feed.codes)
            else:
                is_missing = np.asarray(
                    blank_out(column, feature.unknown).is_null(nan_is_null=True)
                )
                part = np.where(is_missing[:, None], np.nan, part[:, :1])
            parts.append(part.astype(np.float32))
        return np.hstack(parts)

    def fixed(self, features: Sequence[Feature], has_value: Array) -> Array:
        """A row for each series, whose fields must not change."""
        parts = [np.zeros((len(self.starts), 0), np.float32)]
        firsts = np.lexsort([~has_value, self.series])[self.starts]  # a gap's row may be all blank
        for feature in features:
            every = np.nan_to_num(self.encoded([feature]))
            parts.append(every[firsts])
            with self.checked(feature.name) as problems:
                problems.flag(
                    has_value & (every != parts[-1][self.series]).any(1),
                    lambda _: "expected a fixed field to stay as it was. Name it in known or past.",
                )
        return np.hstack(parts)

    def _when(self, row: int) -> str:
        return str(as_labels(self.rows.column(self.time)[row : row + 1])[0])


def width_of(features: Sequence[Feature]) -> int:
    """That of `SeriesRows.encoded`."""
    feeds = (feature.encoder.feed for feature in features)
    return sum(feed.codes - 1 if feed.kind == "flags" else 1 for feed in feeds)
