"""Shares out each forecast among the series' other fields, as `explainer` does for a row.

The baseline is the forecast from the series' own history, with every other field at a typical
value. A field that changes is judged beside its own history, so what is typical of it is too.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcc_dl.inference.explainer import plan
from hpcc_dl.inference.forecasts import windowing_of
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.reading import width_of
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing
from hpcc_dl.records.columns import Array, owners
from hpcc_dl.records.source import Chunk

_ROUNDING = 1e-9  # of a forecast's effects together


class ExplainedSeries(NamedTuple):
    """It has a row for each step of each series."""

    fields: list[str]
    baselines: Array
    effects: Array  # [row, field]


def explain_series(scorer: Scorer, chunk: Chunk) -> ExplainedSeries:
    """For series that `forecasts.forecast` has accepted."""
    windowing = windowing_of(scorer)
    panel, _ = windowing.panel(windowing.rows(chunk))
    features = windowing.features
    everyone, stops = np.arange(len(chunk)), panel.starts + panel.lengths
    typical, columns = _typical(windowing, panel), owners(_widths(features))

    def medians(is_own: Array) -> Array:
        changing, fixed = np.split(is_own[columns], [panel.changing.shape[1]])
        mixed = replace(
            panel,
            changing=np.where(changing, panel.changing, typical.changing),
            fixed=np.where(fixed, panel.fixed, typical.fixed),
        )
        windows = windowing.cut(mixed, everyone, panel.ends, stops)
        return windows.restored(scorer.outputs([{FEED: windows.inputs}]))[1].ravel()

    baselines = medians(np.zeros(len(features), bool))
    effects = np.zeros((len(baselines), len(features)))
    for mixture, credits in zip(*plan(len(features)), strict=True) if features else ():
        effects += np.outer(medians(mixture) - baselines, credits)
    effects[abs(effects) <= _ROUNDING * abs(effects).sum(1, keepdims=True)] = 0
    return ExplainedSeries([feature.name for feature in features], baselines, effects)


def _typical(windowing: Windowing, panel: Panel) -> Panel:
    """A known field keeps its history, which shows the network what it does to this series."""
    everyone, series = np.arange(len(panel.lengths)), owners(panel.lengths)
    recent = panel.around(
        panel.changing, everyone, panel.ends, range(-windowing.lookback, 0), panel.ends
    )
    with warnings.catch_warnings(action="ignore"):  # that a field has no value in a window
        usual = np.nanmedian(recent, 1)
    for flags in _flags(windowing.known + windowing.past):
        usual[:, flags] = flags == flags[np.nansum(recent[..., flags], 1).argmax(1), None]
    changing, known = usual[series], width_of(windowing.known)
    is_history = np.arange(len(series)) < panel.ends[series]
    changing[is_history, :known] = panel.changing[is_history, :known]
    fixed = np.zeros_like(panel.fixed)  # a number's median, once it is scaled
    fixed[:, [flags[0] for flags in _flags(windowing.fixed)]] = 1  # the commonest category
    return replace(panel, changing=changing, fixed=fixed)


def _flags(features: list[Feature]) -> list[Array]:
    """The columns of each category."""
    columns = owners(_widths(features))
    return [
        np.flatnonzero(columns == place)
        for place, feature in enumerate(features)
        if feature.encoder.feed.codes > 1
    ]


def _widths(features: list[Feature]) -> Array:
    return np.array([width_of([feature]) for feature in features], np.int64)
