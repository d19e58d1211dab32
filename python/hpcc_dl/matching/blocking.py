"""Finds the pairs that are worth scoring, through an inverted index of the records' terms.

Candidates are ranked by the cosine of their terms, each weighted by its rarity. A query looks up
only its rarest terms, until they have led to a fixed number of records, so the time grows in
proportion to the records. A term that more records have leads to a sample of about so many.

Rarity is counted over all the workers, the sample goes by the ordinals, and sums are of whole
numbers. So any number of workers finds the same pairs.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling
from hpcc_dl.matching.hits import Arrays, circulated, hits_of, luck, ranks, starts
from hpcc_dl.matching.terms import ROW_BITS, ROW_MASK, terms_of
from hpcc_dl.records.columns import Array, places
from hpcc_dl.records.parallel import in_order
from hpcc_dl.records.source import Chunk, ordinals_of

Spelling = Callable[[Chunk], Sequence[pa.Array]]  # some rows' fields, as text

# How many records a query's terms may lead to. A small file can afford more.
_LEAST_BUDGET, _MOST_BUDGET, _BUDGET_A_CANDIDATE, _SMALL_FILE_BUDGET = 1_000, 10_000, 20, 10**8
_ROWS_AT_ONCE, _POSTINGS_AT_ONCE = 2_048, 2**20
_MOST_COUNTER_BITS, _WEIGHT_BITS, _SCORE_BITS = 25, 12, 24


class Postings:
    """One worker's candidates, by their terms. Every worker makes one together."""

    def __init__(
        self, chunks: list[Chunk], spelling: Spelling, most: int, comm: Communicator
    ) -> None:
        self._most, self._comm, self._ordinals = most, comm, np.sort(ordinals_of(chunks))
        self._total = max(1, sum(comm.all_gather(len(self._ordinals))))
        usual = min(max(_SMALL_FILE_BUDGET // self._total, _LEAST_BUDGET), _MOST_BUDGET)
        self._budget = max(usual, most * _BUDGET_A_CANDIDATE)
        pieces = [piece for chunk in chunks for piece in chunk.pieces(_ROWS_AT_ONCE)]
        parts = list(in_order(lambda piece: terms_of(spelling(piece)), pieces))

        # Terms share counters, which bounds what the workers exchange and seldom changes a rank.
        counts = np.zeros(2 ** min(_MOST_COUNTER_BITS, self._total.bit_length() + 10), np.int32)
        for terms in parts:
            np.add.at(counts, (terms >> ROW_BITS) % len(counts), np.int32(1))
        self._counts = pooling.summed(counts, comm) if comm.size > 1 else counts

        self._norms = np.zeros(len(self._ordinals))
        for place, (piece, terms) in enumerate(zip(pieces, parts, strict=True)):
            own, rows = terms & ROW_MASK, self._ordinals.searchsorted(piece.ordinals)
            counts = self._count(terms)
            self._norms[rows] = np.sqrt(np.bincount(own, self._weights(counts), len(piece)))
            is_sampled = luck(piece.ordinals)[own] * counts <= self._budget
            parts[place] = (terms - own + rows[own])[is_sampled]
        self._terms = np.concatenate([np.zeros(0, np.int64), *parts])
        self._terms.sort()

    def search(self, queries: list[Chunk], spelling: Spelling) -> Iterator[Array]:
        """This worker's best candidates for every worker's queries."""
        size = min(_ROWS_AT_ONCE, _POSTINGS_AT_ONCE // self._budget)
        pieces = (piece for chunk in queries for piece in chunk.pieces(size))
        own = in_order(lambda piece: self._rarest(piece, spelling), pieces)
        return in_order(self._best, circulated(own, self._comm))

    def _count(self, terms: Array) -> Array:
        return np.asarray(self._counts[(terms >> ROW_BITS) % len(self._counts)])

    def _weights(self, counts: Array) -> Array:
        """The square of the inverse document frequency, as a whole number."""
        return np.ceil(4 * np.log1p(self._total / counts) ** 2).astype(np.int64)

    def _rarest(self, piece: Chunk, spelling: Spelling) -> Arrays:
        terms = terms_of(spelling(piece))
        counts, rows = self._count(terms), terms & ROW_MASK
        order = np.argsort(rows << 32 | counts, kind="stable")
        order = order[counts[order] > 0]
        spent = np.cumsum(counts[order]) - counts[order]
        spent -= spent[np.arange(len(order)) - ranks(rows[order]) + 1]  # before each, in its row
        # The last term may pass the budget, as a record with thousands of copies has no rare one.
        kept = np.sort(order[spent < self._budget])
        weights = self._weights(counts[kept])
        return {"ordinals": piece.ordinals, "terms": terms[kept], "weights": weights}

    def _best(self, asked: Arrays) -> Array:
        """Packs what it must order into single numbers, which NumPy sorts many times faster."""
        terms = asked["terms"]
        first = self._terms.searchsorted(terms & ~ROW_MASK)
        lengths = self._terms.searchsorted(terms | ROW_MASK) - first
        rows = self._terms[np.repeat(first, lengths) + places(lengths)] & ROW_MASK
        of_query = (terms & ROW_MASK) << ROW_BITS + _WEIGHT_BITS | asked["weights"]
        shared = np.sort(np.repeat(of_query, lengths) | rows << _WEIGHT_BITS)

        pairs = (shared >> _WEIGHT_BITS)[heads := starts(shared >> _WEIGHT_BITS)]
        queries, rows = pairs >> ROW_BITS, pairs & ROW_MASK
        scores = np.add.reduceat(shared & 2**_WEIGHT_BITS - 1, heads) / self._norms[rows]
        distances = ((2**_SCORE_BITS - 1) / (1 + scores / 64)).astype(np.int64)
        ranked = np.sort((queries << _SCORE_BITS | distances) << ROW_BITS | rows)
        ranked = ranked[ranks(ranked >> _SCORE_BITS + ROW_BITS) <= self._most]
        return hits_of(
            asked["ordinals"][ranked >> _SCORE_BITS + ROW_BITS],
            self._ordinals[ranked & ROW_MASK],
            ranked >> ROW_BITS & 2**_SCORE_BITS - 1,
        )
