"""Brings together what the workers know of their rows, in memory that does not grow with them."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.records import serialization, spool
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk, ordinals_of

_ROWS_AT_ONCE, _PARTS_AT_ONCE = 2**17, 64


def pooled(chunks: Iterable[Chunk], comm: Communicator) -> list[Chunk]:
    """Gives the first worker everybody's rows. They go a chunk at a time, to spare memory."""
    found = [] if comm.rank else list(chunks)
    leaving = iter(chunks if comm.rank else ())
    while any(comm.all_gather(bool(chunk := list(islice(leaving, 1))))):
        found += serialization.chunks_in(comm.gather(serialization.of_chunks(chunk)))
    return found


def of_first(value: Any, comm: Communicator) -> Any:
    """Gives everybody the first worker's value, which is anything that JSON holds."""
    return json.loads(comm.broadcast(json.dumps(value).encode()))


def broadcast(chunks: list[Chunk], comm: Communicator) -> list[Chunk]:
    """Gives everybody the first worker's rows."""
    if comm.size == 1:
        return chunks
    return serialization.chunks_in([comm.broadcast(serialization.of_chunks(chunks))])


def schema_of(chunks: list[Chunk], comm: Communicator) -> pa.Schema:
    """The rows' fields, which a worker that has no rows learns from one that has."""
    heads = pooled([chunk.take(np.arange(0)) for chunk in chunks[:1]], comm)
    return broadcast(heads[:1], comm)[0].columns.schema


def reduced(
    parts: Iterable[Chunk], compact: Callable[[Chunk], Chunk], comm: Communicator
) -> list[Chunk]:
    """Gives the first worker what `compact` would make of everybody's parts, end to end.

    It is applied as they come, and then up a tree of the workers, so it must give one result
    however they are grouped.
    """
    held: list[Chunk] = []

    def compacted() -> list[Chunk]:
        return list(map(compact, joined(held)))

    for part in spool.skimmed(parts):
        held.append(part)
        if len(held) > _PARTS_AT_ONCE or sum(map(len, held)) > _ROWS_AT_ONCE + len(held[0]):
            held = compacted()
    for message in up_a_tree(lambda: serialization.of_chunks(compacted()), comm):
        held = compacted() + serialization.chunks_in([message])
    return [] if comm.rank else compacted()


def up_a_tree(packed: Callable[[], bytes], comm: Communicator) -> Iterator[bytes]:
    """Gives the states that this worker is to merge into its own, which it then sends on, `packed`.

    They meet in pairs, and then pairs of pairs, so the first ends with all and none holds three.
    """
    for step in (2**level for level in range((comm.size - 1).bit_length())):
        leaving = [b""] * comm.size
        if comm.rank % (2 * step) == step:
            leaving[comm.rank - step] = packed()
        yield from filter(None, comm.all_to_all(leaving))


def summed(values: Array, comm: Communicator) -> Array:
    """Gives everybody the sum of their arrays. Each adds up a slice, so none holds them all."""
    slices = comm.all_to_all([part.tobytes() for part in np.array_split(values.ravel(), comm.size)])
    own = np.sum([np.frombuffer(part, values.dtype) for part in slices], axis=0, dtype=values.dtype)
    whole = b"".join(comm.all_to_all([own.tobytes()] * comm.size))
    return np.frombuffer(whole, values.dtype).reshape(values.shape)


def joined(chunks: Sequence[Chunk]) -> list[Chunk]:
    """As one chunk, or as none if there are none."""
    if len(chunks) < 2:
        return list(chunks)
    return [Chunk(ordinals_of(list(chunks)), pa.concat_batches([c.columns for c in chunks]))]


def narrowed(chunk: Chunk, wanted: Iterable[str]) -> Chunk:
    """Only the fields of these names, in any letter case."""
    kept, names = {name.lower() for name in wanted}, chunk.columns.schema.names
    return Chunk(chunk.ordinals, chunk.columns.select([n for n in names if n.lower() in kept]))
