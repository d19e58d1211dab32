"""Cuts a field into segments: its values, bands of a number, or periods of a date."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from hpcc_dl.review.cells import Labels, Ranges, totals
from hpcc_dl.review.fields import Field
from hpcc_dl.review.settings import MOST_SEGMENTS

_USUAL = {"category": 50, "number": 10, "date": 24}  # the most segments, by role
_CELLS = 2_048
_PLAUSIBLE_DATES = (1800_00_00, 2201_00_00)


class Segment(NamedTuple):
    segment: str
    kind: str  # value, band, period, other or missing
    minimum: float | None = None  # of a number, or of a date as 20240131
    maximum: float | None = None


OTHER, MISSING = Segment("(other)", "other"), Segment("(missing)", "missing")


@dataclass(frozen=True)
class Cut:
    """A field's segments. The last two are always those of other values and of missing ones."""

    role: str
    segments: list[Segment]
    is_partial: bool = False  # the values were too many to count, so only common ones are listed

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            stored["role"], [Segment(*own) for own in stored["segments"]], stored["is_partial"]
        )

    def worth_listing(self, rows: Array, most: int | None) -> list[int]:
        """The places of all but the last two. Given exact counts, a partial cut sheds the rare."""
        places = list(range(len(self.segments) - 2))
        if not self.is_partial:
            return places
        common = (place for place in places if rows[place] >= rows.sum() / MOST_SEGMENTS)
        ranked = sorted(common, key=lambda place: (-rows[place], self.segments[place].segment))
        return ranked[: most or _USUAL[self.role]]

    def places(self, field: Field, chunk: Chunk) -> Array:
        """Each row's segment."""
        listed, other = self.segments[:-2], len(self.segments) - 2
        if self.role == "category":
            labels, codes = field.labels(chunk)
            names = pa.array([own.segment for own in listed], pa.string())
            places = pc.index_in(labels, names).fill_null(other).to_numpy()
            return np.asarray(np.where(pc.equal(labels, ""), other + 1, places)[codes])
        values = field.numbers(chunk, self.role)
        places = np.array([own.minimum for own in listed[1:]], float).searchsorted(values, "right")
        return np.where(np.isnan(values), other + 1, places)


class Tally:
    """Sums by the values of a field, in each role that it may yet turn out to have."""

    def __init__(self, width: int, most_labels: int = _CELLS) -> None:
        self._missing = {role: np.zeros(width) for role in _USUAL}  # of the roles that still fit
        self._labels = Labels(most_labels, width)
        self._ranges = {"number": Ranges(_CELLS, width), "date": Ranges(_CELLS, width, _date_keys)}

    @property
    def is_partial(self) -> bool:
        return self._role == "category" and self._labels.shortfall > 0

    def enough_for(self, rows: int) -> int:
        """How many segments it takes to give every value with so many rows its own."""
        common = (self._labels.sums[:, 0] >= rows).sum() if self._role == "category" else 0
        return max(int(common), _USUAL[self._role])

    def add(self, field: Field, chunk: Chunk, sums: Array) -> None:
        """The first of each row's sums must be 1."""
        self._missing = {role: own for role, own in self._missing.items() if role in field.roles}
        for role in list(self._missing):
            try:
                self._missing[role] += self._added(role, field, chunk, sums)
            except DataError:
                if role == field.roles[-1]:
                    raise
                del self._missing[role]

    def to_arrays(self, name: str) -> dict[str, Array]:
        arrays = self._labels.to_arrays(f"{name} labels")
        for role, ranges in self._ranges.items():
            arrays |= ranges.to_arrays(f"{name} {role}")
        return arrays | {f"{name} missing {role}": sums for role, sums in self._missing.items()}

    def merge(self, arrays: Mapping[str, Array], name: str) -> None:
        self._labels.merge(arrays, f"{name} labels")
        for role, ranges in self._ranges.items():
            ranges.merge(arrays, f"{name} {role}")
        self._missing = {
            role: sums + arrays[key]
            for role, sums in self._missing.items()
            if (key := f"{name} missing {role}") in arrays
        }

    def cut(self, rows: int, most: int | None = None) -> tuple[Cut, Array]:
        """Also gives each segment's sums, which are of no use if the cut is partial."""
        role, most = self._role, most or _USUAL[self._role]
        if role == "category":
            order = self._labels.commonest_first()
            sums = self._labels.sums[order]
            if self.is_partial:  # all that might be common, as only an exact count can choose
                most = int((sums[:, 0] + self._labels.shortfall >= rows / MOST_SEGMENTS).sum())
            names = self._labels.labels.take(order[:most]).to_pylist()
            listed = [Segment(name, "value") for name in names]
            places = np.minimum(np.arange(len(sums)), len(listed))
        else:
            ranges = self._ranges[role]
            sums, (listed, places) = ranges.sums, (_bands, _periods)[role == "date"](ranges, most)
        found = np.vstack([totals(places, sums, len(listed) + 1), self._missing[role]])
        return Cut(role, [*listed, OTHER, MISSING], self.is_partial), found

    @property
    def _role(self) -> str:
        dates, (earliest, latest) = self._ranges["date"].lows, _PLAUSIBLE_DATES
        if "date" in self._missing and ((dates > earliest) & (dates < latest)).any():
            return "date"
        return next(role for role in ("number", "category", "date") if role in self._missing)

    def _added(self, role: str, field: Field, chunk: Chunk, sums: Array) -> Array:
        """Gives the sums of the missing values."""
        if role == "category":
            labels, codes = field.labels(chunk)
            sums, is_known = totals(codes, sums, len(labels)), np.asarray(pc.not_equal(labels, ""))
            self._labels.add(labels.filter(is_known), sums[is_known])
        else:
            is_known = ~np.isnan(values := field.numbers(chunk, role))
            self._ranges[role].add(values[is_known], sums[is_known])
        return np.asarray(sums[~is_known].sum(axis=0))


