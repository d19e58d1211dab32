"""Turns rows in the platform's binary form into columns, a field of every row at a time."""

from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import FLOAT_DIGITS, Array
from hpcc_dl.records.ecl.layout import Field, Layout, fixed_size

DAMAGED = "The prepared rows do not fit their layout: the data is damaged. Prepare it again."
_DECIMAL128_DIGITS = 38
_MINUS = (0xB, 0xD)  # as the last half byte of a DECIMAL


def unpack(layout: Layout, packed: bytes, sizes: Array) -> pa.RecordBatch:
    """Decodes rows that lie end to end in `packed`, and whose byte counts are `sizes`."""
    buffer = np.frombuffer(packed, np.uint8)
    ends = np.cumsum(sizes, dtype=np.int64)
    if sizes.sum(dtype=np.int64) != len(buffer):
        raise DataError(DAMAGED)
    try:
        columns, reached = _read(layout, buffer, ends - sizes)
    except (IndexError, ValueError) as error:
        raise DataError(DAMAGED) from error
    if not np.array_equal(reached, ends):
        raise DataError(DAMAGED)
    return pa.RecordBatch.from_arrays(columns, [field.name for field in layout])


def _read(layout: Layout, buffer: Array, at: Array) -> tuple[list[pa.Array], Array]:
    """Reads the rows that start at `at`. Also returns where each ends."""
    columns = []
    for is_fixed, group in groupby(layout, lambda field: field.size is not None):
        fields = tuple(group)
        if is_fixed:
            width = fixed_size(fields) or 0
            columns += _fixed_columns(fields, _gather(buffer, at, width))
            at = at + width
            continue
        for field in fields:
            start, at = _extent(field, buffer, at)
            if field.members:
                columns.append(_lists(field, buffer, start, at))
            else:
                columns.append(_decode(field, *_slices(buffer, start, at)))
    return columns, at


def _gather(buffer: Array, at: Array, width: int) -> Array:
    if len(at) * width == len(buffer) or not len(at):
        return buffer[: len(at) * width].reshape(-1, width)
    rows: Array = sliding_window_view(buffer, width)[at]
    return rows


def _extent(field: Field, buffer: Array, at: Array) -> tuple[Array, Array]:
    """Where the values of a field that states its own length start and end."""
    if field.kind == "set":
        at = at + 1  # past the flag for ALL, which has no elements and so reads as empty
    lengths = _gather(buffer, at, 4).view("<u4")[:, 0].astype(np.int64)
    end = at + 4 + lengths * (2 if field.kind == "unicode" else 1)
    if end.max(initial=0) > len(buffer):
        raise DataError(DAMAGED)
    return at + 4, end


