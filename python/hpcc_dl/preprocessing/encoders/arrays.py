"""Encodes fields that hold an array of one size in every row: pixels, raw values and vectors."""

import json
import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.encoders.base import Feed, Seen
from hpcc_dl.preprocessing.encoders.numbers import centre_and_spread, reach, scaled
from hpcc_dl.records.columns import Array, as_floats, elements, kind_of
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_matrix
from hpcc_dl.records.selection import Role

_SAMPLE_VALUES = 4_000_000


@dataclass(frozen=True)
class Raw:
    """Values that stay in the type they came in, until a batch needs them as floats."""

    shape: list[int]
    dtype: str
    scale: float
    shift: float
    bounds: list[float] = field(default_factory=list, compare=False)

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        if role.name == "pixels":
            return cls(_shape(seen, role, item_size=1), "uint8", 1 / 255, 0.0)
        item_size = np.dtype(role.name).itemsize
        shape = _shape(seen, role, item_size)
        width, (content, lengths) = math.prod(shape), elements(seen.sample)
        whole = content.to_numpy()[np.repeat(lengths == width * item_size, lengths)]
        rows = whole.view(role.name).reshape(-1, width)[: 1 + _SAMPLE_VALUES // width]
        rows = rows.astype(np.float64)
        # A wild value must not set the scale.
        tamed = scaled(rows, *centre_and_spread(rows))
        low, high = reach(tamed) or [0, 0]
        is_usual = np.isfinite(rows) & (tamed >= low) & (tamed <= high)
        values = rows[is_usual]
        mean, deviation = (values.mean(), values.std() or 1.0) if len(values) else (0.0, 1.0)
        bounds = reach(np.where(is_usual, (rows - mean) / deviation, 0))
        return cls(shape, role.name, 1 / deviation, -mean / deviation, bounds)

    @property
    def feed(self) -> Feed:
        # torch cannot index uint16, and trains on nothing wider than float32.
        held = {"uint16": "int32", "float64": "float32"}.get(self.dtype, self.dtype)
        return Feed("array", tuple(self.shape), held, scale=self.scale, shift=self.shift)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        width = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        content, lengths = elements(column)
        if content.type != pa.uint8() or content.null_count:
            values = np.nan_to_num(as_floats(content), posinf=np.inf, neginf=-np.inf)
            problems.of_elements(lengths).flag(
                values != values.clip(0, 255).round(),
                lambda i: f"expected pixels from 0 to 255, received {values[i]:g}.",
            )
            content = pa.array(values.clip(0, 255).astype(np.uint8))
        unit = "bytes" if kind_of(column.type) == "data" else "values"
        expected = f"{width:,} {unit} for shape {self.shape}"
        rows = as_matrix(content.to_numpy(), lengths, width, 0, expected, problems).view(self.dtype)
        mean = -self.shift / self.scale
        if not lengths.all():
            rows = np.where(lengths[:, None], rows, rows.dtype.type(mean))
        if rows.dtype.kind == "f":
            with np.errstate(over="ignore"):
                rows = problems.finite(rows.astype(self.feed.dtype))
            rows = np.nan_to_num(rows, nan=mean)
        if self.bounds:
            low, high = (np.array(self.bounds) - self.shift) / self.scale
            rows = rows.clip(low, high).astype(self.feed.dtype)
        return rows.reshape(-1, *self.shape)


@dataclass(frozen=True)
class Vector:
    """A set of numbers. A flat one scales each place alone; one with a shape, all together."""

    shape: list[int]
    centres: list[float]
    spreads: list[float]
    bounds: list[float] = field(default_factory=list, compare=False)

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        shape = _shape(seen, role, item_size=1)
        width = math.prod(shape)
        content, lengths = elements(seen.sample)
        rows = as_floats(content)[np.repeat(lengths == width, lengths)].reshape(-1, width)
        rows = rows[:: 1 + rows.size // _SAMPLE_VALUES]
        scales = [centre_and_spread(part) for part in (rows.T if len(shape) == 1 else [rows])]
        centres, spreads = np.array(scales).T
        return cls(shape, centres.tolist(), spreads.tolist(), reach(scaled(rows, centres, spreads)))

    @property
    def feed(self) -> Feed:
        return Feed("array", tuple(self.shape))

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        content, lengths = elements(column)
        width = math.prod(self.shape)
        expected = f"{width:,} values for shape {self.shape}"
        rows = problems.finite(
            as_matrix(as_floats(content), lengths, width, np.nan, expected, problems)
        )
        rows = scaled(rows, np.array(self.centres), np.array(self.spreads), self.bounds)
        return rows.reshape(-1, *self.shape)


def usual_length(seen: Seen) -> tuple[int, float]:
    """The commonest length of a field's values, empty ones aside, and the share that have it."""
    if pa.types.is_fixed_size_binary(seen.field.type):
        return seen.field.type.byte_width, 1.0
    if pa.types.is_fixed_size_list(seen.field.type):
        return seen.field.type.list_size, 1.0
    _, lengths = elements(seen.sample)
    sizes, counts = np.unique(lengths[lengths > 0], return_counts=True)
    return (int(sizes[counts.argmax()]), counts.max() / counts.sum()) if len(sizes) else (0, 0.0)


def _shape(seen: Seen, role: Role, item_size: int) -> list[int]:
    if role.shape:
        return list(role.shape)
    if stated := (seen.field.metadata or {}).get(b"shape"):
        return list(json.loads(stated))
    length, _ = usual_length(seen)
    if length % item_size or not length:
        raise DataError(
            f'Field "{seen.field.name}": expected one or more whole {role.name} values in each '
            f"row, received a length of {length:,}."
        )
    return [length // item_size]
