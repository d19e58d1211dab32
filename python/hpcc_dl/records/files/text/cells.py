"""A text file as cells that have no types yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.limits import check_width

BLOCK_BYTES = 4 << 20
# Counting each cell as larger than its text bounds the number of Python objects too.
_CELL_BYTES = 16
# Where rows have different keys, a block has a cell for each row and each key of any row.
BLOCK_CELLS = 4 << 20

Row = tuple[int, dict[str, str]]
"""The line on which a row starts, and its cells by column."""


@dataclass(frozen=True)
class Cells:
    names: Sequence[str]
    """The columns that are known before any row is read."""
    blocks: Callable[[], Iterable[pa.RecordBatch]]
    """Reads the file afresh. A block may lack the columns that it has no values for."""
    rows: Callable[[], Iterable[Row]]
    """Reads the same rows slowly, to find their lines."""
    meant: Callable[[pa.Array], pa.Array] = lambda cells: cells
    """Undoes the format's own escaping of a block's column."""

    def place(self, row: int) -> str:
        """Says where a row is, given how many come before it."""
        line, _ = next(islice(self.rows(), row, None))
        return f"row {row + 1:,} (line {line:,})"


def gathered(rows: Iterable[Row]) -> Iterator[pa.RecordBatch]:
    """Gathers rows into blocks of text columns."""
    block: list[dict[str, str]] = []
    size = 0
    for _, cells in rows:
        if block and size > BLOCK_BYTES:
            yield from _blocks(block)
            block, size = [], 0
        block.append(cells)
        size += sum(map(len, cells.values())) + _CELL_BYTES * (1 + len(cells))
    if block:
        yield from _blocks(block)


def _blocks(rows: list[dict[str, str]]) -> Iterator[pa.RecordBatch]:
    names = dict.fromkeys(chain.from_iterable(rows))
    check_width(len(names))
    step = BLOCK_CELLS // max(1, len(names))
    try:
        kind = pa.struct([(name, pa.string()) for name in names])
        for start in range(0, len(rows), step):
            yield pa.RecordBatch.from_struct_array(pa.array(rows[start : start + step], kind))
    except UnicodeError as error:
        raise DataError(f"A value holds half of a Unicode character. ({error})") from error
