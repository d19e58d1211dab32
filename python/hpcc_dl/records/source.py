"""Records as every job receives them, whether from ECL or from a file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, did_you_mean, listing
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import FILE_NAME, Selection


@dataclass(frozen=True)
class Chunk:
    """Some rows, and the place of each among all the records."""

    ordinals: Array  # counted from 1
    columns: pa.RecordBatch

    @classmethod
    def at(cls, first: int, columns: pa.RecordBatch) -> "Chunk":
        """Consecutive rows."""
        return cls(np.arange(first, first + columns.num_rows), columns)

    def filter(self, wanted: Array) -> "Chunk":
        return self if wanted.all() else Chunk(self.ordinals[wanted], self.columns.filter(wanted))

    def slice(self, start: int, end: int) -> "Chunk":
        if start == 0 and end >= len(self):
            return self
        return Chunk(self.ordinals[start:end], self.columns[start:end])

    def pieces(self, size: int) -> Iterator["Chunk"]:
        return (self.slice(start, start + size) for start in range(0, len(self), size))

    def take(self, rows: Array) -> "Chunk":
        return Chunk(self.ordinals[rows], self.columns.take(rows))

    def __len__(self) -> int:
        return int(self.columns.num_rows)

    def column(self, name: str) -> pa.Array:
        """The column that a model knows by `name`, in any letter case."""
        return self.columns.column(self.position(name))

    def position(self, name: str) -> int:
        if name.lower() not in self._positions:
            present = self.columns.schema.names
            hint = did_you_mean(name, present) or f"They have: {listing(present)}."
            raise DataError(f'The model needs the field "{name}", which the records lack. {hint}')
        return self._positions[name.lower()]

    @property
    def file_names(self) -> pa.Array | None:
        return self.column(FILE_NAME) if FILE_NAME in self._positions else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name.lower(): index for index, name in enumerate(self.columns.schema.names)}


@dataclass(frozen=True)
class Records:
    """Rows, which can be read once, and what the user says of their fields."""

    selection: Selection
    chunks: Iterable[Chunk]
    layout: str = ""  # in ECL, where the rows came packed

    def gather(self, purpose: str) -> list[Chunk]:
        """Reads all the rows into memory, in order."""
        chunks = sorted(filter(len, self.chunks), key=lambda chunk: chunk.ordinals[0])
        if not chunks:
            raise no_rows(purpose)
        return chunks


def no_rows(purpose: str) -> DataError:
    return DataError(f"There are no rows to {purpose}: expected at least one, received none.")


def numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    first = 1
    for batch in batches:
        yield Chunk.at(first, batch)
        first += batch.num_rows


def drained(chunks: list[Chunk]) -> Iterator[Chunk]:
    """Empties the list as it goes, so that each chunk can be freed once it has been used."""
    while chunks:
        yield chunks.pop(0)


def ordinals_of(chunks: list[Chunk]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *(chunk.ordinals for chunk in chunks)])
