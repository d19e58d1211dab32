"""The second pass over a text file, which converts its cells to their columns' types."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from hpcc_dl.records.files.limits import check_names
from hpcc_dl.records.files.text.cells import Cells
from hpcc_dl.records.files.text.column import Column


def converted(cells: Cells, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    check_names(column.name for column in columns)
    # A file that is going to be refused is refused before any of it is used.
    if suspect := [column for column in columns if column.has_invalid_cells or column.alternative]:
        for _ in _batches(cells, suspect):
            pass
    return _batches(cells, columns)


def _batches(cells: Cells, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    def batch(block: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        given = dict(zip(block.schema.names, block.columns, strict=True))
        absent = pa.nulls(block.num_rows, pa.string())
        return pa.record_batch(
            {
                column.name: column.read(given.get(column.name, absent), first_row, cells.place)
                for column in columns
            }
        )

    rows = 0
    for block in cells.blocks():
        if block.num_rows:
            yield batch(block, rows)
        rows += block.num_rows
    if not rows:
        yield batch(pa.record_batch({}), 0)
