"""Draws the rows that stand for all the workers' rows, where those are too many to look at.

Whether a row is drawn follows from its ordinal, so it does not matter which worker has it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl import machine
from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling
from hpcc_dl.data.streaming import size_of
from hpcc_dl.preprocessing.splits import is_drawn
from hpcc_dl.records import limits, spool
from hpcc_dl.records.columns import SCALARS, Array, elements, kind_of, owners, places
from hpcc_dl.records.source import Chunk

MOST_ROWS = 200_000  # that a worker keeps anything about, beside its own
_MOST_BYTES = 256 * 2**20
_ROWS_A_VALUE, _EXTREMES = 10, 1_000
_PLACES = 16  # of a set of amounts; any further ones are watched together with these


class Sample(NamedTuple):
    """Some fields of some rows, in their records' order."""

    rows: Chunk
    counts: Array  # how many of all the rows each one stands for
    share: float  # of all the rows, that was drawn at random

    @property
    def is_whole(self) -> bool:
        return self.share == 1

    @property
    def drawn(self) -> Chunk:
        return self.rows.filter(is_drawn(self.rows.ordinals, self.share))


def of_rows(chunks: list[Chunk], comm: Communicator) -> tuple[list[Chunk], bool]:
    """Gives the first worker whole rows, in any order, and everybody whether they are all."""
    rows, sizes = sizes_of(chunks, comm)
    # A power of two, so that the encoders do not depend on the very moment's free memory.
    limit = min(_MOST_BYTES, 2 ** comm.all_gather(machine.free_memory())[0].bit_length() // 16)
    if rows <= MOST_ROWS and (sum(sizes) <= limit or not any(sizes[1:])):
        return pooling.pooled(chunks, comm), True
    return _drawn(chunks, _share(rows, sum(sizes), limit), comm), False


def of_fields(
    chunks: list[Chunk],
    watched: Sequence[str],
    comm: Communicator,
    also: Sequence[str] = (),
    is_whole: bool = False,
) -> Sample:
    """Gives every worker the same sample. It misses no class or extreme of a `watched` field."""
    chunks = [_with_a_field(pooling.narrowed(chunk, [*watched, *also])) for chunk in chunks]
    rows, sizes = sizes_of(chunks, comm)
    share = 1.0 if is_whole else _share(rows, sum(sizes), _MOST_BYTES)
    found = pooling.broadcast(_drawn(chunks, share, comm), comm)
    counts = np.full(sum(map(len, found)), 1 / share)
    if share < 1 and watched:
        telling = pooling.reduced(chunks, partial(_telling, watched), comm)
        (certain,) = pooling.broadcast(telling, comm)
        found = [certain, *(c.filter(~np.isin(c.ordinals, certain.ordinals)) for c in found)]
        counts = np.repeat([1, 1 / share], [len(certain), sum(map(len, found[1:]))])
    (whole,) = pooling.joined(found)
    order = np.argsort(whole.ordinals, kind="stable")
    return Sample(whole.take(order), counts[order], share)


def sizes_of(chunks: list[Chunk], comm: Communicator) -> tuple[int, list[int]]:
    """All the workers' rows, and each one's bytes."""
    rows, sizes = zip(*comm.all_gather([sum(map(len, chunks)), size_of(chunks)]), strict=True)
    return sum(rows), list(sizes)


def _share(rows: int, size: int, limit: int) -> float:
    # A power of two, so that the few bytes which each chunk adds do not change the rows.
    row_bytes = 2 ** (size // rows).bit_length()
    return min(1.0, MOST_ROWS / rows, 1.0 if size <= limit else limit / (rows * row_bytes))


def _drawn(chunks: list[Chunk], share: float, comm: Communicator) -> list[Chunk]:
    own = [chunk.filter(is_drawn(chunk.ordinals, share)) for chunk in spool.skimmed(chunks)]
    return pooling.pooled(pooling.joined(own), comm)


def _with_a_field(chunk: Chunk) -> Chunk:
    """A reconstruction has no target, and Arrow loses count of rows that have no field."""
    if chunk.columns.num_columns:
        return chunk
    return Chunk(chunk.ordinals, pa.record_batch({" ": pa.nulls(len(chunk))}))


def _telling(watched: Sequence[str], rows: Chunk) -> Chunk:
    """The first few rows that have each value. Of too many values, those at both ends are kept."""
    is_kept = np.zeros(len(rows), bool)
    for values, holders, each_end in _watched(watched, rows):
        if kind_of(values.type) not in SCALARS:
            continue
        coded = values.dictionary_encode(null_encoding="encode")
        codes, distinct = coded.indices.to_numpy(), len(coded.dictionary)
        if distinct > 2 * each_end:
            is_end = np.zeros(distinct, bool)
            is_end[pc.sort_indices(coded.dictionary).to_numpy()[np.r_[-each_end:each_end]]] = True
            holders, codes = holders[is_end[codes]], codes[is_end[codes]]
        order = np.lexsort([rows.ordinals[holders], codes])
        holders, codes = holders[order], codes[order]
        is_kept[holders[:_ROWS_A_VALUE]] = True
        is_kept[holders[_ROWS_A_VALUE:][codes[_ROWS_A_VALUE:] != codes[:-_ROWS_A_VALUE]]] = True
    return rows.filter(is_kept)


def _watched(names: Sequence[str], rows: Chunk) -> Iterator[tuple[pa.Array, Array, int]]:
    """Values that are ranked together, the row of each, and how many to keep at either end."""
    every_class = limits.CLASSES // 2 + 1
    for number, column in enumerate(map(rows.column, names)):
        if not kind_of(column.type).startswith("set"):
            yield column, np.arange(len(rows)), _EXTREMES if number else every_class
            continue
        values, lengths = elements(column)
        holders = owners(lengths)
        if not pa.types.is_floating(values.type):
            yield values, holders, every_class
            continue
        # Each place may have a scale of its own, as a price and a rate do.
        groups = places(lengths) % _PLACES
        for is_own in (groups == place for place in range(_PLACES)):
            yield values.filter(is_own), holders[is_own], _EXTREMES // 4
