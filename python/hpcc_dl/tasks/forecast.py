"""The next steps of a series, as three quantiles each, in the scale of the window before them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.options import entries, items
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Ops, Task, Tensor
from hpcc_dl.tasks.metrics import Metric, Metrics, Outcomes
from hpcc_dl.tasks.targets import TargetField, Truth

_QUANTILES = (0.1, 0.5, 0.9)
_WILD = 1_000  # scales. A jump beyond it has the same gradient, and would swamp the mean loss.
_SEEN_BEFORE = (
    "The model was trained on the times that this backtest hides, so the figures may flatter it. "
    "Train it without each series' last horizon, or give it later rows."
)


@dataclass(frozen=True)
class Forecast(Task):
    """Its outputs are every step's low, then every step's median, and then every step's high."""

    name = "forecasting"
    predicts = "series"
    meaning = "The low, the median and the high of each step, in the window's own scale."
    endings = ("linear",)
    why_endings = ", whose values may lie on either side of a baseline"
    own_losses = other_losses = ()
    monitors = ("mase", "mae", "rmse")
    answers_rows = False
    why_no_ensemble = "each forecasts from a baseline of its own. Average their forecasts instead."

    fields: list[TargetField]
    horizon: int
    season: int
    series: list[str]  # the fields that tell series apart
    widening: float = 1.0  # of the intervals that the network gives

    @cached_property
    def width(self) -> int:  # type: ignore[override]
        return len(_QUANTILES) * self.horizon

    @staticmethod
    def accepts(kinds: list[str]) -> bool:
        return kinds in (["number"], ["boolean"], ["string"])

    @classmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        return cls(
            fields, selection.horizon or 1, selection.season or 1, items(selection.series.lower())
        )

    def check_target(self, selection: Selection) -> None:
        super().check_target(selection)
        if selection.time and set(items(selection.series.lower())) != set(self.series):
            raise OptionError(
                f'series: expected "{", ".join(self.series)}", as in training, received '
                f'"{selection.series}".'
            )
        (target,) = self.fields
        for names, values in entries("unknown", selection.unknown, ";", "sales: -1").items():
            is_target = target.name.lower() in items(names.lower())
            if is_target and not set(items(values)) <= set(target.unknown):
                raise OptionError(
                    f'unknown: the model takes {values} in "{target.name}" as a real value. Name '
                    "it in unknown for training too."
                )
        for name in ("horizon", "season"):
            if (given := getattr(selection, name)) not in (None, own := getattr(self, name)):
                raise OptionError(f"{name}: expected {own}, as in training, received {given}.")

    def activate(self, ops: Ops, logits: Tensor) -> Tensor:
        """The quantiles never cross."""
        low, median, high = self._by_quantile(logits)
        below, above = (self.widening * ops.relu(gap) for gap in (median - low, high - median))
        return ops.concatenate([median - below, median, median + above], 1)

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        """The pinball loss, which is least at the true quantiles."""
        truth = Truth.of(targets)
        actual = ops.clip(truth.actual, -_WILD, _WILD)
        errors = (actual - own for own in self._by_quantile(logits))
        losses = sum(ops.abs(e) + (2 * q - 1) * e for e, q in zip(errors, _QUANTILES, strict=True))
        # A window of zeros has no scale, and so nothing to teach.
        return ops.mean(losses * truth.is_seen * ops.sign(truth.scale), 1) / len(_QUANTILES)

    def metrics(self) -> list[Metric]:
        return [Backtest()]

    @property
    def scale(self) -> object:
        return self.horizon, self.season

    def excess_misses(self, rows: Outcomes, factors: Array) -> Array:
        truth = Truth.of(rows.targets.astype(np.float64))
        low, median, high = self._by_quantile(rows.outputs)
        errors = truth.actual - np.maximum(median, truth.floor)
        reach = np.where(errors > 0, high - median, median - low)
        needed = (abs(errors) / np.maximum(reach, 1e-9))[truth.is_seen * truth.scale > 0]
        inside = np.sort(needed).searchsorted(factors, "right")
        return (_QUANTILES[-1] - _QUANTILES[0]) * len(needed) - inside

    def widened(self, factor: float) -> Self:
        return replace(self, widening=self.widening * factor)

    def _by_quantile(self, outputs: Tensor) -> list[Tensor]:
        return [outputs[:, n : n + self.horizon] for n in range(0, self.width, self.horizon)]

    def _refuse(self, *_: Any, **__: Any) -> Any:
        self.check_answers_rows()

    encode = answer = badness = mistakes = exported = one_hot = _refuse


class Backtest(Metric):
    """The errors of forecasts, beside those of repeating the last season."""

    gives = ("mase", "naive_mase", "mae", "naive_mae", "rmse", "coverage")

    def add(self, rows: Outcomes) -> None:
        truth = Truth.of(rows.targets.astype(np.float64))
        has_scale, seen = truth.scale > 0, truth.is_seen
        low, median, high = (
            np.maximum(q * has_scale, truth.floor) for q in np.hsplit(rows.outputs, 3)
        )
        unit = np.where(has_scale, truth.scale, 1)
        errors: Array = abs(np.stack([median, truth.naive]) - truth.actual) * unit * seen
        # MASE is undefined for a series that repeats itself exactly, or is shorter than a season.
        divisors = truth.mase_unit[:, 0] * seen.sum(1)
        ratios = errors.sum(2)[:, divisors > 0] / divisors[divisors > 0]
        inside = (seen * (low <= truth.actual) * (truth.actual <= high)).sum()
        totals = [
            *errors.sum((1, 2)),
            np.square(errors[0]).sum(),
            inside,
            (seen * truth.was_seen).sum(),
        ]
        self.merge([ratios.shape[1], ratios.sum(1), seen.sum(), np.array(totals)])

    def result(self) -> Metrics:
        windows, ratios, values, totals = self.state
        if not values:
            raise DataError("Expected a series with two values or more to backtest, received none.")
        mase, naive_mase = (ratios / windows).tolist() if windows else (None, None)
        mae, naive_mae, squares, coverage, was_seen = (totals / values).tolist()
        figures = (mase, naive_mase, mae, naive_mae, squares**0.5, coverage)
        found = dict(zip(self.gives, figures, strict=True))
        return found | {"warnings": [_SEEN_BEFORE]} if was_seen == 1 else found
