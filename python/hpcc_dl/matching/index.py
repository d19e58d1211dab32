"""Searches vectors with FAISS: all of them where they are few, and otherwise the nearest cells.

The workers share one set of cells, and agree on how many to look in. So however the candidates are
spread over them, a query is compared with the same ones.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling
from hpcc_dl.matching.hits import HIT, Vectors, best, circulated, hits_of, joined, ranks
from hpcc_dl.records.columns import Array
from hpcc_dl.records.parallel import in_order

EXACT_CANDIDATES, EXACT_QUERIES = 50_000, 5_000  # up to either, cells would save next to nothing
_ROWS_A_CELL, _ITERATIONS = 40, 8  # for k-means
_TRIAL_QUERIES, _TRIAL_RECALL = 1_000, 0.98
_ROWS_AT_ONCE, _VALUES_AT_ONCE = 4_096, 2**24
_ROUNDING = 4 * np.finfo(np.float32).eps


@dataclass(frozen=True)
class Index:
    """One worker's candidates. Its distances are the squares of Euclidean ones."""

    rows: Vectors
    probes: int = 0  # how many cells a query looks in; with 0 there are none, and it is exact
    centres: Array = field(default_factory=lambda: np.zeros(0))  # of the cells
    cells: Array = field(default_factory=lambda: np.zeros(0))  # each row's

    def with_cells(self, queries: Vectors, most: int, comm: Communicator) -> Self:
        """Every worker calls this together. Some queries are first answered exactly, to see how
        many cells hold nearly all their neighbours."""
        count = round(2 * math.sqrt(sum(comm.all_gather(len(self.rows)))))
        sample = self.rows.sample(_ROWS_A_CELL * count, comm)
        found = b"" if comm.rank else _centres(sample.values, count).tobytes()
        centres = np.frombuffer(comm.broadcast(found), np.float32).reshape(count, -1)

        def cells_of(piece: Vectors) -> Array:
            return np.asarray(_faiss().knn(piece.values, centres, 1)[1][:, 0])

        parts = in_order(cells_of, self.rows.pieces(_ROWS_AT_ONCE))
        cells = np.concatenate([np.zeros(0, np.int64), *parts])

        trial = queries.sample(min(_TRIAL_QUERIES, _VALUES_AT_ONCE // (16 * most)), comm)
        trial = Vectors(**next(circulated([vars(trial)], comm)))  # the first worker's
        shared = circulated([{"bytes": self.search(trial, most).view(np.uint8)}], comm)
        exact = best(joined(each["bytes"].view(HIT) for each in shared), most)
        exact = exact[np.isin(exact["candidate"], self.rows.ordinals)]
        turns = _faiss().knn(trial.values, centres, count)[1].argsort(axis=1)
        needed = turns[trial.places(exact["query"]), cells[self.rows.places(exact["candidate"])]]
        reached = pooling.summed(np.bincount(needed, minlength=count), comm).cumsum()
        # Even the emptiest cells must hold enough between them to fill a query's ranks.
        held = np.sort(pooling.summed(np.bincount(cells, minlength=count), comm)).cumsum()
        probes = max(reached.searchsorted(_TRIAL_RECALL * reached[-1]), held.searchsorted(most))
        return replace(self, centres=centres, cells=cells, probes=min(count, int(probes) + 1))

    def without_spare_copies(self, most: int) -> "Index":
        """Only the first few of equal vectors can be anyone's nearest. The rest crowd a cell."""
        values = np.ascontiguousarray(self.rows.values)
        kind = pa.binary(values.shape[1] * values.itemsize)
        whole = pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
        codes = whole.dictionary_encode().indices.to_numpy()
        order = np.argsort(codes, kind="stable")
        kept = np.sort(order[ranks(codes[order]) <= most])
        cells = self.cells[kept] if self.probes else self.cells
        return (
            self if len(kept) == len(values) else replace(self, rows=self.rows[kept], cells=cells)
        )

    def search(self, queries: Vectors, most: int) -> Array:
        # FAISS rounds otherwise than `_measured` does, which so gets twice as many.
        asked = min(len(self.rows), 2 * most)
        if not asked:
            return joined([])
        lists = self._lists if self.probes else None

        def nearest(piece: Vectors) -> Array:
            if lists is None:
                return self._measured(piece, self._among_all(piece.values, most, asked))
            how = _faiss().SearchParametersIVF(nprobe=self.probes)
            return self._measured(piece, lists.search(piece.values, asked, params=how)[1])

        size = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // (asked * self.rows.width)))
        return joined(best(hits, most) for hits in in_order(nearest, queries.pieces(size)))

    def _among_all(self, queries: Array, most: int, asked: int) -> Array:
        """The places of `asked` rows for each query, which hold its `most` nearest.

        FAISS answers many queries by a product of matrices, whose rounding hides the distances
        between vectors that lie close. It answers a lone one by subtracting, which is slower.
        """
        knn, values = _faiss().knn, self.rows.values
        squares, found = knn(queries, values, asked)
        if asked < len(values):
            sizes = np.square(queries).sum(axis=1) + squares[:, -1]
            noise = _ROUNDING * math.sqrt(self.rows.width) * sizes
            for row in np.flatnonzero(squares[:, -1] - squares[:, most - 1] <= noise):
                found[row] = knn(queries[row, None], values, asked)[1]
        return np.asarray(found)

    def _measured(self, queries: Vectors, found: Array) -> Array:
        gaps = self.rows.values[found] - queries.values[:, None]
        squares = np.einsum("qcv,qcv->qc", gaps, gaps)
        asking = np.broadcast_to(queries.ordinals[:, None], found.shape)
        return hits_of(*(each[found >= 0] for each in (asking, self.rows.ordinals[found], squares)))

    @cached_property
    def _lists(self) -> Any:
        from faiss.contrib.ivf_tools import add_preassigned

        faiss, (count, width) = _faiss(), self.centres.shape
        (centres := faiss.IndexFlatL2(width)).add(self.centres)
        lists = faiss.IndexIVFFlat(centres, width, count)
        add_preassigned(lists, np.ascontiguousarray(self.rows.values), self.cells)
        return lists


def _centres(sample: Array, count: int) -> Array:
    means = _faiss().Kmeans(sample.shape[1], count, niter=_ITERATIONS, min_points_per_centroid=1)
    means.train(sample)
    return np.asarray(means.centroids)


def _faiss() -> ModuleType:
    """FAISS, kept to the calling thread. It has an OpenMP of its own, whose threads would spin
    against PyTorch's and hang a later fork. So the work is spread by `in_order` instead."""
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss
