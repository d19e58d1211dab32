"""Reads labelled rows once, and keeps what a report shows of them, as a mergeable state."""

from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hpcc_dl.inference.evaluation import Evaluation
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records

_MISTAKES = 12
_SAMPLE_ROWS = 2_000
_MOST_BYTES, _FEWEST_ROWS = 32 * 2**20, 100  # of a sample of large rows


class _Lowest:
    """The rows with the lowest keys so far, in the keys' order."""

    rows: Chunk
    _keys: Array | None = None

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most

    def offer(self, chunk: Chunk, keys: Array) -> None:
        chunk, keys = self._lowest(chunk, keys)
        if self._keys is not None:
            ordinals = np.concatenate([self.rows.ordinals, chunk.ordinals])
            both = Chunk(ordinals, pa.concat_batches([self.rows.columns, chunk.columns]))
            chunk, keys = self._lowest(both, np.concatenate([self._keys, keys]))
        self.rows, self._keys = chunk, keys

    def to_arrays(self) -> dict[str, Array]:
        if self._keys is None:
            return {}
        content = np.frombuffer(serialization.of_chunks([self.rows]), np.uint8)
        return {self._name: content, f"{self._name} keys": self._keys}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        if self._name in arrays:
            (chunk,) = serialization.chunks_in([arrays[self._name].tobytes()])
            self.offer(chunk, arrays[f"{self._name} keys"])

    def _lowest(self, chunk: Chunk, keys: Array) -> tuple[Chunk, Array]:
        order = np.lexsort([chunk.ordinals, keys])[: self._most]
        if (rows := chunk.take(order)).columns.nbytes <= _MOST_BYTES:
            return rows, keys[order]
        # The row that passes the limit stays, or a smaller one could come and take its place.
        count = bisect(range(len(rows)), _MOST_BYTES, key=lambda n: rows.columns[:n].nbytes)
        order = order[: max(_FEWEST_ROWS, count)]
        return chunk.take(order), keys[order]


@dataclass(frozen=True)
class Findings:
    selection: Selection
    evaluation: Evaluation  # of every row
    sample: _Lowest  # rows drawn at random
    worst: _Lowest  # the most confident mistakes, or the largest errors, worst first

    def to_arrays(self) -> dict[str, Array]:
        return self.evaluation.to_arrays() | self.sample.to_arrays() | self.worst.to_arrays()

    def merge(self, arrays: Mapping[str, Array]) -> None:
        for part in (self.evaluation, self.sample, self.worst):
            part.merge(arrays)


def examine(scorer: Scorer, data: Records) -> Findings:
    """One worker's rows, which may be none."""
    scorer, task = scorer.at(None, allow_unseen="*"), scorer.task
    sample, worst = _Lowest("sample", _SAMPLE_ROWS), _Lowest("worst", _MISTAKES)

    def watched() -> Iterator[Chunk]:
        for chunk in filter(len, data.chunks):
            yield chunk
            sample.offer(chunk, random_keys(chunk.ordinals, seed=0))
            for piece in scorer.pieces(chunk):
                badness = task.badness(task.encode_all([piece]), scorer.score(piece).answers)
                worst.offer(piece.filter(badness > 0), -badness[badness > 0])

    return Findings(data.selection, scorer.measure(replace(data, chunks=watched())), sample, worst)
