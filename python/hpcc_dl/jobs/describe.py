"""Says how each field would be read, before any training."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing import keys
from hpcc_dl.preprocessing.encoders.dates import as_days, likeliest_orders
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.preprocessing.features import Sequence, members_of
from hpcc_dl.preprocessing.pipeline import fit_features, target_fields, unknown_values
from hpcc_dl.records.columns import NUMERIC, SCALARS, as_floats, elements, kind_of
from hpcc_dl.records.labels import blank_out, distinct_labels
from hpcc_dl.records.retyping import numbers_in
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry

_DATE_DIGITS = ((pc.year, 10_000), (pc.month, 100), (pc.day, 1))


@dataclass(frozen=True)
class FieldSummary:
    field: str
    role: str
    missing_share: float
    minimum: float  # of a number's or a date's values, and of anything else's lengths
    maximum: float
    distinct: int  # of the values, or of a set's elements; 0 for DATA and child datasets


def describe(records: Records) -> list[FieldSummary]:
    """A summary of each field. Those of a child dataset follow it, and count its rows."""
    chunks, selection = records.gather("describe"), records.selection
    table = pa.Table.from_batches([chunk.columns for chunk in chunks])
    roles, unknown = _roles(chunks, selection), unknown_values(table.schema, selection)
    return [
        _summarise(name, roles.get(name, "excluded"), blank_out(column, unknown.get(name, [])))
        for name, column in _columns(table)
    ]


def _roles(chunks: list[Chunk], selection: Selection) -> dict[str, str]:
    schema, roles = chunks[0].columns.schema, {}
    if weight := selection.weight_field(schema.names):
        roles[weight] = "weight"
    for feature, seen in fit_features(chunks, selection, Subset.whole(sum(map(len, chunks)))):
        is_key = feature.role == "number" and feature.is_constant and keys.is_key(seen)
        roles[feature.name] = "key" if is_key else feature.role
        if isinstance(feature.encoder, Picture):
            roles[feature.name] += str(feature.encoder.shape)
        if isinstance(feature.encoder, Sequence):
            roles |= {f"{feature.name}.{m.name}": m.role for m in feature.encoder.members}
    if targets := target_fields(schema, selection):
        task = registry.infer(targets, chunks, selection, units=None)
        roles |= {field.name: f"{task.name} target" for field in targets}
    return roles


def _columns(table: pa.Table) -> Iterator[tuple[str, pa.Array]]:
    for name in table.column_names:
        if kind_of(table[name].type) == "data":  # files may be too large for one array
            yield name, table[name]
            continue
        column = table[name].combine_chunks()
        yield name, column
        if kind_of(column.type) == "child dataset":
            for member, values in members_of(column.flatten()).items():
                yield f"{name}.{member}", values


def _summarise(name: str, role: str, column: pa.Array) -> FieldSummary:
    if role == "number" and kind_of(column.type) == "string":
        column, _ = numbers_in(column)
    kind, exact = kind_of(column.type), column
    if kind == "date" or role == "date":
        moments, _ = as_days(column, likeliest_orders(column[:1_000])[0])
        days = pa.array(np.floor(moments), from_pandas=True).cast("int32").cast("date32")
        column = pa.array(sum(as_floats(part(days)) * unit for part, unit in _DATE_DIGITS))
        kind, exact = "number", pa.array(moments)
    if kind in NUMERIC:
        sizes = as_floats(column)
        missing = np.isnan(sizes)
        distinct = len(exact.filter(~missing).unique())
    elif kind == "string":
        labels, codes = distinct_labels(column)
        lengths = pc.utf8_length(labels).to_numpy()
        sizes, distinct = lengths[codes], int(np.count_nonzero(lengths))
        missing = sizes == 0
    elif kind == "data":
        sizes, distinct = pc.binary_length(column).fill_null(0).to_numpy(), 0
        missing = sizes == 0
    else:
        content, sizes = elements(column)
        missing = sizes == 0
        distinct = (
            len(content.drop_null().unique()) if kind.removeprefix("set of ") in SCALARS else 0
        )
    known = sizes[~missing & np.isfinite(sizes)]
    low, high = (known.min(), known.max()) if len(known) else (0, 0)
    share = float(missing.mean()) if len(missing) else 0.0
    return FieldSummary(name, role, share, float(low), float(high), distinct)
