"""Brings some fields of every worker's rows to the first worker."""

from collections.abc import Iterable
from itertools import islice

from hpcc_dl.communicator import Communicator
from hpcc_dl.records import serialization
from hpcc_dl.records.source import Chunk


def pooled(chunks: Iterable[Chunk], comm: Communicator) -> list[Chunk]:
    """Gives the first worker everybody's rows. They go a chunk at a time, to spare memory."""
    found = [] if comm.rank else list(chunks)
    leaving = iter(chunks if comm.rank else ())
    while any(comm.all_gather(bool(chunk := list(islice(leaving, 1))))):
        found += serialization.chunks_in(comm.gather(serialization.of_chunks(chunk)))
    return found


def narrowed(chunk: Chunk, wanted: Iterable[str]) -> Chunk:
    """Only the fields of these names, in any letter case."""
    kept, names = {name.lower() for name in wanted}, chunk.columns.schema.names
    return Chunk(chunk.ordinals, chunk.columns.select([n for n in names if n.lower() in kept]))
