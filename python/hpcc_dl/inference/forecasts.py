"""Forecasts the steps that follow each series."""

import json
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.series import times
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.reading import SeriesRows
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing
from hpcc_dl.records.columns import Array
from hpcc_dl.records.labels import as_labels, blank_out
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.series import grouped, names_of, ungrouped
from hpcc_dl.records.source import Chunk


class Forecasts(NamedTuple):
    """The arrays are [series, step]."""

    keys: list[pa.Array]  # each field that tells series apart, with a value for each series
    times: Array  # written as the history's are
    value: Array
    low: Array
    high: Array


def windowing_of(model: Model | Scorer) -> Windowing:
    preprocessing = model.members[0].preprocessing
    if not preprocessing.windowing:
        raise OptionError(
            f"forecast: expected a model that was trained on series, received a "
            f"{preprocessing.task.name} model. Use score."
        )
    return preprocessing.windowing


def forecast(scorer: Scorer, chunk: Chunk) -> Forecasts:
    """Each row of the chunk is a whole series, whose forecast starts after its last value."""
    windowing = windowing_of(scorer)
    rows, horizon, clock = windowing.rows(chunk), windowing.horizon, windowing.clock
    assert rows.moments is not None
    panel, positions = windowing.panel(rows)
    for series in np.flatnonzero(panel.ends == panel.starts)[:1]:
        raise DataError(
            f'Field "{windowing.target.name}", {rows.subject(rows.starts[series])}: expected at '
            "least one value to forecast from, received none."
        )
    moments = clock.following(
        rows.moments, rows.starts, positions.searchsorted(panel.ends - 1), horizon
    )
    field = rows.rows.columns.schema.field(rows.rows.position(rows.time))
    written = times.written(
        moments.ravel(), field, rows.rows.column(rows.time).unique(), clock.is_dated
    )
    when = np.reshape(written.to_pylist(), moments.shape)
    _check_known(windowing, rows, panel, positions, when)

    everyone, stops = np.arange(len(chunk)), panel.starts + panel.lengths
    windows = windowing.cut(panel, everyone, panel.ends, stops)
    low, value, high = windows.restored(scorer.outputs([{FEED: windows.inputs}]))
    return Forecasts(rows.key_columns(rows.starts), when, value, low, high)


def as_json(
    scorer: Scorer,
    chunk: Chunk,
    selection: Selection,
    more: Callable[[Chunk], list[dict[str, Any]]] | None = None,
) -> list[str]:
    """Each prepared row's forecasts, for ECL. Plain records come as one row, yet to be grouped.

    `more` gives other fields for each step of some series.
    """
    keys = windowing_of(scorer).key_names
    scorer.task.check_target(selection)
    chunks = [chunk] if selection.time else grouped([ungrouped(chunk)[0]], keys)
    pieces = [piece for each in chunks for piece in scorer.pieces(each)]
    found = [
        [
            {"series": name, "time": time, "step": step, "value": value, "low": low, "high": high}
            for step, (time, value, low, high) in enumerate(zip(*own, strict=True), 1)
        ]
        for part in (forecast(scorer, piece) for piece in pieces)
        for name, *own in zip(names_of(part.keys, len(part.times)), *part[1:], strict=True)
    ]
    if more:
        for step, added in zip(chain(*found), chain(*map(more, pieces)), strict=True):
            step.update(added)
    rows = found if selection.time else [[step for steps in found for step in steps]]
    return [json.dumps({"steps": steps}, ensure_ascii=False) for steps in rows]


def _check_known(
    windowing: Windowing, rows: SeriesRows, panel: Panel, positions: Array, when: Array
) -> None:
    """Without its future values, a field would silently count as having its usual one."""
    everyone, stops = np.arange(len(when)), panel.starts + panel.lengths
    for feature in windowing.known:
        labels = as_labels(blank_out(rows.rows.column(feature.name), feature.unknown))
        is_given = pc.not_equal(labels, "").to_numpy(zero_copy_only=False) | _knows_blanks(feature)
        given = np.full(len(panel.values), np.nan)
        given[positions[is_given]] = 1
        coming = panel.around(given, everyone, panel.ends, range(windowing.horizon), stops)
        for series, step in np.argwhere(np.isnan(coming))[:1]:
            target, last = windowing.target.name, panel.values[panel.ends[series] - 1]
            raise DataError(
                f'Field "{feature.name}", {rows.subject(rows.starts[series])}: expected a value at '
                f"{when[series][step]}, since it is known in advance. Give it for each of the "
                f'{windowing.horizon} steps after the last "{target}", which is {last:g}. Their '
                f'"{target}" must be blank, or a value that unknown names, as in "{target}: -1".'
            )


def _knows_blanks(feature: Feature) -> bool:
    """Whether training had a blank, which is then one of the field's values."""
    if isinstance(encoder := feature.encoder, Category):
        return "" in encoder.vocabulary or not encoder.vocabulary
    return getattr(encoder, "marks_missing", False)
