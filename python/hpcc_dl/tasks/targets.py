"""Reads the fields that a model predicts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import (
    SCALARS,
    Array,
    as_floats,
    as_seconds,
    elements,
    kind_of,
)
from hpcc_dl.records.labels import blank_out, is_among
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind, as_matrix
from hpcc_dl.records.source import Chunk

MISSING = "expected a target, received a missing value."
_NESTINGS = ("", "set of ")
_DAY = 86_400
_SPANS = {"days": _DAY, "hours": 3_600, "minutes": 60, "seconds": 1}


@dataclass(frozen=True)
class TargetField:
    name: str
    kind: str
    unknown: list[str]
    notation: dict[str, Any] = field(default_factory=dict, compare=False)

    def read(self, chunk: Chunk) -> pa.Array:
        """A class is the same whether or not it is written as text, so that is left as it came."""
        column = chunk.column(self.name)
        kinds = {self.kind, kind_of(column.type)}
        is_text = any(kinds == {f"{of}string", of + kind} for of in _NESTINGS for kind in SCALARS)
        return self._as(kind_of(column.type) if is_text else self.kind, chunk)

    def read_all(self, chunks: list[Chunk]) -> pa.Array:
        return pa.concat_arrays([self.read(chunk) for chunk in chunks])

    def lacks(self, chunk: Chunk) -> Array:
        """Which rows have no value."""
        column = blank_out(chunk.column(self.name), self.unknown)
        if kind_of(column.type) == "string":
            return is_among(column, [""])
        return np.asarray(column.is_null(nan_is_null=True))

    def read_numbers(self, chunk: Chunk, problems: Problems, width: int) -> Array:
        """One column of float64, or `width` of them for a set. None is missing or infinite."""
        column, here = self._as(self.kind, chunk), problems.of_field(self.name)
        if kind_of(column.type).startswith("set"):
            content, lengths = elements(column)
            values = as_matrix(as_floats(content), lengths, width, np.nan, f"{width} values", here)
        else:
            values = as_numbers(column)[:, None]
        here.flag(np.isnan(here.finite(values).sum(axis=1)), lambda _: MISSING)
        return values

    def read_exposures(self, chunk: Chunk, problems: Problems) -> Array:
        """NaN where one is bad."""
        try:
            column = chunk.column(self.name)
        except DataError as error:
            remedy = "It is the exposure: give it the value 1 to predict a rate."
            raise DataError(f"{error} {remedy}") from None
        if kind_of(column.type) == "date":
            raise DataError(f'Field "{self.name}": expected an exposure, received a date.')
        here = problems.of_field(self.name)
        values = here.finite(as_floats(as_kind("number", column, here)))

        def why(row: int) -> str:
            received = "a missing value" if np.isnan(values[row]) else f"{values[row]:.10g}"
            return f"expected an exposure above 0, received {received}."

        here.flag(~(values > 0), why)
        return np.where(values > 0, values, np.nan)

    def _as(self, kind: str, chunk: Chunk) -> pa.Array:
        problems = Problems(chunk.ordinals, name=self.name)
        column = blank_out(as_kind(kind, chunk.column(self.name), problems), self.unknown)
        problems.flag_infinite(column)
        return column


class Unit(NamedTuple):
    """Words the values of a numeric target, finely enough to show how they vary."""

    deviation: float
    is_date: bool  # in seconds since 1970

    def value(self, value: float) -> str:
        if not self.is_date:
            return _rounded(value, 3 + len(f"{abs(value) // self.deviation:.0f}"))
        unit, seconds = ("D", _DAY) if self.deviation > 30 * _DAY else ("s", 1)
        return str(np.array(round(value / seconds), f"M8[{unit}]")).replace("T", " ")

    def span(self, seconds: float) -> str:
        """Of the time between two dates."""
        name = next((name for name, each in _SPANS.items() if self.deviation > 3 * each), "seconds")
        return f"{_rounded(seconds / _SPANS[name], 3)} {name}"


def _rounded(value: float, digits: int) -> str:
    """Every digit before the point stays."""
    return f"{value + 0.0:,.{min(15, max(digits, len(f'{abs(value):.0f}')))}g}"


def flag_lacking_all(fields: list[TargetField], chunk: Chunk, problems: Problems) -> None:
    if fields:
        is_lacking = np.all([field.lacks(chunk) for field in fields], axis=0)
        problems.of_field(fields[0].name).flag(is_lacking, lambda _: MISSING)


class Truth(NamedTuple):
    """A window's targets, each [window, step]. Values are less its baseline, over its scale."""

    actual: Any
    is_seen: Any
    naive: Any  # the seasonal naive forecast
    floor: Any  # the least that a forecast may be
    scale: Any
    mase_unit: Any  # in the target's own units, or 0 where there is none
    was_seen: Any  # whether it starts within the times that the model was trained or validated on

    @classmethod
    def of(cls, targets: Any) -> "Truth":
        return cls(*(targets[:, place] for place in range(len(cls._fields))))


def as_numbers(column: pa.Array) -> Array:
    return as_seconds(column) if kind_of(column.type) == "date" else as_floats(column)


def is_flag(column: pa.Array) -> bool:
    values = as_floats(column)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
