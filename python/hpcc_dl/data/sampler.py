"""Shuffles the rows, and decides which of them make up each step of an epoch.

Among few rows, a batch depends on the seed, the epoch and the rows' ordinals alone, so it is the
same on any number of workers. Rows are sharded over workers in runs of 64. That shuffle is
stratified by run, so that each worker has a like part of every batch and none is left waiting.

Among many, each worker shuffles its own rows, and gives a like share of them to every batch.
"""

import math
import time
from collections.abc import Generator, Iterable, Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import samples
from hpcc_dl.data.loader import Loader, Pending
from hpcc_dl.data.streaming import generator
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import Array

_RUN = 64  # as in ECL/Internal/sharding.ecl
_STRATA = 16
# A loader is asked for only so many batches at a time.
_STEPS_A_PASS, _ROWS_A_PASS = 4_096, 2**22


class BatchIndices(NamedTuple):
    """This worker's part in a step."""

    positions: Array  # in its loader; there may be none
    share: float  # of the step's rows


def shard_of(ordinals: Array, workers: int) -> Array:
    return np.asarray((ordinals - 1) // _RUN % workers)


def shuffled(ordinals: Array, seed: int, epoch: int) -> Array:
    """Indices into `ordinals`, in the order that they are trained on."""
    strata = shard_of(ordinals, _STRATA).astype(np.uint8)
    order = np.argsort(random_keys(ordinals - 1, seed, epoch))
    order = order[np.argsort(strata[order], kind="stable")]
    # Each stratum is spread over the whole epoch, and starts at a random place.
    starts = random_keys(np.arange(_STRATA), seed + 1, epoch) / 2.0**64
    sizes = np.bincount(strata, minlength=_STRATA)
    places = [(np.arange(size) + start) / size for size, start in zip(sizes, starts, strict=True)]
    return order[np.argsort(np.concatenate(places), kind="stable")]


def batch_bounds(rows: int, size: int, steps: slice = slice(None)) -> Array:
    """Where each of these batches starts, and the last ends."""
    first, end, _ = steps.indices(math.ceil(rows / size))
    bounds = np.minimum(np.arange(first, end + 1) * size, rows)
    # One row has no variance for a network to normalise by, so the last two batches share evenly.
    if rows > size and rows % size == 1:
        bounds[bounds == rows - 1] = rows - (size + 1) // 2
    return bounds


class Sampler:
    """Every worker makes one, and calls it together with the others."""

    def __init__(
        self,
        loader: Loader,
        batch_size: int,
        seed: int,
        comm: Communicator,
        own_batch_size: int | None = None,
    ) -> None:
        """With `own_batch_size`, each worker makes batches by itself, for as long as it asks."""
        self._loader, self._seed, self._comm = loader, seed, comm
        self._batch_size, self._own_batch_size = batch_size, own_batch_size
        self._rows_by_worker = np.array(comm.all_gather(len(loader)))
        self._ordinals: Array | None = None  # everybody's, if they are few
        if self._rows_by_worker.sum() <= samples.MOST_ROWS:
            sent = comm.all_to_all([loader.ordinals.astype(np.int64).tobytes()] * comm.size)
            self._ordinals = np.frombuffer(b"".join(sent), np.int64)

    def batches(self, epoch: int, start: int = 0) -> "Batches":
        """An epoch's, from its step `start` on."""
        if size := self._own_batch_size:
            return Batches(self._loader, self._own_passes(epoch, size, start), epoch)
        rows, rank = int(self._rows_by_worker.sum()), self._comm.rank
        firsts = self._rows_by_worker.cumsum() - self._rows_by_worker
        own, places = self._loader.own_order(self._seed, epoch), None
        if self._ordinals is not None and not any(self._comm.all_gather(own is not None)):
            positions = shuffled(self._ordinals, self._seed, epoch) - firsts[rank]
            places = np.flatnonzero((positions >= 0) & (positions < len(self._loader)))
            own = positions[places]
        order = self._own_order(self._seed, epoch) if own is None else own

        def part(bounds: Array) -> list[BatchIndices]:
            if places is None:
                # Each rounds from a point of its own, or all would have a row more at once.
                every = (np.outer(self._rows_by_worker, bounds) + firsts[:, None]) // rows
                cuts, bounds = every[rank], every.sum(0)
            else:
                cuts = np.searchsorted(places, bounds)
            return _cut(order, cuts, np.diff(cuts) / np.maximum(1, np.diff(bounds)))

        return Batches(self._loader, map(part, _passes(rows, self._batch_size, start)), epoch)

    def _own_passes(self, epoch: int, size: int, start: int) -> Iterator[list[BatchIndices]]:
        for seed in count(self._seed + start) if len(self._loader) else ():
            order = self._own_order(seed, epoch)
            for bounds in _passes(len(order), size):
                yield _cut(order, bounds, np.ones(len(bounds) - 1))

    def _own_order(self, seed: int, epoch: int) -> Array:
        if (own := self._loader.own_order(seed, epoch)) is not None:
            return own
        ordinals = self._loader.ordinals
        if self._ordinals is not None:
            return shuffled(ordinals, seed, epoch)
        # By ordinal, since Thor delivers the rows in another order each time.
        order = np.argsort(ordinals, kind="stable")
        generator(ordinals[order[:1]], seed, epoch).shuffle(order)
        return order


def _passes(rows: int, size: int, start: int = 0) -> Iterator[Array]:
    """The bounds of an epoch's batches from the step `start` on, some at a time."""
    steps = max(1, min(_STEPS_A_PASS, _ROWS_A_PASS // size))
    for first in range(start, math.ceil(rows / size), steps):
        yield batch_bounds(rows, size, slice(first, first + steps))


def _cut(order: Array, cuts: Array, shares: Array) -> list[BatchIndices]:
    parts = (order[start:end] for start, end in pairwise(cuts.tolist()))
    return list(map(BatchIndices, parts, shares.tolist()))


class Batches:
    """Gives this worker's rows for each step, or None, with their share of the step's."""

    def __init__(self, loader: Loader, passes: Iterable[list[BatchIndices]], epoch: int) -> None:
        def load() -> Generator[tuple[Pending | None, float], None, None]:
            for steps in passes:
                batches = loader.batches([rows for rows, _ in steps if len(rows)], epoch)
                for rows, share in steps:
                    yield next(batches) if len(rows) else None, share
                next(batches, None)  # lets the loader finish its pass

        self._loaded = load()
        self.close = self._loaded.close
        self.waited = 0.0  # seconds, for the loader

    def __next__(self) -> tuple[Pending | None, float]:
        asked = time.perf_counter()
        found = next(self._loaded)
        self.waited += time.perf_counter() - asked
        return found
