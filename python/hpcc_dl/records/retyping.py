"""Reads a column as the kind that it had in training, or refuses it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import NUMERIC, SCALARS, Array, as_floats, as_seconds, kind_of
from hpcc_dl.records.labels import as_labels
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
    if (expected, received) == ("number", "date"):
        return pa.array(as_seconds(column), from_pandas=True)
    if expected in NUMERIC and received == "string":
        values, invalid = numbers_in(column)
        problems.flag(
            invalid,
            lambda i: (
                f'expected a number, received "{str(column[i])[:80]}". If that means no value, '
                "name it in unknown."
            ),
        )
        return as_kind(expected, values, problems)
    if expected == "string" and received in SCALARS:
        return as_labels(column)
    if (expected, received) == ("boolean", "number"):
        values = as_floats(column)
        return pa.array(as_flags(values, problems), mask=np.isnan(values))
    raise DataError(
        f'Field "{problems.name}": the model was trained on a {expected}, '
        f"and received a {received}."
    )


def numbers_in(strings: pa.Array) -> tuple[pa.Array, Array]:
    """The numbers that strings spell in the plain way, and which strings spell none."""
    labels = as_labels(strings)
    is_number = pc.match_substring_regex(labels, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    values = pc.if_else(is_number, pc.ascii_ltrim(labels, "+"), None).cast(pa.float64())
    return values, np.asarray(pc.and_not(pc.not_equal(labels, ""), is_number))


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
