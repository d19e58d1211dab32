"""Moves rows to the processes that will train on them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hpcc_dl.cluster.placement import Seat
from hpcc_dl.communicator import Team
from hpcc_dl.data.sampler import dealt_to
from hpcc_dl.records import serialization
from hpcc_dl.records.source import Chunk


def dealt(chunks: list[Chunk], seats: Sequence[Seat], team: Team) -> Iterator[Chunk]:
    """Empties `chunks`, and gives the rows of this process's seats. All must read it to its end."""
    homes = np.array([seat.process for seat in seats])
    for _ in range(max(team.exchange(len(chunks)))):
        leaving = [b""] * len(team.hosts)
        if chunks:
            chunk = chunks.pop(0)
            bound_for = homes[dealt_to(chunk.ordinals, len(seats))]
            for process in np.unique(bound_for).tolist():
                part = chunk.filter(bound_for == process)
                if process == team.rank:
                    yield part
                else:
                    leaving[process] = serialization.of_chunks([part])
        yield from serialization.chunks_in(team.swap(leaving))


def own(chunks: Iterable[Chunk], rank: int, workers: int) -> Iterator[Chunk]:
    """One worker's rows, from among everybody's."""
    parts = (chunk.filter(dealt_to(chunk.ordinals, workers) == rank) for chunk in chunks)
    return filter(len, parts)
