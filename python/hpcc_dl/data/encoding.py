"""Encodes rows into arrays that may lie anywhere, without holding the rows twice."""

import ctypes
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.data.skipping import Skipped
from hpcc_dl.preprocessing.pipeline import Examples, Preprocessing, row_weights
from hpcc_dl.records.columns import Array
from hpcc_dl.records.parallel import in_order
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, drained

Arrays = dict[str, Array]  # each input by its name, and those below
TARGETS, WEIGHTS, IS_BAD = " targets", " weights", " is bad"
_PIECE_BYTES = 16 * 2**20
_ALIGNMENT = 64


@dataclass(frozen=True)
class Shapes:
    """What an encoded row consists of."""

    parts: Mapping[str, tuple[Sequence[int], str]]  # each array's shape a row, and its type

    @property
    def row_bytes(self) -> int:
        return sum(
            math.prod(shape) * np.dtype(kind).itemsize for shape, kind in self.parts.values()
        )

    def size(self, rows: int) -> int:
        """Bytes enough for `over`."""
        return rows * self.row_bytes + _ALIGNMENT * len(self.parts)

    def empty(self, rows: int) -> Arrays:
        return {name: np.empty((rows, *shape), kind) for name, (shape, kind) in self.parts.items()}

    def over(self, buffer: Any, rows: int) -> Arrays:
        arrays, start = {}, 0
        for name, (shape, kind) in self.parts.items():
            arrays[name] = np.ndarray((rows, *shape), kind, buffer, start)
            start += math.ceil(arrays[name].nbytes / _ALIGNMENT) * _ALIGNMENT
        return arrays


@dataclass(frozen=True)
class Encoding:
    preprocessing: Preprocessing
    selection: Selection
    mean_weight: float = 1.0
    skipped: Skipped | None = None  # with one, a bad row is all zeros, its weight too

    def shapes(self, chunk: Chunk) -> Shapes:
        """Goes by the chunk's first row, whose inputs it does not read."""
        feeds, row = self.preprocessing.feeds, chunk.slice(0, 1)
        parts = {name: (feed.shape, feed.dtype) for name, feed in feeds.items()}
        for name, values in self._beside_inputs(row, Problems(row.ordinals, keep=True)).items():
            parts[name] = values.shape[1:], values.dtype.name
        return Shapes(parts if self.skipped is None else {**parts, IS_BAD: ((), "bool")})

    def fill(self, arrays: Arrays, pieces: Iterable[tuple[Array | slice, Chunk]]) -> Iterator[None]:
        """Encodes each chunk into its places, on threads. Yields as each is done."""

        def work(piece: tuple[Array | slice, Chunk]) -> None:
            places, chunk = piece
            for name, values in self._encode(chunk).items():
                arrays[name][places] = values

        return in_order(work, pieces)

    def drain(self, arrays: Arrays, chunks: list[Chunk], places: Array | None = None) -> None:
        """Encodes all the chunks, and empties the list as it goes.

        `places` has each row's place in the arrays, or -1 for one to pass over.
        """
        row_bytes = sum(values[:1].nbytes for values in arrays.values())
        most = max(1, _PIECE_BYTES // max(1, row_bytes))  # a picture grows as it is decoded

        def pieces() -> Iterator[tuple[Array | slice, Chunk]]:
            end = 0
            for chunk in drained(chunks):
                for piece in chunk.pieces(most):
                    start, end = end, end + len(piece)
                    if places is None:
                        yield slice(start, end), piece
                    elif (wanted := places[start:end] >= 0).any():
                        yield places[start:end][wanted], piece.filter(wanted)

        for _ in self.fill(arrays, pieces()):
            release_freed_memory()

    def _encode(self, chunk: Chunk) -> Arrays:
        problems = Problems(chunk.ordinals, keep=self.skipped is not None)
        found = self.preprocessing.inputs(chunk, problems) | self._beside_inputs(chunk, problems)
        if self.skipped is None:
            return found
        is_bad = self.skipped.note(chunk, problems.found)
        for name in found if problems.found else []:
            found[name] = found[name].copy()  # it may be the chunk's own memory
            found[name][is_bad] = 0
        return {**found, IS_BAD: is_bad}

    def _beside_inputs(self, chunk: Chunk, problems: Problems) -> Arrays:
        found = {}
        if (targets := self.preprocessing.task.expected(chunk, problems)) is not None:
            found[TARGETS] = targets
        if name := self.selection.weight_field(chunk.columns.schema.names):
            found[WEIGHTS] = row_weights(name, chunk, problems) / self.mean_weight
        elif self.skipped is not None:
            found[WEIGHTS] = np.ones(len(chunk))
        return {
            name: values.astype(np.float32) if values.dtype == np.float64 else values
            for name, values in found.items()
        }


def as_examples(arrays: Arrays) -> Examples:
    inputs = {name: a for name, a in arrays.items() if name not in (TARGETS, WEIGHTS, IS_BAD)}
    return Examples(inputs, arrays.get(TARGETS), arrays.get(WEIGHTS))


def release_freed_memory() -> None:
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # a C library other than glibc
        ctypes.CDLL(None).malloc_trim(0)