def _date_keys(dates: Array) -> Array:
    """Dropping their last bits joins the days of a month, and then the months of a year."""
    digits = dates.astype(np.int64)
    return digits // 10_000 << 9 | digits // 100 % 100 << 5 | digits % 100


def _bands(ranges: Ranges, most: int) -> tuple[list[Segment], Array]:
    """Also gives the place of each cell among them."""
    places, ends = _grouped(ranges, _even_shares(ranges.sums[:, 0], most))
    for digits in range(4, 18):
        names = [_band_name(low, high, digits) for low, high in ends]
        if all(a != b for a, b in pairwise(names)):
            break
    pairs = zip(names, ends, strict=True)
    return [Segment(name, "band" if a < b else "value", a, b) for name, (a, b) in pairs], places


def _periods(ranges: Ranges, most: int) -> tuple[list[Segment], Array]:
    """Days, months, quarters or years: the shortest that are few enough. Or else runs of years."""
    days = [(d // 10_000, d // 100 % 100, d % 100) for d in ranges.lows.astype(int).tolist()]
    for form in ("{0:04}-{1:02}-{2:02}", "{0:04}-{1:02}", "{0:04} Q{3}", "{0:04}"):
        periods = [form.format(year, month, day, (month + 2) // 3) for year, month, day in days]
        names, groups = np.unique(periods, return_inverse=True)
        if len(names) <= most:
            break
    runs = _even_shares(np.bincount(groups, ranges.sums[:, 0]), most)
    places, ends = _grouped(ranges, runs[groups])
    spans = (names[groups[places == place]].tolist() for place in range(len(ends)))
    pairs = zip(spans, ends, strict=True)
    return [Segment(_span(own[0], own[-1]), "period", *pair) for own, pair in pairs], places


def _even_shares(rows: Array, most: int) -> Array:
    """Puts neighbours into groups of about as many rows each, unless they are few already."""
    if len(rows) <= most:
        return np.arange(len(rows))
    return np.asarray((rows.cumsum() - rows / 2) * most // rows.sum())


def _grouped(ranges: Ranges, groups: Array) -> tuple[Array, list[tuple[float, float]]]:
    _, starts, places, sizes = np.unique(groups, True, True, True)
    lows, highs = ranges.lows[starts].tolist(), ranges.highs[starts + sizes - 1].tolist()
    return places, list(zip(lows, highs, strict=True))


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _band_name(low: float, high: float, digits: int) -> str:
    """A lone value is given in full, but for the stray digits that a REAL4 or a sum may have."""
    if low == high:
        is_real4 = abs(low) < 1e38 and float(np.float32(low)) == low != float(f"{low:.12g}")
        digits = max(digits, 7 if is_real4 else 12)
    return _span(_worded(low, digits), _worded(high, digits))


def _worded(value: float, digits: int) -> str:
    if abs(value) < 1e17:  # every digit before the point stays
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:.{digits}g}"
