"""Permutation importance: how far the loss rises when a field is shuffled among the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records

# Each pass encodes every field, so the cost grows as the square of their number.
_PASSES = 150
_MOST_REPEATS = 5


@dataclass(frozen=True)
class Importance:
    fields: list[str]  # one, unless there are so many that neighbours are shuffled together
    rise: float


def measure(
    scorer: Scorer, fields: Mapping[str, list[str]], rows: Chunk, selection: Selection
) -> list[Importance]:
    """`fields` has the columns of each. The most important come first."""
    groups = [group.tolist() for group in np.array_split([*fields], min(len(fields), _PASSES))]
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(rows)) for _ in range(min(_MOST_REPEATS, _PASSES // len(groups)))]

    def loss(chunks: list[Chunk]) -> float:
        return scorer.measure(Records(selection, chunks), ["loss"]).result()["loss"]

    usual, found = loss([rows]), []
    for group in groups:
        columns = [column for field in group for column in fields[field]]
        found.append(Importance(group, loss([_shuffled(rows, columns, o) for o in orders]) - usual))
    return sorted(found, key=lambda importance: -importance.rise)


def _shuffled(rows: Chunk, fields: list[str], order: np.ndarray) -> Chunk:
    return with_values(rows, {field: rows.column(field).take(order) for field in fields})


def with_values(rows: Chunk, values: Mapping[str, pa.Array]) -> Chunk:
    """The rows with other columns for some fields."""
    given, names = {name.lower(): new for name, new in values.items()}, rows.columns.schema.names
    pairs = zip(names, rows.columns.columns, strict=True)
    columns = [given.get(name.lower(), column) for name, column in pairs]
    return Chunk(rows.ordinals, pa.RecordBatch.from_arrays(columns, schema=rows.columns.schema))
