"""The two passes over a text file: one surveys its cells, and one converts them."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.dialect import Dialect
from hpcc_dl.records.files.limits import check_names
from hpcc_dl.records.files.text.cells import Cells
from hpcc_dl.records.files.text.column import Column
from hpcc_dl.records.files.text.statistics import Survey

_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)


def surveyed(cells: Cells, dialect: Dialect) -> dict[str, Survey]:
    surveys = {name: Survey(name, dialect.missing) for name in cells.names}
    rows, labels = 0, None
    for block in cells.blocks():
        for name, column in zip(block.schema.names, block.columns, strict=True):
            if name not in surveys:
                surveys[name] = Survey(name, dialect.missing)
            surveys[name].add(column)
        rows += block.num_rows
        labels = block[0] if block.num_rows and cells.names else labels
    if labels is not None and _ends_in_total(labels.to_pylist()):
        raise DataError(
            f"The last row, {cells.place(rows - 1)}, holds totals and is not a record. Delete it."
        )
    return surveys


def converted(cells: Cells, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    check_names(column.name for column in columns)
    # A file that is going to be refused is refused before any of it is used.
    if doubtful := [column for column in columns if column.has_strays or column.rival]:
        for _ in _batches(cells, doubtful):
            pass
    return _batches(cells, columns)


def _ends_in_total(labels: list[str]) -> bool:
    *others, last = labels
    return bool(others and _TOTAL.fullmatch(last) and last not in others)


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
