"""Draws the backtests of some series."""

from collections.abc import Iterator

import numpy as np

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing
from hpcc_dl.records.series import names_of
from hpcc_dl.records.source import Chunk
from hpcc_dl.report import charts

_MOST_SERIES, _HORIZONS_OF_HISTORY = 9, 3


def backtests(scorer: Scorer, windowing: Windowing, sample: Chunk) -> Iterator[tuple[str, str]]:
    """The name and the chart of each of the first few that have values to forecast."""
    rows = windowing.rows(sample.slice(0, _MOST_SERIES))
    panel, clock, horizon = windowing.panel(rows)[0], windowing.clock, windowing.horizon
    windows, origins = windowing.backtest(panel), panel.held_back(horizon)
    forecasts = np.stack(windows.restored(scorer.outputs([{FEED: windows.inputs}])), 1)
    names = names_of(rows.key_columns(rows.starts), len(origins))
    for series in np.flatnonzero(origins < panel.ends):
        start, origin, end = panel.starts[series], origins[series], panel.ends[series]
        places = np.arange(max(start, origin - _HORIZONS_OF_HISTORY * max(horizon, 7)), end)
        times = clock.moments(panel.first_ticks[series] + (places - start) * clock.step)
        times = times.astype("M8[s]") if clock.is_dated else times
        own = forecasts[series, :, : end - origin]
        yield names[series], charts.backtest(times, panel.values[places], *own)
