"""What a search is given and what it finds, and how workers share those."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array, places

Arrays = dict[str, Array]
# Two ordinals and a distance, laid out as in ECL/Internal/matching/searching.ecl.
HIT = np.dtype([("query", "<i8"), ("candidate", "<i8"), ("distance", "<f8")])


@dataclass(frozen=True)
class Vectors:
    """Some rows' vectors, in the order of their ordinals."""

    ordinals: Array
    values: Array

    def __len__(self) -> int:
        return len(self.ordinals)

    def __getitem__(self, rows: Array | slice) -> "Vectors":
        return Vectors(self.ordinals[rows], self.values[rows])

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def pieces(self, size: int) -> Iterator["Vectors"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def places(self, ordinals: Array) -> Array:
        return np.asarray(self.ordinals.searchsorted(ordinals))

    def sample(self, count: int, comm: Communicator) -> "Vectors":
        """Gives the first worker about so many of everybody's, the same wherever they lie."""
        share = count / max(1, sum(comm.all_gather(len(self))))
        return self[luck(self.ordinals) <= share].gathered(comm)

    def gathered(self, comm: Communicator) -> "Vectors":
        """Gives the first worker everybody's, and the others none."""
        if comm.size == 1:
            return self
        messages = comm.gather(serialization.of_arrays(vars(self)))
        parts = [serialization.arrays_in(message)[0] for message in messages] or [vars(self[:0])]
        whole = Vectors(**{name: np.concatenate([p[name] for p in parts]) for name in parts[0]})
        return whole[whole.ordinals.argsort()]


def hits_of(queries: Array, candidates: Array, distances: Array) -> Array:
    return np.rec.fromarrays([queries, candidates, distances], dtype=HIT).view(np.ndarray)


def joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0, HIT), *parts])


def best(hits: Array, most: int) -> Array:
    """Each query's nearest, in order. Of two that are as near, the earlier candidate wins."""
    hits = hits[np.lexsort((hits["candidate"], hits["distance"], hits["query"]))]
    return np.asarray(hits[ranks(hits["query"]) <= most])


def ranks(queries: Array) -> Array:
    """Each one's place, from 1, in its run of equal values."""
    return places(np.diff(starts(queries), append=len(queries))) + 1


def starts(values: Array) -> Array:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))


def circulated(pieces: Iterable[Mapping[str, Array]], comm: Communicator) -> Iterator[Arrays]:
    """Gives every worker everybody's pieces, and holds only one of each worker's at a time."""
    messages = map(serialization.of_arrays, pieces)
    while any(received := comm.all_to_all([next(messages, b"")] * comm.size)):
        yield from (serialization.arrays_in(message)[0] for message in filter(None, received))


def luck(ordinals: Array) -> Array:
    """A number from 0 to 1 for each row, which is the same on whichever worker the row lies."""
    return mixed(ordinals.astype(np.uint64)) / 2**64


def mixed(values: Array) -> Array:
    """The finaliser of SplitMix64, after which every bit depends on every other."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return np.asarray(values ^ values >> 31)
