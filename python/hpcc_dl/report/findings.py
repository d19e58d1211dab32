"""Reads labelled rows once, and keeps what a report shows of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.metrics import Metrics

_MISTAKES = 12
_SAMPLE_ROWS = 2_000
_SAMPLE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Findings:
    metrics: Metrics  # of every row
    sample: Chunk  # rows drawn at random
    worst: Chunk  # the most confident mistakes, or the largest errors, worst first


def examine(scorer: Scorer, task: Task, data: Records) -> Findings:
    sample, worst = _Lowest(), _Lowest()

    def watched() -> Iterator[Chunk]:
        for chunk in filter(len, data.chunks):
            yield chunk
            row_bytes = 1 + chunk.columns.nbytes // len(chunk)
            size = int(np.clip(_SAMPLE_BYTES // row_bytes, 100, _SAMPLE_ROWS))
            sample.offer(chunk, random_keys(chunk.ordinals, seed=0), size)
            badness = task.badness(task.encode_all([chunk]), scorer.score(chunk).answers)
            worst.offer(chunk.filter(badness > 0), -badness[badness > 0], _MISTAKES)

    metrics = scorer.evaluate(replace(data, chunks=watched()))
    return Findings(metrics, sample.rows, worst.rows)


class _Lowest:
    """The rows with the lowest keys so far, in the keys' order."""

    rows: Chunk
    _keys: Array | None = None

    def offer(self, chunk: Chunk, keys: Array, most: int) -> None:
        chunk, keys = _lowest(chunk, keys, most)
        if self._keys is not None:
            ordinals = np.concatenate([self.rows.ordinals, chunk.ordinals])
            both = Chunk(ordinals, pa.concat_batches([self.rows.columns, chunk.columns]))
            chunk, keys = _lowest(both, np.concatenate([self._keys, keys]), most)
        self.rows, self._keys = chunk, keys


def _lowest(chunk: Chunk, keys: Array, most: int) -> tuple[Chunk, Array]:
    order = np.lexsort([chunk.ordinals, keys])[:most]
    return chunk.take(order), keys[order]
