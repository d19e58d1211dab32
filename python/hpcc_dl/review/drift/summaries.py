"""Sums up the rows that a model was trained on, so that drift has something to compare with.

Before training, each worker only sets a bounded sample aside. The rest is done afterwards. Whether
a row is in a sample follows from its ordinal, and not from the worker that has it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.data import pooling, prefetch, samples
from hpcc_dl.data.loader import Loader
from hpcc_dl.data.splitting import Rule
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.preprocessing.splits import is_drawn
from hpcc_dl.records import spool
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from hpcc_dl.review.drift import readings
from hpcc_dl.review.drift.histograms import Histogram
from hpcc_dl.review.drift.readings import FieldReader, Reading

_ROWS, _HELD_OUT_ROWS, _BYTES = 10_000, 2_500, 2**24
_LEAST_PREDICTED = 500
_STREAM = 2**31  # of random keys, which no split or shuffle uses
Readings = dict[tuple[str, str], Reading]  # by field and aspect


class Summariser:
    """Every worker makes one before its rows are encoded, and calls it together with the others."""

    def __init__(
        self, received: list[list[Chunk]], is_held_out: Rule, held_out_rows: int, comm: Communicator
    ) -> None:
        """`received` has the training records, and then any that were given to validate on."""
        (own, *given), self._is_held_out, self._comm = received, is_held_out, comm
        rows, room = _extent(own, comm)
        self._share = min(_ROWS, room) / rows
        self._held_out_share = min(_HELD_OUT_ROWS, room) / held_out_rows if held_out_rows else 0
        self._own = _kept(
            own, lambda chunk: self._is_sampled(chunk) | self._is_sampled_held_out(chunk)
        )
        self._given: list[Chunk] = []
        if given:
            rows, room = _extent(given[0], comm)
            share = min(_HELD_OUT_ROWS, room) / max(1, rows)
            self._given = _kept(given[0], lambda chunk: is_drawn(chunk.ordinals, share, _STREAM))
        self._fitted: Readings = {}
        self._validated: Readings = {}

    def take_predictions(
        self, network: Network, objective: Objective, training: Loader, validation: Loader
    ) -> None:
        """A second run, which trains on the validation rows too, leaves the first's for those."""
        if not objective.task.answers_rows:
            return
        counts = np.sum(self._comm.all_gather([len(training), len(validation)]), axis=0)

        def of(loader: Loader, share: float) -> Readings:
            own = _joined(_predicted(network, objective, loader, share)).values()
            shares = self._comm.all_gather(
                [one._replace(values=one.values.tolist()) for one in own]
            )
            return _joined(Reading(*one) for theirs in shares for one in theirs)

        if counts[1]:
            self._validated = of(validation, _HELD_OUT_ROWS / counts[1])
        if self._validated:
            most = np.clip(counts[1], _LEAST_PREDICTED, _HELD_OUT_ROWS)
            self._fitted = of(training, most / counts[0])

    def summaries(self, preprocessing: Preprocessing) -> list[dict[str, Any]]:
        """Only the first worker is given them."""
        own, given = (
            pooling.joined(pooling.pooled(s, self._comm)) for s in (self._own, self._given)
        )
        if not own:
            return []
        kept = own[0].take(own[0].ordinals.argsort())
        rows, held_out = (
            kept.filter(self._is_sampled(kept)),
            kept.filter(self._is_sampled_held_out(kept)),
        )
        sides = rows.filter(~self._is_held_out(rows)), *(given or [held_out])
        found = [*_of_fields(preprocessing, rows, *sides), *self._of_predictions()]
        return list(map(asdict, found))

    def _is_sampled(self, chunk: Chunk) -> Array:
        return is_drawn(chunk.ordinals, self._share, _STREAM)

    def _is_sampled_held_out(self, chunk: Chunk) -> Array:
        return np.asarray(
            is_drawn(chunk.ordinals, self._held_out_share, _STREAM) & self._is_held_out(chunk)
        )

    def _of_predictions(self) -> Iterator[Histogram]:
        """A network is surer of the rows that it was trained on, so those alone would mislead."""
        for key, fitted in self._fitted.items():
            histogram = Histogram.fit(_joined([fitted, self._validated[key]])[key])
            yield replace(
                histogram,
                counts=histogram.count(self._validated[key].values).tolist(),
                fitted=histogram.count(fitted.values).tolist(),
            )


def _of_fields(preprocessing: Preprocessing, rows: Chunk, *sides: Chunk) -> Iterator[Histogram]:
    """The sides are rows that the encoders were fitted to, and rows that they were not."""

    def read(name: str, reader: FieldReader, chunk: Chunk) -> Readings:
        pieces = readings.pieces(preprocessing, chunk)
        return _joined(one for own in pieces for one in reader.read(own.column(name), own.ordinals))

    for feature in readings.watched(preprocessing):
        every = read(feature.name, reader := FieldReader(feature), rows)
        is_coded = any(reading.is_coded for reading in every.values())
        by_side = [read(feature.name, reader, side) for side in sides if is_coded]
        for key, reading in every.items():
            values = (side[key].values if key in side else np.zeros(0) for side in by_side)
            histogram = Histogram.fit(reading)
            yield histogram.with_unseen(reading.values, *values) if reading.is_coded else histogram


def _predicted(
    network: Network, objective: Objective, loader: Loader, share: float
) -> Iterator[Reading]:
    positions = predict.drawn(loader, share, _STREAM)
    for raw, batch in predict.raw_outputs_at(network, loader, positions):
        scored = objective.scored(raw, batch)
        yield from readings.of_predictions(objective.task, prefetch.collected([[scored]])[0])


def _extent(chunks: list[Chunk], comm: Communicator) -> tuple[int, int]:
    """All the workers' rows, and how many of them a sample has room for."""
    rows, sizes = samples.sizes_of(chunks, comm)
    # By powers of two, so that the few bytes which each chunk adds do not change the rows.
    return rows, max(16, _BYTES >> (sum(sizes) // max(1, rows)).bit_length())


def _kept(chunks: list[Chunk], rule: Rule) -> list[Chunk]:
    parts = (chunk.take(np.flatnonzero(rule(chunk))) for chunk in spool.skimmed(chunks))
    return pooling.reduced(filter(len, parts), lambda rows: rows, SINGLE_PROCESS)


def _joined(parts: Iterable[Reading]) -> Readings:
    found: dict[tuple[str, str], list[Reading]] = {}
    for part in parts:
        found.setdefault((part.field, part.aspect), []).append(part)
    return {
        key: own[0]._replace(values=np.concatenate([part.values for part in own]))
        for key, own in found.items()
    }
