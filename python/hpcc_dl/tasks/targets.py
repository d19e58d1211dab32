"""Reads the fields that a model predicts."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from hpcc_dl.records.columns import Array, as_floats, elements, kind_of
from hpcc_dl.records.labels import blank_out
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind, as_matrix
from hpcc_dl.records.source import Chunk

MISSING = "expected a target, received a missing value."


@dataclass(frozen=True)
class TargetField:
    name: str
    kind: str
    unknown: list[str]
    notation: dict[str, str] = field(default_factory=dict)

    def read(self, chunk: Chunk) -> pa.Array:
        problems = Problems(chunk.ordinals, name=self.name)
        column = blank_out(as_kind(self.kind, chunk.column(self.name), problems), self.unknown)
        problems.flag_infinite(column)
        return column

    def read_all(self, chunks: list[Chunk]) -> pa.Array:
        return pa.concat_arrays([self.read(chunk) for chunk in chunks])

    def read_numbers(self, chunk: Chunk, problems: Problems, width: int) -> Array:
        """One column of float64, or `width` of them for a set. None is missing or infinite."""
        column, here = self.read(chunk), problems.of_field(self.name)
        if kind_of(column.type).startswith("set"):
            content, lengths = elements(column)
            values = as_matrix(as_floats(content), lengths, width, np.nan, f"{width} values", here)
        else:
            values = as_floats(column)[:, None]
        here.flag(np.isnan(here.finite(values).sum(axis=1)), lambda _: MISSING)
        return values


def is_flag(column: pa.Array) -> bool:
    values = as_floats(column)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
