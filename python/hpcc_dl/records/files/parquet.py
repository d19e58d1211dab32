"""Reads Parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, rows_per_batch
from hpcc_dl.records.files.typed import tidied


def read_parquet(path: Path, hints: Hints) -> Iterator[Batch]:
    return tidied(partial(_batches, path), hints)


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            rows = file.metadata.num_rows
            step = rows_per_batch(rows, sum(group.total_byte_size for group in groups))
            empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
            yield from file.iter_batches(step) if rows else [empty]
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"The file cannot be read as Parquet. Was it cut short or damaged? ({error})"
        ) from error
