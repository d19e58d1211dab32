"""Shuffles the rows, and decides which of them make up each step of an epoch.

A batch depends on the seed, the epoch and the rows' ordinals alone, so it is the same on any number
of workers. Rows are sharded over workers in runs of 64. The shuffle is stratified by run, so that
each worker has a like part of every batch and none is left waiting for one that drew more.
"""

import time
from collections.abc import Generator, Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader, Pending
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import Array

_RUN = 64  # as in ECL/Internal/sharding.ecl
_STRATA = 16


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


def batch_bounds(rows: int, size: int) -> Array:
    """Where each batch starts, and the last ends."""
    bounds = np.append(np.arange(0, rows, size), rows)
    # One row has no variance for a network to normalise by, so the last two batches share evenly.
    if rows > size and rows % size == 1:
        bounds[-2] = rows - (size + 1) // 2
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
        sent = comm.all_to_all([loader.ordinals.astype(np.int64).tobytes()] * comm.size)
        shards = [np.frombuffer(ordinals, np.int64) for ordinals in sent]
        self._rows_by_worker, self._ordinals = list(map(len, shards)), np.concatenate(shards)

    def batches(self, epoch: int, start: int = 0) -> "Batches":
        """An epoch's, from its step `start` on."""
        if size := self._own_batch_size:
            return Batches(self._loader, self._own_passes(epoch, size, start), epoch)
        return Batches(self._loader, [self.indices(epoch)[start:]], epoch)

    def indices(self, epoch: int) -> list[BatchIndices]:
        """This worker's part in each of the epoch's batches."""
        rows, rank = len(self._ordinals), self._comm.rank
        bounds = batch_bounds(rows, self._batch_size)
        own = self._loader.own_order(self._seed, epoch)
        if any(self._comm.all_gather(own is not None)):
            # Some worker reads in an order of its own, so all give a like share to every step.
            own = self._own_order(self._seed, epoch) if own is None else own
            cuts = np.outer(self._rows_by_worker, bounds) // rows
            cuts, bounds = cuts[rank], cuts.sum(0)
        else:
            first = sum(self._rows_by_worker[:rank])
            positions = shuffled(self._ordinals, self._seed, epoch) - first
            places = np.flatnonzero((positions >= 0) & (positions < len(self._loader)))
            own, cuts = positions[places], np.searchsorted(places, bounds)
        shares = np.diff(cuts) / np.maximum(1, np.diff(bounds))
        return list(map(BatchIndices, np.split(own, cuts[1:-1]), shares.tolist()))

    def _own_passes(self, epoch: int, size: int, start: int) -> Iterator[list[BatchIndices]]:
        for seed in count(self._seed + start) if len(self._loader) else ():
            parts = np.split(
                self._own_order(seed, epoch), batch_bounds(len(self._loader), size)[1:-1]
            )
            yield [BatchIndices(part, 1.0) for part in parts]

    def _own_order(self, seed: int, epoch: int) -> Array:
        own = self._loader.own_order(seed, epoch)
        return shuffled(self._loader.ordinals, seed, epoch) if own is None else own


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
