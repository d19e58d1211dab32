"""Reads a column as the kind that it had in training, or refuses it."""

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array, as_floats, kind_of
from hpcc_dl.records.problems import Problems

_TYPES = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "date": pa.date32(),
    "data": pa.binary(),
}


def as_kind(expected: str, column: pa.Array, problems: Problems) -> pa.Array:
    received = kind_of(column.type)
    if received == expected:
        return column
    # A file that holds no values in a column, or only empty lists, cannot say what its type is.
    is_blank = column.null_count == len(column)
    if expected in _TYPES and is_blank:
        return pa.nulls(len(column), _TYPES[expected])
    is_empty = is_blank or (received.startswith("set") and not len(column.flatten()))
    if expected not in _TYPES and is_empty:
        offsets, nothing = np.zeros(len(column) + 1, np.int32), pa.array([], pa.float64())
        return pa.ListArray.from_arrays(offsets, nothing, mask=column.is_null())
    if (expected, received) == ("number", "boolean"):
        return column.cast(pa.int8())
    if (expected, received) == ("boolean", "number"):
        values = as_floats(column)
        return pa.array(as_flags(values, problems), mask=np.isnan(values))
    raise DataError(
        f'Field "{problems.name}": the model was trained on a {expected}, '
        f"and received a {received}."
    )


def as_flags(values: Array, problems: Problems) -> Array:
    """True for 1, and false for 0 or a missing value. Any other is a problem."""
    problems.flag(
        (values != 0) & (values != 1) & ~np.isnan(values),
        lambda i: f"expected 0 or 1, received {values[i]:g}.",
    )
    return values == 1


def as_matrix(
    content: Array, lengths: Array, width: int, blank: float, expected: str, problems: Problems
) -> Array:
    """Lays lists out as rows. An empty list is all `blank`, and any other misfit is a problem."""
    fits = lengths == width
    if fits.all():
        return content.reshape(-1, width)
    problems.flag(~fits & (lengths > 0), lambda i: f"expected {expected}, received {lengths[i]:,}.")
    rows = np.full((len(lengths), width), blank, content.dtype)
    rows[fits] = content[np.repeat(fits, lengths)].reshape(-1, width)
    return rows
