"""Tidies the batches of formats that carry their own types."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import check_names
from hpcc_dl.records.files.simple_types import are_whole_days, simplified
from hpcc_dl.records.files.text.column import Column
from hpcc_dl.records.files.text.numbers import Numbers


def tidied(
    batches: Callable[[], Iterable[pa.RecordBatch]], hints: Hints
) -> Iterator[pa.RecordBatch]:
    """Flattens structs, simplifies types and applies the hints."""
    days = _columns_of_days(batches())
    first_row = 0
    for batch in batches():
        fields, columns = [], []
        for field, values in _flattened(batch.schema, batch.columns):
            name = field.name
            if hints.is_number(name) and types.is_date(values.type):
                values = values.cast(pa.timestamp("s"))
            elif name in days and not hints.is_number(name):
                values = values.cast(pa.timestamp(values.type.unit)).cast(pa.date32())
            if b"shape" not in (field.metadata or {}):
                values = _hinted(name, simplified(values), first_row, hints)
            fields.append(field.with_type(values.type).with_nullable(True))
            columns.append(values)
        check_names(field.name for field in fields)
        yield pa.record_batch(columns, schema=pa.schema(fields))
        first_row += batch.num_rows


def _flattened(
    fields: Iterable[pa.Field], columns: Iterable[pa.Array]
) -> Iterator[tuple[pa.Field, pa.Array]]:
    for field, values in zip(fields, columns, strict=True):
        if types.is_struct(field.type):
            yield from _flattened(field.flatten(), values.flatten())
        else:
            yield field, values


def _columns_of_days(batches: Iterable[pa.RecordBatch]) -> set[str]:
    """The timestamp columns that are at midnight throughout, which is how pandas stores dates."""
    days: dict[str, bool] = {}
    for batch in batches:
        for field, values in _flattened(batch.schema, batch.columns):
            if types.is_timestamp(field.type):
                days[field.name] = days.get(field.name, True) and are_whole_days(values)
        if not any(days.values()):
            break
    return {name for name, whole in days.items() if whole}


def _hinted(name: str, values: pa.Array, first_row: int, hints: Hints) -> pa.Array:
    if types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    if hints.is_text(name) and types.is_primitive(values.type):
        return values.cast(pa.string())
    if hints.is_number(name) and types.is_string(values.type):
        column = Column(name, pa.float64(), hints.missing, Numbers(hints.decimal or "."))
        return column.read(values, first_row, lambda row: f"row {row + 1:,}")
    return values
