"""Writes rows as CSV that is safe to open in a spreadsheet."""

import json
from collections.abc import Iterable
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow import types

# Text that already starts with apostrophes gains one too, so that unescaping is exact.
_FORMULA = r"(['\s]*[-=+@\t\r])"


def write_csv(batches: Iterable[pa.RecordBatch], out: TextIO) -> None:
    """Writes a header and then each batch as it arrives. Open `out` with `newline=""`."""
    for position, batch in enumerate(batches):
        names = _escaped(pa.array(batch.schema.names, pa.string())).to_pylist()
        cells = pa.record_batch([_cells(column) for column in batch.columns], names)
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(cells, sink, pyarrow.csv.WriteOptions(include_header=position == 0))
        out.write(sink.getvalue().to_pybytes().decode())


def _escaped(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before whatever starts like a formula."""
    return pc.replace_substring_regex(text, f"^{_FORMULA}", r"'\1")


def unescaped(text: pa.Array) -> pa.Array:
    """Takes that apostrophe away again, for when such a file is read."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'{_FORMULA}", r"\1")


def _cells(values: pa.Array) -> pa.Array:
    kind = values.type
    if types.is_primitive(kind):
        return values
    if types.is_nested(kind):
        # By way of text, a float32's 0.1 stays 0.1 and does not become 0.10000000149011612.
        rows = values.cast(_float32_as(pa.string(), kind)).cast(_float32_as(pa.float64(), kind))
        texts = [
            None if row is None else json.dumps(row, ensure_ascii=False, default=_spelled)
            for row in rows.to_pylist()
        ]
        return pa.array(texts, pa.string())
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return pa.array([None if v is None else v.hex() for v in values.to_pylist()], pa.string())
    return _escaped(values.cast(pa.string()))


def _float32_as(replacement: pa.DataType, kind: pa.DataType) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct([(field.name, _float32_as(replacement, field.type)) for field in kind])
    if types.is_nested(kind):
        return pa.list_(_float32_as(replacement, kind.value_type))
    return replacement if types.is_float32(kind) else kind


def _spelled(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)
