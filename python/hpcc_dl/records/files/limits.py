"""A batch of a file's rows: how large it may be, and what its columns may be called."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.limits import COLUMNS, NAME_LENGTH, ROW_BYTES

BATCH_ROWS = 65_536
BATCH_BYTES = 16 << 20


class Batch(NamedTuple):
    values: pa.RecordBatch
    """What the cells mean."""
    verbatim: pa.RecordBatch
    """The same rows as the file has them, with any columns that only number them."""


def rows_per_batch(rows: int, size: int) -> int:
    """How many rows make a batch, when `rows` of them take `size` bytes."""
    return max(1, min(BATCH_ROWS, rows * BATCH_BYTES // max(1, size)))


def within_limits(batch: Batch) -> Iterator[Batch]:
    values, verbatim = batch
    step = rows_per_batch(values.num_rows, values.nbytes)
    for start in range(0, max(1, values.num_rows), step):
        yield Batch(values.slice(start, step), verbatim.slice(start, step))


def check_width(columns: int) -> None:
    if columns > COLUMNS:
        raise DataError(f"Expected at most {COLUMNS:,} columns, received {columns:,} or more.")


def check_row(size: int) -> None:
    if size > ROW_BYTES:
        raise DataError(f"Expected rows of at most {ROW_BYTES >> 20} MiB, received {size:,} bytes.")


def check_name(name: str) -> None:
    if len(name) > NAME_LENGTH:
        raise DataError(
            f"Expected a column's name of at most {NAME_LENGTH:,} characters, received a longer "
            f"one that starts {name[:40]!r}."
        )


def check_names(names: Iterable[str]) -> None:
    """Refuses columns that cannot be told apart, since ECL ignores the case of names."""
    seen: dict[str, str] = {}
    for name in names:
        check_name(name)
        if name.casefold() in seen:
            raise DataError(
                f'Columns "{seen[name.casefold()]}" and "{name}" have the same name, '
                "as case does not count. Rename one of them."
            )
        seen[name.casefold()] = name
    if not seen:
        raise DataError("The file has no columns.")
