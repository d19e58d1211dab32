"""Decides which rows make up each step of an epoch.

A batch depends on the seed, the epoch and the ordinals alone, so it is the same on any number of
workers. Rows are dealt to workers in runs, and every batch draws evenly on the runs' sixteen lanes,
so that no worker is left waiting for one that drew more.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.loader import Loader
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array

_RUN = 64  # as in ECL/Internal/sharding.ecl
_LANES = 16


class BatchIndices(NamedTuple):
    """This worker's part in a step."""

    positions: Array  # in its source; there may be none
    share: float  # of the step's rows


def shard_of(ordinals: Array, workers: int) -> Array:
    return np.asarray((ordinals - 1) // _RUN % workers)


def shuffled(ordinals: Array, seed: int, epoch: int) -> Array:
    """Indices into `ordinals`, in the order that they are trained on."""
    drawn, lanes = (
        random_keys(ordinals - 1, seed, epoch),
        shard_of(ordinals, _LANES).astype(np.uint8),
    )
    order = np.argsort(drawn)
    order = order[np.argsort(lanes[order], kind="stable")]
    # Each lane is spread over the whole epoch, and starts at a random place.
    starts = random_keys(np.arange(_LANES), seed + 1, epoch) / 2.0**64
    sizes = np.bincount(lanes, minlength=_LANES)
    places = [(np.arange(size) + start) / size for size, start in zip(sizes, starts, strict=True)]
    return order[np.argsort(np.concatenate(places), kind="stable")]


class Sampler:
    """Every worker makes one, and calls it together with the others."""

    def __init__(self, loader: Loader, batch_size: int, seed: int, comm: Communicator) -> None:
        self._loader, self._batch_size, self._seed, self._team = loader, batch_size, seed, comm
        own = serialization.of_arrays({"ordinals": loader.ordinals})
        shares = [
            serialization.arrays_in(p)[0]["ordinals"] for p in comm.all_to_all([own] * comm.size)
        ]
        self.rows_by_worker = [len(share) for share in shares]
        self._ordinals = np.concatenate(shares)
        self._first = sum(self.rows_by_worker[: comm.rank])
        self.steps = math.ceil(len(self._ordinals) / batch_size)

    def shared(self, epoch: int) -> list[BatchIndices]:
        """This worker's part in each of the epoch's global batches."""
        rows = len(self._ordinals)
        bounds = np.minimum(np.arange(self.steps + 1) * self._batch_size, rows)
        own = self._loader.own_order(self._seed, epoch)
        if any(self._team.all_gather(own is not None)):
            # Some worker reads in an order of its own, so all give a like share to every step.
            own = self._own_order(self._seed, epoch) if own is None else own
            cuts = np.outer(self.rows_by_worker, bounds) // rows
            cuts, bounds = cuts[self._team.rank], cuts.sum(0)
        else:
            positions = shuffled(self._ordinals, self._seed, epoch) - self._first
            places = np.flatnonzero((positions >= 0) & (positions < len(self._loader)))
            own, cuts = positions[places], np.searchsorted(places, bounds)
        shares = np.diff(cuts) / np.maximum(1, np.diff(bounds))
        return list(map(BatchIndices, np.split(own, cuts[1:-1]), shares.tolist()))

    def passes(self, epoch: int, size: int, start: int) -> Iterator[list[BatchIndices]]:
        """Pass after pass over this worker's own rows, for as long as it is given steps to take."""
        for seed in count(self._seed + start) if len(self._loader) else ():
            order = self._own_order(seed, epoch)
            yield [
                BatchIndices(part, 1.0) for part in np.split(order, range(size, len(order), size))
            ]

    def _own_order(self, seed: int, epoch: int) -> Array:
        own = self._loader.own_order(seed, epoch)
        return shuffled(self._loader.ordinals, seed, epoch) if own is None else own
