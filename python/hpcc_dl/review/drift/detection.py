"""Compares rows with those that a model was trained on, in a state that workers can merge."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import ModelError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import PREDICTION, Model
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk, Records, no_rows
from hpcc_dl.review.drift import readings, stability
from hpcc_dl.review.drift.histograms import Histogram
from hpcc_dl.review.drift.readings import FieldReader, Reading
from hpcc_dl.review.drift.stability import Verdict

_FALSE_ALARMS = 0.01  # for all the fields together, by bounds that overstate a chance many times
_SHARES = ("missing", "unseen", "out_of_range")
_ABSENT = "The records lack this field."
_FIRST = "These are the predictions of the ensemble's first network."
_NO_REFERENCE = (
    "There are no predictions to compare with, as the model was averaged, or had no validation "
    "rows that were new to it."
)


def why_not(model: Model) -> str | None:
    """Why drift cannot be measured for this model."""
    if model.summaries:
        return None
    provenance, lack = model.provenance, "The model has no summaries of its training rows"
    if model.members[0].preprocessing.windowing:
        return "Drift is not measured for series, which are meant to move. Backtest with evaluate."
    if not provenance.created:
        return f"{lack}, as an earlier release made it. Train it again to measure drift."
    if not provenance.parents:
        return f"{lack}, as it was imported. Train it further, with startFrom, to measure drift."
    return (
        f"{lack}, as the models that it combines were trained on different rows, or have none. "
        "Measure drift for each of them."
    )


class Drift:
    """`result` gives `rows`, `drifted`, a list `fields` and `prediction`, which is one more row."""

    def __init__(self, model: Model, scorer: Scorer) -> None:
        if why := why_not(model):
            raise ModelError(why)
        self._member, self._is_ensemble = scorer.members[0], len(model.members) > 1
        self._readers: dict[str, FieldReader] = {}
        for feature in (
            f for member in model.members for f in readings.watched(member.preprocessing)
        ):
            self._readers.setdefault(feature.name, FieldReader(feature))
        histograms = (Histogram(**stored) for stored in model.summaries)
        self._histograms = {(one.field, one.aspect): one for one in histograms}
        self._counts = {k: np.zeros(len(h.counts), int) for k, h in self._histograms.items()}
        self._rows, self._absent = np.zeros(1, int), np.zeros(len(self._readers), int)

    def of(self, data: Records) -> Self:
        """Takes in one worker's rows, which may be none."""
        for chunk in data.chunks:
            self.add(chunk)
        return self

    def add(self, chunk: Chunk, outputs: Array | None = None) -> None:
        """`outputs` are the first network's, if it has already run on these rows."""
        self._rows += len(chunk)
        for piece in readings.pieces(self._member.preprocessing, self._filled(chunk)):
            own, outputs = (None, None) if outputs is None else np.split(outputs, [len(piece)])
            for reading in self._read(piece, own):
                if histogram := self._histograms.get(key := (reading.field, reading.aspect)):
                    self._counts[key] += histogram.count(reading.values)

    def to_arrays(self) -> dict[str, Array]:
        counts = np.concatenate(list(self._counts.values()))
        return {"drift rows": self._rows, "drift absent": self._absent, "drift counts": counts}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self._rows += arrays["drift rows"]
        self._absent += arrays["drift absent"]
        ends = np.cumsum(list(map(len, self._counts.values())))
        for own, other in zip(
            self._counts.values(), np.split(arrays["drift counts"], ends), strict=False
        ):
            own += other

    def result(self) -> dict[str, Any]:
        if not (rows := int(self._rows[0])):
            raise no_rows("measure drift on")
        chance = _FALSE_ALARMS / (stability.TESTS * len(self._histograms))
        roles: dict[str, str] = {}
        verdicts: dict[str, list[Verdict]] = {}
        for key, histogram in self._histograms.items():
            roles.setdefault(histogram.field, histogram.role)
            verdict = stability.judge(histogram, self._counts[key], chance)
            verdicts.setdefault(histogram.field, []).append(verdict)
        notes = {n: _ABSENT for n, is_so in zip(self._readers, self._absent, strict=True) if is_so}
        predicted = verdicts.pop(PREDICTION, [])
        fields = [_row(name, roles[name], own, notes.get(name)) for name, own in verdicts.items()]
        note = _FIRST * self._is_ensemble if predicted else _NO_REFERENCE
        prediction = _row(PREDICTION, "prediction", predicted, note)
        drifted = any(row["drifted"] for row in [*fields, prediction])
        return {"rows": rows, "drifted": drifted, "fields": fields, "prediction": prediction}

    def _read(self, chunk: Chunk, outputs: Array | None) -> Iterator[Reading]:
        for name, reader in self._readers.items():
            yield from reader.read(chunk.column(name), chunk.ordinals)
        if any(field == PREDICTION for field, _ in self._histograms):
            own, problems = self._member.preprocessing, Problems(chunk.ordinals, keep=True)
            if outputs is None:
                outputs = self._member.outputs(own.inputs(chunk, problems))
            yield from readings.of_predictions(own.task, outputs, problems.found)

    def _filled(self, chunk: Chunk) -> Chunk:
        """A field that has gone is missing in every row. Without any, these are other records."""
        columns, present = chunk.columns, {name.lower() for name in chunk.columns.schema.names}
        is_absent = [name.lower() not in present for name in self._readers]
        self._absent += is_absent
        for name in np.compress(is_absent, list(self._readers)).tolist():
            if all(is_absent):
                chunk.column(name)  # which refuses them, and says what they have
            columns = columns.append_column(name, pa.nulls(len(chunk)))
        return Chunk(chunk.ordinals, columns)


def _row(field: str, role: str, verdicts: list[Verdict], note: str | None) -> dict[str, Any]:
    """A field that has several readings shows the highest of each figure."""
    changes = list(dict.fromkeys(change for verdict in verdicts for change in verdict.changes))
    row = {"field": field, "role": role, "drifted": bool(changes)}
    row["stability_index"] = max((verdict.stability_index for verdict in verdicts), default=None)
    for name in _SHARES:
        pairs = [tuple(map(float, verdict.shares[name])) for verdict in verdicts]
        row[f"{name}_share"], row[f"training_{name}_share"] = max(pairs, default=(None, None))
    notes = [note, f"Changed: {', '.join(changes[:4])}." if changes else None]
    notes += [stability.MOVED_ON] * any(verdict.has_moved_on for verdict in verdicts)
    return row | {"note": " ".join(filter(None, notes))}
