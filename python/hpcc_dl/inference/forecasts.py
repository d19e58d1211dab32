"""Forecasts the steps that follow each series."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.preprocessing.series import times
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.reading import SeriesRows, width_of
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing
from hpcc_dl.records.columns import Array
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
    _check_known(windowing, rows, panel, when)

    everyone, stops = np.arange(len(chunk)), panel.starts + panel.lengths
    windows = windowing.cut(panel, everyone, panel.ends, stops)
    low, value, high = windows.restored(scorer.outputs([{FEED: windows.inputs}]))
    return Forecasts(rows.key_columns(rows.starts), when, value, low, high)


def as_json(scorer: Scorer, chunk: Chunk, selection: Selection) -> list[str]:
    """Each prepared row's forecasts, for ECL. Plain records come as one row, yet to be grouped."""
    keys = windowing_of(scorer).key_names
    scorer.task.check_target(selection)
    chunks = [chunk] if selection.time else grouped([ungrouped(chunk)[0]], keys)
    found = [
        [
            {"series": name, "time": time, "step": step, "value": value, "low": low, "high": high}
            for step, (time, value, low, high) in enumerate(zip(*own, strict=True), 1)
        ]
        for part in (forecast(scorer, piece) for each in chunks for piece in scorer.pieces(each))
        for name, *own in zip(names_of(part.keys, len(part.times)), *part[1:], strict=True)
    ]
    rows = found if selection.time else [[step for steps in found for step in steps]]
    return [json.dumps({"steps": steps}, ensure_ascii=False) for steps in rows]


def _check_known(windowing: Windowing, rows: SeriesRows, panel: Panel, when: Array) -> None:
    """Without its future values, a field would silently count as having its usual one."""
    everyone, stops = np.arange(len(when)), panel.starts + panel.lengths
    coming = panel.around(panel.changing, everyone, panel.ends, range(windowing.horizon), stops)
    for place, feature in enumerate(windowing.known):
        columns = coming[
            ..., width_of(windowing.known[:place]) : width_of(windowing.known[: place + 1])
        ]
        is_lacking = np.isnan(columns).any(2)
        if getattr(feature.encoder, "marks_missing", False):  # then a blank is one of its values
            is_lacking &= panel.ends[:, None] + np.arange(windowing.horizon) >= stops[:, None]
        for series, step in np.argwhere(is_lacking)[:1]:
            raise DataError(
                f'Field "{feature.name}", {rows.subject(rows.starts[series])}: expected a value at '
                f"{when[series][step]}, since it is known in advance. Give each of the next "
                f'{windowing.horizon} steps a row whose "{windowing.target.name}" is blank, or has '
                "a value that unknown names."
            )
