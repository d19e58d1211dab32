"""Looks at an Arrow column as numbers or as lists."""

import json
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

NUMERIC = ("number", "boolean")
SCALARS = (*NUMERIC, "string", "date")
FLOAT_DIGITS = 15  # the most that a float64 always keeps
NOTATION = b"notation"  # a key of a field's metadata


@cache
def kind_of(column_type: pa.DataType) -> str:
    """Names a type as broadly as a model cares: widening an integer is no change of kind."""
    if pa.types.is_boolean(column_type):
        return "boolean"
    if pa.types.is_integer(column_type) or pa.types.is_floating(column_type):
        return "number"
    if pa.types.is_decimal(column_type):
        return "number"
    if pa.types.is_string(column_type):
        return "string"
    if pa.types.is_date(column_type) or pa.types.is_timestamp(column_type):
        return "date"
    if pa.types.is_binary(column_type) or pa.types.is_fixed_size_binary(column_type):
        return "data"
    if pa.types.is_list(column_type) or pa.types.is_fixed_size_list(column_type):
        element = column_type.value_type
        return "child dataset" if pa.types.is_struct(element) else f"set of {kind_of(element)}"
    return str(column_type)


def notation_of(field: pa.Field) -> dict[str, Any]:
    """How a text file wrote the column, such as its decimal mark and its unit."""
    return dict(json.loads((field.metadata or {}).get(NOTATION, "{}")))


def as_floats(column: pa.Array) -> Array:
    """The values as float64, with NaN where one is missing."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # the direct cast does not always give the nearest float
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def as_seconds(column: pa.Array) -> Array:
    """Dates or timestamps as seconds since 1970, with NaN where one is missing."""
    if pa.types.is_date(column.type):
        return as_floats(column.cast(pa.date32()).cast(pa.int32())) * 86_400
    return as_floats(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6


def holds_integers(column: pa.Array) -> bool:
    """Goes by the values, as one file may store as floats what another stores as integers."""
    if pa.types.is_decimal(column.type):  # which may have any number of digits
        return not (as_floats(column) % 1 > 0).any()
    if not pa.types.is_floating(column.type):
        return pa.types.is_integer(column.type)
    values = as_floats(column)
    return bool((is_whole(values) | np.isnan(values)).all())


def elements(column: pa.Array) -> tuple[pa.Array, Array]:
    """All the elements of a column of lists, or bytes of a DATA column, and each row's count."""
    if kind_of(column.type) != "data":
        return column.flatten(), column.value_lengths().fill_null(0).to_numpy().astype(np.int64)
    filled = column.cast(pa.binary()).fill_null(b"")
    _, bounds, content = filled.buffers()
    offsets = np.frombuffer(bounds, np.int32, len(filled) + 1, 4 * filled.offset)
    flat = np.frombuffer(content, np.uint8)[offsets[0] : offsets[-1]]
    return pa.array(flat), np.diff(offsets).astype(np.int64)


def owners(lengths: Array) -> Array:
    """For each element of a column of lists, the row that holds it."""
    return np.repeat(np.arange(len(lengths)), lengths)


def places(lengths: Array) -> Array:
    """For each element of a column of lists, its position in its own list."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def is_whole(values: Array) -> Array:
    return (values == np.trunc(values)) & (np.abs(values) < 2**63)
