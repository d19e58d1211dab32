"""The metrics in each segment of a field. Rows are read once to cut it, and again to measure."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, Records, no_rows
from hpcc_dl.review.cells import totals
from hpcc_dl.review.cuts import Cut, Tally
from hpcc_dl.review.fields import Field
from hpcc_dl.review.groups import Groups
from hpcc_dl.review.means import WIDTH, Means, Sums
from hpcc_dl.review.settings import MOST_SEGMENTS, SegmentOptions
from hpcc_dl.tasks.metrics import Metrics, Outcomes

_LABELS_COUNTED = 2**16


class Survey:
    """The first reading, which runs no network. Its result is the `Cut`, as JSON."""

    def __init__(self, model: Model, options: SegmentOptions, data: Records) -> None:
        scorer = Scorer(model, options).of_one_target()
        Means(scorer.task, options.label)  # which refuses what the second reading would
        self._most, self._rows, self._tally = options.most, 0, Tally(1, _LABELS_COUNTED)
        field = None
        for chunk in filter(len, scorer.labelled(data).chunks):
            field = field or _field(model, options, data.selection, chunk)
            self._tally.add(field, chunk, np.ones((len(chunk), 1)))
            self._rows += len(chunk)

    def to_arrays(self) -> dict[str, Array]:
        return self._tally.to_arrays("tally") | {"rows": np.array([self._rows])}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self._tally.merge(arrays, "tally")
        self._rows += int(arrays["rows"][0])

    def result(self) -> str:
        if not self._rows:
            raise no_rows("evaluate")
        return json.dumps(asdict(self._tally.cut(self._rows, self._most)[0]))


class BySegment:
    """The second reading. Its result is that of `evaluate`, with `segments` and `warnings`."""

    def __init__(
        self, model: Model, options: SegmentOptions, cut: str, data: Records, overall: bool = True
    ) -> None:
        """Unless `overall`, it spares the metrics of all the rows together."""
        scorer, self._options = Scorer(model, options).of_one_target(), options
        self._cut = Cut.from_json(json.loads(cut))
        count = len(self._cut.segments)
        self._means, self._groups = Means(scorer.task, options.label), Groups(scorer.task, count)
        self._sums, field = np.zeros((count, WIDTH)), None

        def add(chunk: Chunk, rows: Outcomes) -> None:
            nonlocal field
            field = field or _field(model, options, data.selection, chunk)
            places = self._cut.places(field, chunk)
            self._groups.add(places, rows)
            self._sums += totals(places, self._means.of_rows(rows)[1], count)

        self._whole = scorer.measure(data, None if overall else (), [add])

    def to_arrays(self) -> dict[str, Array]:
        return self._whole.to_arrays() | self._groups.to_arrays("groups") | {"sums": self._sums}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self._whole.merge(arrays)
        self._groups.merge(arrays, "groups")
        self._sums += arrays["sums"]

    def result(self) -> Metrics:
        overall, whole, rows = self._whole.result(), Sums(*self._sums.sum(axis=0)), self._sums[:, 0]
        *listed, other, missing = range(len(rows))
        kept = self._cut.worth_listing(rows, self._options.most)
        lumped = [other, *sorted({*listed} - {*kept})]
        segments = [
            self._segment(places, whole)
            for places in (*([place] for place in kept), lumped, [missing])
            if rows[places].any()
        ]
        return overall | {"segments": segments, "warnings": self._warnings(segments, whole.rows)}

    def _segment(self, places: list[int], whole: Sums) -> dict[str, Any]:
        own = Sums(*self._sums[places].sum(axis=0))
        found = self._groups.joined(places).result() if own.weight else {}
        return (
            self._cut.segments[places[0]]._asdict()
            | {"rows": int(own.rows), **self._means.figures(own, whole)}
            | {name: found.get(name) for name in ("loss", *self._means.task.monitors)}
        )

    def _warnings(self, segments: list[dict[str, Any]], rows: float) -> list[str]:
        remedy = f"Raise `most`, up to {MOST_SEGMENTS}, to list more."
        if self._cut.is_partial:
            remedy = (
                f"It has over {_LABELS_COUNTED:,} values, so each that is listed has at least "
                f"{1 / MOST_SEGMENTS:.1%} of the rows."
            )
        return [
            f'Field "{self._options.by}": {own["rows"]:,} of {rows:,.0f} rows have values that are '
            f'too rare to list, and are in the segment "{own["segment"]}". {remedy}'
            for own in segments
            if own["kind"] == "other"
        ]


def _field(model: Model, options: SegmentOptions, selection: Selection, chunk: Chunk) -> Field:
    schema = chunk.columns.schema
    name = one_field("by", options.by, schema.names)
    (field,) = Field.each([name], schema, selection, model.features)
    if field.roles == ["date", "number"] and not pa.types.is_floating(schema.field(name).type):
        return replace(field, roles=[*field.roles, "category"])  # if a float cannot hold its digits
    return field
