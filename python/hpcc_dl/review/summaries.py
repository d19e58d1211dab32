"""Sums up the rows that a model was trained on, so that drift has something to compare with.

Before training, each worker only sets a bounded sample aside. The rest is done afterwards. Whether
a row is in a sample follows from its ordinal, and not from the worker that has it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling, prefetch, samples
from hpcc_dl.data.loader import Loader, Pending
from hpcc_dl.data.splitting import Rule
from hpcc_dl.data.streaming import slices
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records import spool
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from hpcc_dl.review import readings
from hpcc_dl.review.histograms import Histogram
from hpcc_dl.review.readings import FieldReader, Reading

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
        self._rows, self._held_out = _drawn(own, _ROWS, comm), []
        if given:
            self._held_out = _drawn(given[0], _HELD_OUT_ROWS, comm)
        elif held_out_rows:
            self._held_out = _drawn(own, _HELD_OUT_ROWS, comm, held_out_rows, is_held_out)
        self._fitted: Readings = {}
        self._validated: Readings = {}

    def take_predictions(
        self, network: Network, objective: Objective, training: Loader, validation: Loader
    ) -> None:
        """A second run, which trains on the validation rows too, leaves the first's for those."""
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
        rows, held_out = (
            [
                one.take(one.ordinals.argsort())
                for one in pooling.joined(pooling.pooled(own, self._comm))
            ]
            for own in (self._rows, self._held_out)
        )
        if not rows:
            return []
        trained_on = [chunk.filter(~self._is_held_out(chunk)) for chunk in rows]
        found = [*_of_fields(preprocessing, rows, trained_on, held_out), *self._of_predictions()]
        return list(map(asdict, found))

    def _of_predictions(self) -> Iterator[Histogram]:
        """A network is surer of the rows that it was trained on, so those alone would mislead."""
        for key, fitted in self._fitted.items():
            histogram = Histogram.fit(_joined([fitted, self._validated[key]])[key])
            yield replace(
                histogram,
                counts=histogram.count(self._validated[key].values).tolist(),
                fitted=histogram.count(fitted.values).tolist(),
            )


def _of_fields(
    preprocessing: Preprocessing, rows: list[Chunk], *sides: list[Chunk]
) -> Iterator[Histogram]:
    """The sides are rows that the encoders were fitted to, and rows that they were not."""

    def read(name: str, reader: FieldReader, chunks: list[Chunk]) -> Readings:
        pieces = (piece for chunk in chunks for piece in readings.pieces(preprocessing, chunk))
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
    drawn = (
        np.flatnonzero(_is_drawn(loader.ordinals[s], share)) + s.start for s in slices(len(loader))
    )
    positions, size = np.concatenate([np.zeros(0, int), *drawn]), predict.batch_size(network)
    plan = [positions[start : start + size] for start in range(0, len(positions), size)]
    for batch in map(Pending.made, loader.batches(plan) if plan else ()):
        with torch.no_grad():
            scored = objective.scored(network.forward(batch.inputs, training=False), batch)
        yield from readings.of_predictions(objective.task, prefetch.collected([[scored]])[0])


def _drawn(
    chunks: list[Chunk], most: int, comm: Communicator, among: int = 0, rule: Rule | None = None
) -> list[Chunk]:
    """About `most` of all the workers' rows, or of the `among` rows that a rule picks."""
    rows, sizes = samples.sizes_of(chunks, comm)
    # By powers of two, so that the few bytes which each chunk adds do not change the rows.
    most, found = min(most, max(32, _BYTES >> (sum(sizes) // max(1, rows)).bit_length())), []
    for chunk in spool.skimmed(chunks):
        some = chunk.filter(_is_drawn(chunk.ordinals, most / max(1, among or rows)))
        found.append(some.filter(rule(some)) if rule and len(some) else some)
    return pooling.joined(list(filter(len, found)))


def _is_drawn(ordinals: Array, share: float) -> Array:
    return np.asarray(random_keys(ordinals, seed=0, epoch=_STREAM) <= share * 2.0**64)


def _joined(parts: Iterable[Reading]) -> Readings:
    found: dict[tuple[str, str], list[Reading]] = {}
    for part in parts:
        found.setdefault((part.field, part.aspect), []).append(part)
    return {
        key: own[0]._replace(values=np.concatenate([part.values for part in own]))
        for key, own in found.items()
    }
