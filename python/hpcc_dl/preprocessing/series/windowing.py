"""How a model reads series and cuts windows from them. It is fitted once, and stored in it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.series import scaling
from hpcc_dl.preprocessing.series.clock import Clock
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.reading import SeriesRows, width_of
from hpcc_dl.preprocessing.series.scaling import filled, mean
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.targets import TargetField, Truth

FEED = "window"
FIELD_KINDS = ("known", "past", "fixed")
_LARGEST = np.finfo(np.float32).max


class Windows(NamedTuple):
    inputs: Array
    targets: Array  # [window, each of `Truth`, step]
    baseline: Array
    scale: Array
    floor: Array  # the least that a forecast may be

    def restored(self, outputs: Array) -> list[Array]:
        """The lows, the medians and the highs, in the target's own units."""
        return [
            np.maximum(self.baseline + self.scale * q, self.floor) for q in np.hsplit(outputs, 3)
        ]


@dataclass(frozen=True)
class Windowing:
    target: TargetField
    time: TargetField
    keys: list[TargetField]  # the fields that tell series apart
    known: list[Feature]
    past: list[Feature]
    fixed: list[Feature]
    clock: Clock
    date_order: str
    horizon: int
    season: int
    lookback: int  # the steps of history in a window, which are whole seasons
    is_signed: bool  # whether training had a value below 0
    cutoff: float | None  # the tick from which values were held out for validation
    draws: int  # the most windows that an epoch takes from a series
    is_plain: bool = False  # whether the network takes the history itself, as Chronos does
    until: float | None = None  # the last tick that it was trained or validated on

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict`."""
        made = {k: list(map(Feature.from_json, stored[k])) for k in FIELD_KINDS}
        alone = {name: TargetField(**stored[name]) for name in ("target", "time")}
        keys = [TargetField(**key) for key in stored["keys"]]
        return cls(**{**stored, **made, **alone, "keys": keys, "clock": Clock(**stored["clock"])})

    @cached_property
    def feeds(self) -> dict[str, Feed]:
        known, changing = width_of(self.known), width_of(self.known + self.past)
        width = scaling.width(self.lookback, self.season) + 2 * len(self.clock.cycles)
        width += changing * self.recent + known * (self.horizon + 1) + self.horizon * bool(known)
        width += width_of(self.fixed)
        return {FEED: Feed("array", (self.lookback if self.is_plain else width,))}

    @property
    def features(self) -> list[Feature]:
        return self.known + self.past + self.fixed

    @property
    def key_names(self) -> list[str]:
        return [key.name for key in self.keys]

    @property
    def roles(self) -> dict[str, str]:
        """Of each field but the target, as `Datasets.series` was told."""
        roles = {one.name: role for role in FIELD_KINDS for one in getattr(self, role)}
        return roles | dict.fromkeys(self.key_names, "series") | {self.time.name: "time"}

    def __str__(self) -> str:
        return (
            f"Forecasting {self.horizon:,} {self.clock} from the {self.lookback:,} before them, "
            f"with a season of {self.season:,}"
        )

    def rows(self, chunk: Chunk) -> SeriesRows:
        return SeriesRows.of(
            chunk, self.key_names, self.time.name, self.clock.is_dated, self.date_order
        )

    def panel(self, rows: SeriesRows) -> tuple[Panel, Array]:
        """Also gives each row's position in it."""
        assert rows.moments is not None
        steps, values = rows.steps(self.clock), rows.values(self.target)
        lengths = np.maximum.reduceat(steps, rows.starts) + 1
        positions = steps + (lengths.cumsum() - lengths)[rows.series]

        def spread(part: Array) -> Array:
            whole = np.full((lengths.sum(), *part.shape[1:]), np.nan, part.dtype)
            whole[positions] = part
            return whole

        changing = spread(rows.encoded(self.known + self.past))
        fixed = rows.fixed(self.fixed, ~np.isnan(values))
        first_ticks = self.clock.ticks(rows.moments[rows.starts])
        return Panel(spread(values), changing, fixed, lengths, first_ticks), positions

    def stops(self, panel: Panel) -> Array:
        """The position at which each series' training values end."""
        if self.cutoff is None:
            return panel.ends
        steps = np.ceil((self.cutoff - panel.first_ticks) / self.clock.step).astype(np.int64)
        return np.clip(panel.starts + steps, panel.starts, panel.ends)

    def backtest(self, panel: Panel) -> Windows:
        """A window for the last horizon of each series. That of a single value has no target."""
        origins = panel.held_back(self.horizon)
        units = panel.naive_errors(self.season, origins)
        return self.cut(panel, np.arange(len(origins)), origins, panel.ends, units)

    def cut(
        self, panel: Panel, series: Array, origins: Array, stops: Array, units: Array | None = None
    ) -> Windows:
        """A window at each origin, which must have a value before it. It ends at its stop.

        Only the targets and the fields known in advance are read from the origin on. `units` are
        those of MASE, for windows that will be measured.
        """
        horizon, season = self.horizon, self.season
        history = panel.around(panel.values, series, origins, range(-self.lookback, 0), origins)
        last = panel.latest(origins)[:, None]
        inputs, baseline, scale, residuals = scaling.scaled(history, last, season, horizon)
        unit = np.where(scale > 0, scale, 1)
        ticks = panel.first_ticks[series] + (origins - panel.starts[series]) * self.clock.step
        if self.is_plain:
            inputs, baseline = (history - last) / unit, last.repeat(horizon, 1)
        else:
            fields = self._fields(panel, series, origins, stops, residuals)
            inputs = np.hstack([inputs, self.clock.phases(ticks), panel.fixed[series], *fields])
        is_signed = (history < 0).any(1, keepdims=True) | (last < 0) | self.is_signed
        floor = np.where(is_signed, -np.inf, 0.0)

        actual = panel.around(panel.values, series, origins, range(horizon), stops)
        truth = Truth(
            actual=filled((actual - baseline) / unit),
            is_seen=~np.isnan(actual),
            naive=(_naive(history, last, season)[:, np.arange(horizon) % season] - baseline) / unit,
            floor=(floor - baseline) / unit,
            scale=scale,
            mase_unit=np.zeros(1) if units is None else units[:, None],
            was_seen=ticks[:, None] <= (-np.inf if self.until is None else self.until),
        )
        parts = (np.clip(part, -_LARGEST, _LARGEST).astype(np.float32) for part in truth)
        targets = np.stack(np.broadcast_arrays(*parts), 1)
        return Windows(inputs.astype(np.float32), targets, baseline, scale, floor)

    @property
    def recent(self) -> int:
        """The steps of the other fields' history that the network sees."""
        return min(self.lookback, max(self.horizon, 8))

    def _fields(
        self, panel: Panel, series: Array, origins: Array, stops: Array, residuals: Array
    ) -> list[Array]:
        """The fields that change, each beside its own history in the window."""
        if not panel.changing.shape[1]:
            return []
        history = panel.around(panel.changing, series, origins, range(-self.lookback, 0), origins)
        centre, known = mean(history, 1), width_of(self.known)
        spread = np.sqrt(mean(np.square(history - centre), 1) + 0.01)
        history = filled((history - centre) / spread)
        parts = [np.arcsinh(history[:, -self.recent :])]
        if known:
            coming = panel.around(
                panel.changing[:, :known], series, origins, range(self.horizon), stops
            )
            coming = filled((coming - centre[..., :known]) / spread[..., :known])
            # How the target has moved with each field in this window, and what that would foretell.
            slopes = mean(history[..., :known] * residuals[..., None], 1)
            parts += map(np.arcsinh, [coming, slopes, (coming * slopes).sum(2)])
        return [part.reshape(len(series), -1) for part in parts]


def _naive(history: Array, last: Array, season: int) -> Array:
    """The latest value at each step of the season, or else the last of all."""
    seasons = history.reshape(len(history), -1, season)[:, ::-1]
    latest = np.take_along_axis(seasons, np.isnan(seasons).argmin(1)[:, None], 1)[:, 0]
    return np.where(np.isnan(latest), last, latest)
