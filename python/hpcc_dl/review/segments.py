"""The mean predicted beside the mean actual in the segments of every field, in one pass."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.records.columns import SCALARS, Array, kind_of
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.review.cuts import Tally
from hpcc_dl.review.fields import Field
from hpcc_dl.review.means import WIDTH, Means, Sums
from hpcc_dl.tasks.metrics import Outcomes

_MOST_FIELDS = 500
_FEWEST_ROWS = 20  # that earn a value its own segment, however many others are commoner
_FALSE_ALARMS = 0.01  # the chance that `worst` names any segment of a model that is right in all


class Segments:
    """Pass `add` to `Scorer.measure`. A field need not be a feature, though features come first."""

    def __init__(self, scorer: Scorer, selection: Selection) -> None:
        self._means, self._selection = Means(scorer.task), selection
        read = [member.preprocessing for member in scorer.members]
        # A side of a pair may be mistyped, so it has whichever role fits all its values.
        sides = {name for own in read if own.pairing for name in own.pairing.names}
        features = (feature for own in read for feature in own.features)
        self._features = [replace(own, role="") if own.name in sides else own for own in features]
        # All that the model predicts. Rows that are chosen by an outcome always look wrong.
        self._targets = [own.name for own in scorer.whole.task.fields]
        self._fields: list[Field] = []
        self._tallies: dict[str, Tally] = {}
        self._whole = np.zeros(WIDTH)

    def add(self, chunk: Chunk, rows: Outcomes) -> None:
        schema = chunk.columns.schema
        if not self._fields:
            names = self._names(schema)
            self._fields = list(Field.each(names, schema, self._selection, self._features))
            self._tallies = {field.name: Tally(WIDTH) for field in self._fields}
        _, sums = self._means.of_rows(rows)
        self._whole += sums.sum(axis=0)
        for field in self._fields:
            if not self._tallies[field.name].is_partial:
                self._tallies[field.name].add(field, chunk, sums)

    def to_arrays(self) -> dict[str, Array]:
        names = json.dumps(list(self._tallies))
        arrays: dict[str, Array] = {"segments": np.frombuffer(names.encode(), np.uint8)}
        arrays["segments sums"] = self._whole
        for place, tally in enumerate(self._tallies.values()):
            arrays |= tally.to_arrays(f"segments {place}")
        return arrays

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self._whole += arrays["segments sums"]
        for place, name in enumerate(json.loads(arrays["segments"].tobytes())):
            self._tallies.setdefault(name, Tally(WIDTH)).merge(arrays, f"segments {place}")

    def result(self) -> list[dict[str, Any]]:
        """A row for each segment of each field, but for fields whose values are too many to count.

        `is_off` says that chance cannot explain the gap, even among so many segments. `severity` is
        the gap in standard errors, roughly.
        """
        whole, found = Sums(*self._whole), list[tuple[dict[str, Any], Sums]]()
        for name, tally in self._tallies.items():
            cut, sums = tally.cut(whole.rows, tally.enough_for(_FEWEST_ROWS))
            if not cut.is_partial and np.count_nonzero(sums[:, 0]) > 1:
                pairs = zip(cut.segments, map(Sums._make, sums), strict=True)
                found += [({"field": name, **s._asdict()}, own) for s, own in pairs if own.weight]
        z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / max(1, len(found)))
        return [row | self._figures(own, whole, z) for row, own in found]

    def overall(self, z: float) -> dict[str, Any]:
        """The same figures of all the rows, which are off if their gap is `z` standard errors."""
        return self._figures(Sums(*self._whole), Sums(*self._whole), z)

    def worst(self, most: int = 8) -> list[dict[str, Any]]:
        """The segments that are off, the worst first."""
        off = (row for row in self.result() if row["is_off"])
        return sorted(off, key=lambda row: -round(row["severity"], 6))[:most]

    def _figures(self, own: Sums, whole: Sums, z: float) -> dict[str, Any]:
        figures, severity = self._means.figures(own, whole), self._means.gap(own, whole)
        return {"rows": int(own.rows), **figures, "severity": severity, "is_off": severity > z}

    def _names(self, schema: pa.Schema) -> Sequence[str]:
        left_out = {name.lower() for name in (*self._targets, self._selection.weight.strip())}
        known = {feature.name.lower() for feature in self._features}
        names = [own.name for own in schema if kind_of(own.type) in SCALARS]
        names = [name for name in names if name.lower() not in left_out]
        return sorted(names, key=lambda name: name.lower() not in known)[:_MOST_FIELDS]
