"""Says how each field would be read, before any training."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.records import tasks
from hpcc_dl.records.columns import as_floats, blank_out, distinct_labels, elements, kind_of
from hpcc_dl.records.preprocessing import fit_features, target_fields
from hpcc_dl.records.source import Records


@dataclass(frozen=True)
class FieldSummary:
    field: str
    role: str
    missing_share: float
    minimum: float  # of a number's values, and of anything else's lengths
    maximum: float
    distinct: int  # of the values, or of a set's elements; 0 for DATA and child datasets


def describe(records: Records) -> list[FieldSummary]:
    chunks, selection = records.gather("describe"), records.selection
    table = pa.Table.from_batches([chunk.columns for chunk in chunks])
    roles, unknown = dict.fromkeys(table.column_names, "excluded"), {}
    for feature, _ in fit_features(chunks, selection, np.ones(len(table), bool)):
        roles[feature.name], unknown[feature.name] = feature.role, feature.unknown
    if weight := selection.weight_field(table.column_names):
        roles[weight] = "weight"
    targets = target_fields(table.schema, selection)
    if targets:
        task = tasks.infer_task(targets, chunks, selection, outputs=None)
        if task == "multiclass" and len(table[targets[0].name].unique().drop_null()) == 2:
            task = "binary"
        for field in targets:
            roles[field.name], unknown[field.name] = f"{task} target", field.unknown
    return [
        _summarise(name, role, blank_out(table[name].combine_chunks(), unknown.get(name, [])))
        for name, role in roles.items()
    ]


def _summarise(name: str, role: str, column: pa.Array) -> FieldSummary:
    kind = kind_of(column.type)
    if kind == "date":
        column, kind = pc.strftime(column, "%Y%m%d").cast(pa.int32()), "number"
    if kind in ("number", "boolean"):
        sizes = as_floats(column)
        missing = np.isnan(sizes) | ((sizes == 0) & (role == "date"))
        distinct = len(np.unique(sizes[~missing]))
    elif kind == "string":
        labels, codes = distinct_labels(column)
        lengths = pc.utf8_length(labels).to_numpy()
        sizes, distinct = lengths[codes], int(np.count_nonzero(lengths))
        missing = sizes == 0
    else:
        content, sizes = elements(column)
        missing = sizes == 0
        distinct = len(content.unique()) if kind.startswith("set") else 0
    known = sizes[~missing & np.isfinite(sizes)]
    low, high = (known.min(), known.max()) if len(known) else (0, 0)
    return FieldSummary(name, role, float(missing.mean()), float(low), float(high), distinct)
