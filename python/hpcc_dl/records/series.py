"""The rows of series. A prepared row is a whole series, whose own rows are a child dataset."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array, elements, kind_of, owners
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.selection import resolve
from hpcc_dl.records.source import Chunk, Records

STEPS = "steps"  # as in ECL/Internal/bySeries.ecl
_ROWS_A_CHUNK = 2**18


def of_flat(data: Records, keys: Sequence[str]) -> Records:
    return Records(data.selection, grouped(data.chunks, keys), data.layout)


def grouped(chunks: Iterable[Chunk], keys: Sequence[str]) -> Iterator[Chunk]:
    """Does in memory what Thor does for `Datasets.series`. `keys` tell the series apart."""
    if not (batches := [chunk.columns for chunk in chunks if len(chunk)]):
        return
    rows = Chunk.at(1, pa.concat_batches(batches))
    columns = [rows.column(name) for name in resolve("series", keys, rows.columns.schema.names)]
    numbers = np.zeros(len(rows), np.int64)
    for column in columns:
        ranks = pc.rank(as_labels(column), tiebreaker="dense").to_numpy().astype(np.int64)
        numbers = np.unique(numbers * (len(rows) + 1) + ranks, return_inverse=True)[1]
    bounds = np.append(0, np.bincount(numbers).cumsum()).astype(np.int32)
    steps = rows.columns.take(np.argsort(numbers, kind="stable")).to_struct_array()
    whole = Chunk.at(1, pa.record_batch({STEPS: pa.ListArray.from_arrays(bounds, steps)}))
    size = max(1, _ROWS_A_CHUNK * len(whole) // len(rows))
    yield from (
        whole.take(part) for part in np.array_split(whole.ordinals - 1, -(-len(whole) // size))
    )


def ungrouped(chunk: Chunk) -> tuple[Chunk, Array]:
    """The series' own rows, and for each the position of its series in the chunk."""
    schema = chunk.columns.schema
    if schema.names != [STEPS] or kind_of(schema.types[0]) != "child dataset":
        raise DataError("A model that forecasts needs rows from Datasets.series.")
    steps, lengths = elements(chunk.column(STEPS))
    return Chunk.at(1, pa.RecordBatch.from_struct_array(steps)), owners(lengths)


def names_of(keys: Sequence[pa.Array], count: int) -> list[str]:
    """Of so many series, from their keys. One that needs no key has no name."""
    labels = [as_labels(column).to_pylist() for column in keys]
    return list(map(", ".join, zip(*labels, strict=True))) if labels else [""] * count
