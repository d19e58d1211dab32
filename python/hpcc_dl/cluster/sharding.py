"""Moves rows to the processes that will train on them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from hpcc_dl.cluster.placement import Slot
from hpcc_dl.communicator import Communicator
from hpcc_dl.data.pooling import joined
from hpcc_dl.data.sampler import shard_of
from hpcc_dl.records import serialization
from hpcc_dl.records.source import Chunk

_CHUNK_BYTES = 2**20


def redistribute(chunks: list[Chunk], slots: Sequence[Slot], comm: Communicator) -> Iterator[Chunk]:
    """Empties `chunks`, and gives the rows of this process's slots. All must read it to its end."""
    homes = np.array([slot.process for slot in slots])
    for _ in range(max(comm.all_gather(len(chunks)))):
        leaving = [b""] * comm.size
        if chunks:
            chunk = chunks.pop(0)
            bound_for = homes[shard_of(chunk.ordinals, len(slots))]
            for process in np.unique(bound_for).tolist():
                part = chunk.filter(bound_for == process)
                if process == comm.rank:
                    yield part
                else:
                    leaving[process] = serialization.of_chunks([part])
        yield from serialization.chunks_in(comm.all_to_all(leaving))


def copied(chunks: Iterable[Chunk], comm: Communicator) -> Iterator[Chunk]:
    """Gives every process everybody's rows. All must read it to its end."""
    leaving = _regrouped(chunks)
    while any(comm.all_gather(bool(chunk := list(islice(leaving, 1))))):
        message = serialization.of_chunks(chunk)
        yield from serialization.chunks_in(comm.all_to_all([message] * comm.size))


def own(chunks: Iterable[Chunk], rank: int, workers: int) -> Iterator[Chunk]:
    """One worker's rows, from among everybody's."""
    parts = (chunk.filter(shard_of(chunk.ordinals, workers) == rank) for chunk in chunks)
    return filter(len, parts)


def _regrouped(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """A sample leaves a few rows in each chunk, which would cost more than they."""
    group, size = [], 0
    for chunk in chunks:
        group.append(chunk)
        if (size := size + chunk.columns.nbytes) >= _CHUNK_BYTES:
            yield from joined(group)
            group, size = [], 0
    yield from joined(group)