def _slices(buffer: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Copies the given stretches of the buffer end to end. Returns their offsets and bytes."""
    bounds = np.append(np.column_stack([start, end]), len(buffer))
    if (np.diff(bounds) < 0).any():
        raise DataError(DAMAGED)
    with_gaps = _from_offsets(pa.large_binary(), bounds, buffer)
    wanted = with_gaps.take(np.arange(0, len(with_gaps), 2))
    offsets = np.append(0, np.cumsum(end - start))
    return offsets, np.frombuffer(wanted.buffers()[2], np.uint8, offsets[-1])


def _lists(field: Field, buffer: Array, start: Array, end: Array) -> pa.Array:
    if width := fixed_size(field.members):
        offsets, content = _slices(buffer, start, end)
        offsets, left_over = np.divmod(offsets, width)
        if left_over.any():
            raise DataError(DAMAGED)
        columns = _fixed_columns(field.members, content.reshape(-1, width))
    else:
        starts = _member_starts(field.members, buffer, start, end)
        offsets = np.append(np.searchsorted(starts, start), len(starts))
        columns, _ = _read(field.members, buffer, starts)
    if field.kind == "dataset":
        columns = [pa.StructArray.from_arrays(columns, [member.name for member in field.members])]
    return pa.ListArray.from_arrays(offsets.astype(np.int32), columns[0])


def _member_starts(layout: Layout, buffer: Array, start: Array, end: Array) -> Array:
    """Finds every member of every list, by stepping through all the lists together."""
    found = [start[:0]]
    at, end = start[start < end], end[start < end]
    if len(at) and not layout:  # no step would ever be taken
        raise DataError(DAMAGED)
    while len(at):
        found.append(at)
        for field in layout:
            at = at + field.size if field.size else _extent(field, buffer, at)[1]
        at, end = at[at < end], end[at < end]
    return np.sort(np.concatenate(found))


def _fixed_columns(layout: Layout, rows: Array) -> list[pa.Array]:
    bounds = np.cumsum([field.size or 0 for field in layout])[:-1]
    return list(map(_fixed_column, layout, np.split(rows, bounds, axis=1)))


def _fixed_column(field: Field, cells: Array) -> pa.Array:
    count, size = cells.shape
    if field.kind == "boolean":
        return pa.array(cells[:, 0] != 0)
    if field.kind == "real":
        return pa.array(cells.view(f"<f{size}")[:, 0].copy())
    if field.kind in ("integer", "unsigned"):
        return pa.array(_integers(cells, field.kind[0]))
    if field.kind in ("decimal", "udecimal"):
        return _decimals(field, cells)
    content = cells.flatten()
    if field.kind == "data":
        return pa.Array.from_buffers(pa.binary(size), count, [None, pa.py_buffer(content)])
    return _decode(field, np.arange(count + 1) * size, content)


def _integers(cells: Array, sign: str) -> Array:
    count, size = cells.shape
    if size in (1, 2, 4, 8):
        return cells.view(f"<{sign}{size}")[:, 0].copy()
    # Laid in the high bytes and shifted down, an odd-sized integer keeps its sign.
    wide = np.zeros((count, 8), np.uint8)
    wide[:, 8 - size :] = cells
    return wide.view(f"<{sign}8")[:, 0] >> 8 * (8 - size)


def _decimals(field: Field, cells: Array) -> pa.Array:
    """Reads binary-coded decimals, as floats if no digit is lost. Invalid ones are missing."""
    digits = np.stack([cells >> 4, cells & 15], axis=2).reshape(len(cells), 2 * cells.shape[1])
    is_negative = np.zeros(len(cells), bool)
    if field.kind == "decimal":
        digits, is_negative = digits[:, :-1], np.isin(digits[:, -1], _MINUS)
    count, is_invalid = digits.shape[1], (digits > 9).any(axis=1)
    if count <= FLOAT_DIGITS:
        whole = digits @ 10 ** np.arange(count)[::-1]
        return pa.array(np.where(is_negative, -whole, whole) / 10**field.scale, mask=is_invalid)
    signs = np.where(is_negative, ord("-"), ord("+")).astype(np.uint8)
    letters = np.column_stack([signs, digits + ord("0")])
    text = pa.array(letters.view(f"S{count + 1}")[:, 0], pa.string(), mask=is_invalid)
    exact = pa.decimal128 if count <= _DECIMAL128_DIGITS else pa.decimal256
    return text.cast(exact(count)).view(exact(count, field.scale))


def _decode(field: Field, offsets: Array, content: Array) -> pa.Array:
    if field.kind == "data":
        return _from_offsets(pa.binary(), offsets, content)
    units = content.view("<u2") if field.kind == "unicode" else content
    if units.max(initial=0) < 128:
        return _from_offsets(pa.string(), offsets // units.itemsize, units.astype(np.uint8))
    encoding = "utf-16-le" if field.kind == "unicode" else "latin-1"
    coded = _from_offsets(pa.binary(), offsets, content).dictionary_encode()
    texts = [value.decode(encoding, "replace") for value in coded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(coded.indices)


def _from_offsets(kind: pa.DataType, offsets: Array, content: Array) -> pa.Array:
    offsets = offsets.astype(np.int64 if kind == pa.large_binary() else np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)
