"""Loaders whose rows are not at hand: a thread fetches some batches while others are used."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
import torch

from hpcc_dl.data import prefetch
from hpcc_dl.data.encoding import Arrays, Encoding, Shapes, as_examples
from hpcc_dl.data.loader import Pending, Pick, as_batch, deliver
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.records import columns, spool
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk

# A stream is read in blocks, in random order, and the rows of so many blocks are shuffled together.
_BLOCK_BYTES, _WINDOW_BLOCKS = 128 * 2**10, 512
_INDEX_BYTES = 48  # what choosing a row and fetching it take, beside the row itself
_ROWS_AT_ONCE = 2**18
_FETCH_BYTES, _PIECE_BYTES = 16 * 2**20, 4 * 2**20
_READS_A_FETCH = 32  # the system maps far more of a file than is read, until it is released
_FETCHES_TO_FILL_A_CACHE = 64  # each one visits every chunk, so they must be few


class Store(Protocol):
    @property
    def rows_a_fetch(self) -> int: ...

    def fetch(self, rows: Array) -> tuple[Arrays, Array]:
        """Arrays that hold these rows, and the place of each in them."""


@dataclass(frozen=True)
class Streamed:
    """Some of the rows of a store."""

    store: Store
    feeds: Mapping[str, Feed]
    device: torch.device
    rows: Array
    ordinals: Array
    stored_row_bytes: int | None = None  # where the store is a disk, which cannot afford any order

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, wanted: Array) -> "Streamed":
        def kept(values: Array) -> Array:
            if self.stored_row_bytes is None:
                return np.asarray(values[wanted])
            return spool.concatenate((values[s][wanted[s]] for s in slices(len(self))), np.int64)

        return replace(self, rows=kept(self.rows), ordinals=kept(self.ordinals))

    def own_order(self, seed: int, epoch: int) -> Array | None:
        if self.stored_row_bytes is None:
            return None
        block = max(1, _BLOCK_BYTES // max(self.stored_row_bytes, _INDEX_BYTES))
        random = generator(self.ordinals, seed, epoch)
        starts = random.permutation(np.arange(0, len(self), block))

        def shuffled(window: Array) -> Array:
            positions = (window[:, None] + np.arange(block)).ravel()
            return random.permutation(positions[positions < len(self)])

        # Windows of equal size: a small last one would be badly mixed.
        windows = np.array_split(starts, 1 + len(starts) // _WINDOW_BLOCKS)
        return spool.concatenate(map(shuffled, windows), np.int64)

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        def fetch(group: Sequence[Array]) -> list[Pick]:
            arrays, places = self.store.fetch(self.rows[np.concatenate(group)])
            held = as_batch(as_examples(arrays), torch.device("cpu"))
            return [(held, rows) for rows in torch.from_numpy(places).split(list(map(len, group)))]

        count = max(1, self.store.rows_a_fetch // max(map(len, plan), default=1))
        groups = (plan[start : start + count] for start in range(0, len(plan), count))
        picks = (pick for group in prefetch.ahead(map(fetch, groups), 1) for pick in group)
        return deliver(picks, self.feeds, self.device)


@dataclass(frozen=True)
class OnDisk:
    """Rows that were encoded once, into a spool."""

    arrays: Arrays
    shapes: Shapes

    @property
    def rows_a_fetch(self) -> int:
        return _FETCH_BYTES // (self.shapes.row_bytes + _INDEX_BYTES)

    def fetch(self, rows: Array) -> tuple[Arrays, Array]:
        ascending, places = np.unique(rows, return_inverse=True)
        arrays = self.shapes.empty(len(ascending))
        cuts = np.linspace(0, len(ascending), 1 + _READS_A_FETCH, dtype=int)
        for start, end in spool.skimmed(pairwise(cuts)):
            for name, values in self.arrays.items():  # "raise" would copy twice
                values.take(ascending[start:end], 0, arrays[name][start:end], "clip")
        return arrays, places


class Unencoded:
    """Rows as they came, which are encoded whenever they are fetched."""

    def __init__(self, chunks: list[Chunk], encoding: Encoding, shapes: Shapes) -> None:
        self._chunks, self._encoding, self._shapes = chunks, encoding, shapes
        self._starts = np.cumsum([0, *map(len, chunks)])
        self.row_bytes = max(1, size_of(chunks) // max(1, int(self._starts[-1])))
        self.rows_a_fetch = _FETCH_BYTES // shapes.row_bytes

    def fetch(self, rows: Array) -> tuple[Arrays, Array]:
        ascending, places = np.unique(rows, return_inverse=True)
        arrays = self._shapes.empty(len(ascending))
        self.encode(ascending, arrays, np.arange(len(ascending)))
        return arrays, places

    def encode(self, ascending: Array, arrays: Arrays, places: Array) -> None:
        most = max(1, _PIECE_BYTES // max(self.row_bytes, self._shapes.row_bytes))
        pieces = (
            (places[start : start + most], self._take(ascending[start : start + most]))
            for start in range(0, len(ascending), most)
        )
        list(self._encoding.fill(arrays, pieces))

    def _take(self, ascending: Array) -> Chunk:
        owners = np.searchsorted(self._starts, ascending, "right") - 1
        numbers, firsts = np.unique(owners, return_index=True)
        parts = [
            self._chunks[number].take(rows - self._starts[number])
            for number, rows in zip(numbers, np.split(ascending, firsts[1:]), strict=True)
        ]
        ordinals = np.concatenate([part.ordinals for part in parts])
        return Chunk(ordinals, pa.concat_batches([part.columns for part in parts]))


class Cache:
    """Encodes each row when it is first fetched, and keeps it."""

    def __init__(self, unencoded: Unencoded, shapes: Shapes, rows: int) -> None:
        self._unencoded: Unencoded | None = unencoded
        self._arrays, self._is_missing = shapes.empty(rows), np.ones(rows, bool)
        self._lock = threading.Lock()
        self.rows_a_fetch = max(unencoded.rows_a_fetch, rows // _FETCHES_TO_FILL_A_CACHE)

    def fetch(self, rows: Array) -> tuple[Arrays, Array]:
        with self._lock:
            if self._unencoded is not None:
                missing = np.unique(rows[self._is_missing[rows]])
                self._unencoded.encode(missing, self._arrays, missing)
                self._is_missing[missing] = False
                if not self._is_missing.any():
                    self._unencoded = None
        return self._arrays, rows


def by_ordinal(chunks: list[Chunk]) -> Iterator[Array]:
    """The rows' positions in their records' order, some at a time.

    Thor delivers runs of rows in another order each time. It is those that are sorted.
    """
    found, first = [np.zeros((2, 0), np.int64)], 0
    for chunk in chunks:
        starts = np.flatnonzero(np.append(True, np.diff(chunk.ordinals) != 1))
        found.append(np.stack([chunk.ordinals[starts], first + starts]))
        first += len(chunk)
    ordinals, starts = np.hstack(found)
    order = np.argsort(ordinals, kind="stable")
    runs = np.stack([starts, np.diff(starts, append=first)])[:, order]
    cuts = np.flatnonzero(np.diff(runs[1].cumsum() // _ROWS_AT_ONCE)) + 1
    for starts, lengths in np.split(runs, cuts, axis=1):
        yield starts.repeat(lengths) + columns.places(lengths)


def generator(ordinals: Array, seed: int, epoch: int) -> np.random.Generator:
    """For shuffling a worker's own rows. Two workers' differ, as their first rows do."""
    return np.random.default_rng([seed, epoch, *ordinals[:1].view(np.uint64).tolist()])


def slices(rows: int) -> Iterator[slice]:
    """For going through arrays that lie on a disk."""
    return (slice(n, min(n + _ROWS_AT_ONCE, rows)) for n in range(0, rows, _ROWS_AT_ONCE))


def size_of(chunks: list[Chunk]) -> int:
    return sum(chunk.columns.nbytes for chunk in chunks)
