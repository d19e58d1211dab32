"""Reads Parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hpcc_dl.bounded import NESTING
from hpcc_dl.errors import DataError
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import BATCH_BYTES, Batch, check_row, check_width, rows_per_batch
from hpcc_dl.records.files.simple_types import simplified
from hpcc_dl.records.files.typed import tidied
from hpcc_dl.records.limits import COLUMNS

_GLANCE = 8  # rows
_MOST_GROUPS = 100_000  # Arrow holds every list in the footer to this, that of the columns too
_TOO_DEEP = f"Expected columns nested at most {NESTING} deep, received deeper."


def read_parquet(path: Path, hints: Hints) -> Iterator[Batch]:
    return tidied(partial(_batches, path), hints)


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(
            path, buffer_size=1 << 16, pre_buffer=False, thrift_container_size_limit=_MOST_GROUPS
        ) as file:
            check_width(file.metadata.num_columns)
            _check_nesting(file.schema_arrow)
            if file.metadata.num_rows:
                yield from file.iter_batches(_step(file))
            else:
                yield pa.RecordBatch.from_pylist([], file.schema_arrow)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if "too deeply nested" in str(error):
            raise DataError(_TOO_DEEP) from error
        if "Exceeded size limit" in str(error):
            raise DataError(
                f"Expected at most {COLUMNS:,} columns and {_MOST_GROUPS:,} row groups, but the "
                "file states more."
            ) from error
        raise DataError(
            f"The file cannot be read as Parquet. Was it cut short or damaged? ({error})"
        ) from error


def _check_nesting(schema: pa.Schema) -> None:
    kinds = schema.types
    for _ in range(NESTING):
        kinds = [kind.field(n).type for kind in kinds for n in range(kind.num_fields)]
    if kinds:
        raise DataError(_TOO_DEEP)


def _step(file: pq.ParquetFile) -> int:
    """How many rows make a batch. A value that repeats is stored once, but is read for each row."""
    # The columns' own metadata says more, but Arrow aborts the process if that is damaged.
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    sizes = [(group.num_rows, group.total_byte_size) for group in groups]
    whole = file.metadata.num_rows, sum(size for _, size in sizes)
    # The size of a small group is mostly that of its headers.
    step = min(_fitting(*one) for one in [whole, *(one for one in sizes if one[1] > BATCH_BYTES)])
    for first in file.iter_batches(min(step, _GLANCE)):
        # A column of categories holds all of them, however few its rows.
        size = sum(simplified(column, lambda same: same).nbytes for column in first.columns)
        return min(step, _fitting(first.num_rows, size))
    raise pa.ArrowInvalid("its rows are missing")


def _fitting(rows: int, size: int) -> int:
    check_row(size // max(1, rows))
    return rows_per_batch(rows, size)
