"""Looks at an Arrow column as numbers, as labels or as lists."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]

NUMERIC = ("number", "boolean")
SCALARS = (*NUMERIC, "string", "date")


@cache
def kind_of(column_type: pa.DataType) -> str:
    """Names a type as broadly as a model cares: widening an integer is no change of kind."""
    if pa.types.is_boolean(column_type):
        return "boolean"
    if pa.types.is_integer(column_type) or pa.types.is_floating(column_type):
        return "number"
    if pa.types.is_string(column_type):
        return "string"
    if pa.types.is_date(column_type):
        return "date"
    if pa.types.is_binary(column_type) or pa.types.is_fixed_size_binary(column_type):
        return "data"
    if pa.types.is_list(column_type) or pa.types.is_fixed_size_list(column_type):
        element = column_type.value_type
        return "child dataset" if pa.types.is_struct(element) else f"set of {kind_of(element)}"
    return str(column_type)


def as_floats(column: pa.Array) -> Array:
    """The values as float64, with NaN where one is missing."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def holds_integers(column: pa.Array) -> bool:
    """Goes by the values, as one file may store as floats what another stores as integers."""
    if not pa.types.is_floating(column.type):
        return pa.types.is_integer(column.type)
    values = as_floats(column)
    return bool((_is_whole(values) | np.isnan(values)).all())


def as_labels(column: pa.Array) -> pa.Array:
    """The values as text, with '' where one is missing. As in ECL, trailing spaces do not count."""
    if pa.types.is_floating(column.type):
        # A whole number has one label, whether it came as an integer or as a float.
        values = as_floats(column)
        whole = _is_whole(values)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64), mask=np.isnan(values))
        column = pc.if_else(whole | np.isnan(values), digits.cast("string"), column.cast("string"))
    if kind_of(column.type) == "data":
        return pa.array([(value or b"").hex() for value in column.to_pylist()], pa.string())
    return pc.ascii_rtrim(column.cast(pa.string()), " ").fill_null("")


def distinct_labels(column: pa.Array) -> tuple[pa.Array, Array]:
    """The column's labels, each once, and for every row the position of its own."""
    coded = column.dictionary_encode(null_encoding="encode")
    # Values that differ can still share a label, as 'a' and 'a ' do.
    labels = as_labels(coded.dictionary).dictionary_encode()
    return labels.dictionary, labels.indices.to_numpy()[coded.indices.to_numpy()]


def commonest(column: pa.Array, most: int, least_count: int) -> list[str]:
    """Up to `most` labels, the commonest first, leaving out those seen too seldom."""
    labels, codes = distinct_labels(column)
    counts = pa.table({"label": labels, "count": np.bincount(codes, minlength=len(labels))})
    counts = counts.filter(pc.field("count") >= least_count)
    ranked = counts.sort_by([("count", "descending"), ("label", "ascending")])
    return list(ranked["label"][:most].to_pylist())


def positions(column: pa.Array, known: pa.Array) -> Array:
    """Each row's place among the `known` labels, or -1."""
    labels, codes = distinct_labels(column)
    return np.asarray(pc.index_in(labels, known).fill_null(-1).to_numpy()[codes])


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


def blank_out(column: pa.Array, unknown: Sequence[str]) -> pa.Array:
    """Makes missing those values that the user says mean "unknown"."""
    kind = kind_of(column.type)
    if not unknown or kind in ("child dataset", "data"):
        return column
    if kind.startswith("set"):
        flat, lengths = elements(column)
        offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, blank_out(flat, unknown), mask=column.is_null())
    if kind == "number":
        numbers = pa.array([number for word in unknown if (number := _number(word)) is not None])
        # A REAL4 holds only the nearest float32 to what the user wrote.
        exact = pa.float32() if column.type == pa.float32() else pa.float64()
        found = np.isin(as_floats(column), as_floats(numbers.cast(exact, safe=False)))
    else:
        if kind == "date":
            unknown = [re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", word) for word in unknown]
        found = positions(column, as_labels(pa.array(unknown))) >= 0
    return pc.if_else(found, pa.scalar(None, column.type), column)


def _is_whole(values: Array) -> Array:
    return (values == np.trunc(values)) & (np.abs(values) < 2**63)


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None
