"""Reads labelled rows once, and keeps what a report shows of them, as a mergeable state."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.review.curve import Curve
from hpcc_dl.review.drift.detection import Drift, why_not
from hpcc_dl.review.segments import Segments
from hpcc_dl.tasks.metrics import Outcomes

_BASELINE = "baseline "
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


class Findings:
    """Of one worker's rows, which may be none. The network runs once over each."""

    def __init__(self, model: Model, scorer: Scorer, data: Records) -> None:
        scorer = scorer.of_one_target()
        self.selection, self._task = data.selection, scorer.task
        self._is_ensemble, self._is_narrowed = len(model.members) > 1, scorer.is_narrowed
        self.sample = _Lowest("sample", _SAMPLE_ROWS)  # rows drawn at random
        self.worst = _Lowest("worst", _MISTAKES)  # the surest mistakes, or the largest errors
        self.baseline = scorer.task.baseline()
        has_answers = scorer.task.fields and scorer.task.answers_rows
        self.curve = Curve(scorer.task) if has_answers else None
        self.segments = Segments(scorer, data.selection) if has_answers else None
        self.drift = None if why_not(model) else Drift(model, scorer.whole)
        labelled = scorer.labelled(replace(data, chunks=self._watched(data.chunks)))
        sampled = replace(data, chunks=self._sampled(labelled.chunks))
        self.evaluation = scorer.at(None, allow_unseen="*").measure(sampled, also=[self._add])

    def to_arrays(self) -> dict[str, Array]:
        arrays = {_BASELINE + name: part for name, part in self.baseline.to_arrays().items()}
        for state in self._states():
            arrays |= state.to_arrays()
        return arrays

    def merge(self, arrays: Mapping[str, Array]) -> None:
        own = (name for name in arrays if name.startswith(_BASELINE))
        self.baseline.merge({name.removeprefix(_BASELINE): arrays[name] for name in own})
        for state in self._states():
            state.merge(arrays)

    def _states(self) -> Iterator[Any]:
        states = self.evaluation, self.sample, self.worst, self.curve, self.segments, self.drift
        return filter(None, states)

    def _watched(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Drift is of every target, and of the rows that lack the chosen one too."""
        for chunk in filter(len, chunks):
            yield chunk
            if self.drift and self._is_narrowed:
                self.drift.add(chunk)

    def _sampled(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in filter(len, chunks):
            yield chunk
            self.sample.offer(chunk, random_keys(chunk.ordinals, seed=0))

    def _add(self, chunk: Chunk, rows: Outcomes) -> None:
        if not self._task.answers_rows:
            return
        # An autoencoder's targets are its inputs.
        outputs = self._task.scored(np, rows.outputs, [rows.targets])
        badness = self._task.badness(rows.targets, self._task.answer(outputs))
        self.worst.offer(chunk.filter(badness > 0), -badness[badness > 0])
        self.baseline.add(rows)
        if self.curve and self.segments:
            self.curve.add(chunk, rows)
            self.segments.add(chunk, rows)
        if self._task.exposure:  # drift compares the rates
            outputs = outputs / self._task.exposures(chunk, Problems(chunk.ordinals))
        if self.drift and not self._is_narrowed:
            self.drift.add(chunk, None if self._is_ensemble else outputs)
