"""A text file as cells that have no types yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from hpcc_dl.errors import DataError

BLOCK_BYTES = 4 << 20
# Counting each cell as larger than its text bounds the number of Python objects too.
_CELL_BYTES = 16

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
            yield _block(block)
            block, size = [], 0
        block.append(cells)
        size += sum(map(len, cells.values())) + _CELL_BYTES * (1 + len(cells))
    if block:
        yield _block(block)


def _block(rows: list[dict[str, str]]) -> pa.RecordBatch:
    names = dict.fromkeys(chain.from_iterable(rows))
    try:
        kind = pa.struct([(name, pa.string()) for name in names])
        return pa.RecordBatch.from_struct_array(pa.array(rows, kind))
    except UnicodeError as error:
        raise DataError(f"A value holds half of a Unicode character. ({error})") from error
