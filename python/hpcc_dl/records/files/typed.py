"""Tidies the batches of formats that carry their own types."""

import re
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from hpcc_dl.records.columns import FLOAT_DIGITS, kind_of
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, check_names
from hpcc_dl.records.files.notation import Notation
from hpcc_dl.records.files.simple_types import are_whole_days, simplified
from hpcc_dl.records.files.text.column import Column
from hpcc_dl.records.files.text.conventions import TYPED
from hpcc_dl.records.files.text.dates import MOMENT, RECENT_YEARS, lenient_dates
from hpcc_dl.records.files.text.inference import infer
from hpcc_dl.records.files.text.missing import EVERY_WORD, blanked, missing_words
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.statistics import ColumnStatistics
from hpcc_dl.records.files.text.units import unit_of
from hpcc_dl.records.labels import as_labels, blank_out

_GLANCE, _LONGEST = 32, 40  # cells, and their characters
# Digits in groups with spaces between are left as they are too, since they are often codes.
_PLAIN = re.compile(r"[-+]?[\d ]*\.?\d*(e[-+]?\d+)?|\d{4}-[-\d]+", re.IGNORECASE)
_UTC = re.compile(r"(Etc/)?(UTC|GMT)|Z|[-+][0:]+", re.IGNORECASE)
_INDEX = "__index_level_"  # pandas saves its row numbers under such a name

Batches = Callable[[], Iterable[pa.RecordBatch]]


def tidied(batches: Batches, hints: Hints) -> Iterator[Batch]:
    """Flattens structs, simplifies types and applies the hints."""
    days, spelt = _columns_of_days(batches(), hints), _spelt_columns(batches(), hints)
    first_row = 0
    for batch in map(_flat, batches()):
        fields, columns = [], []
        for field, values in zip(batch.schema, batch.columns, strict=True):
            name = field.name
            if name.startswith(_INDEX):
                continue
            if name in spelt:
                cells = _simple(values).cast(pa.string())
                values = spelt[name].read(cells, first_row, lambda row: f"row {row + 1:,}")
                field = spelt[name].field
            elif b"shape" not in (field.metadata or {}):
                values = _simple(values)
                values = _hinted(name, values.cast(pa.date32()) if name in days else values, hints)
                field = Notation(
                    unit="" if kind_of(values.type) == "number" else None,
                    zone=_zone(field.type) if kind_of(values.type) == "date" else None,
                    values=EVERY_WORD if kind_of(values.type) == "string" else None,
                    missing=hints.missing_in(name) or None,
                ).marking(field)
            fields.append(field.with_type(values.type).with_nullable(True))
            columns.append(values)
        check_names(field.name for field in fields)
        yield Batch(pa.record_batch(columns, schema=pa.schema(fields)), batch)
        first_row += batch.num_rows


def _zone(kind: pa.DataType) -> str:
    zone = getattr(kind, "tz", None)
    return "none" if not zone else "utc" if _UTC.fullmatch(zone) else "offset"


def _flat(batch: pa.RecordBatch) -> pa.RecordBatch:
    found = list(_flattened(batch.schema, batch.columns))
    return pa.record_batch([values for _, values in found], pa.schema(field for field, _ in found))


def _flattened(
    fields: Iterable[pa.Field], columns: Iterable[pa.Array]
) -> Iterator[tuple[pa.Field, pa.Array]]:
    for field, values in zip(fields, columns, strict=True):
        if types.is_struct(field.type):
            yield from _flattened(field.flatten(), values.flatten())
        else:
            yield field, values


def _columns_of_days(batches: Iterable[pa.RecordBatch], hints: Hints) -> set[str]:
    """The timestamp columns that are at midnight throughout, which is how pandas stores dates."""
    days: dict[str, bool] = {}
    for batch in batches:
        for field, values in _flattened(batch.schema, batch.columns):
            if types.is_timestamp(field.type) and not hints.is_number(field.name):
                days[field.name] = days.get(field.name, True) and are_whole_days(values)
        if not any(days.values()):
            break
    return {name for name, whole in days.items() if whole}


def _spelt_columns(batches: Iterable[pa.RecordBatch], hints: Hints) -> dict[str, Column]:
    """Those that are read as a text file's would be."""
    statistics: dict[str, ColumnStatistics] = {}
    for position, batch in enumerate(batches):
        for field, values in _flattened(batch.schema, batch.columns):
            if position == 0 and _is_spelt(
                field.name, _simple(values.drop_null()[:_GLANCE]), hints
            ):
                statistics[field.name] = ColumnStatistics(field.name, hints)
            if field.name in statistics:
                statistics[field.name].add(_simple(values).cast(pa.string()))
        if not statistics:
            break
    return {column.name: column for column in infer(statistics.values(), hints, TYPED)}


def _is_spelt(name: str, first: pa.Array, hints: Hints) -> bool:
    """Whether these are strings for numbers or dates, or numbers that had a unit in training."""
    if kind_of(first.type) != "string":
        return kind_of(first.type) == "number" and bool(hints.notation(name).unit)
    if hints.is_number(name) or hints.is_date(name):
        return True
    # The encoders read plain numbers and ISO dates for themselves.
    cells = blanked(first, missing_words(hints.missing)).drop_null().to_pylist()
    fitting = [cell for cell in cells if len(cell) <= _LONGEST and _is_number_or_date(cell)]
    if not any("," in cell for cell in fitting):  # one 1,234 speaks for the plain ones round it
        fitting = [cell for cell in fitting if not _PLAIN.fullmatch(cell)]
    return not hints.is_text(name) and 2 * len(fitting) > len(cells)


def _is_number_or_date(cell: str) -> bool:
    unit = unit_of(cell)
    parsers = [Numbers(".", unit), Numbers(",", unit), *lenient_dates(RECENT_YEARS)]
    return any(parser.parse(cell) is not None for parser in parsers)


def _simple(values: pa.Array) -> pa.Array:
    kind = values.type
    if types.is_timestamp(kind):
        return values.cast(pa.timestamp(kind.unit)).cast(MOMENT, safe=False)
    if types.is_decimal(kind) and kind.precision > FLOAT_DIGITS:
        return values if kind.bit_width >= 128 else values.cast(pa.decimal128(38, kind.scale))
    values = simplified(values)
    return pc.if_else(pc.is_nan(values), None, values) if types.is_floating(values.type) else values


def _hinted(name: str, values: pa.Array, hints: Hints) -> pa.Array:
    kind, meant = kind_of(values.type), hints.notation(name).values
    if kind == "string" and meant is not None:
        return blanked(values, missing_words(hints.missing_in(name), meant))
    if kind in ("string", "number"):
        values = blank_out(values, hints.missing_in(name))
    if hints.is_text(name) and kind in ("number", "boolean", "date"):
        return pc.if_else(values.is_null(), None, as_labels(values))
    return values.cast(MOMENT) if kind == "date" and hints.is_number(name) else values
