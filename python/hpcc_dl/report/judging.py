"""Picks out what a reviewer must look at: figures that are no better than trivial, and segments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcc_dl.review.segments import Segments
from hpcc_dl.tasks.metrics import Metrics

Row = Mapping[str, Any]

# Each figure's label, its Jinja filter, and 1 if higher is better or -1 if lower is. It is 0 where
# a good model may fall behind the baseline, because its threshold or class weights trade that away.
_FIGURES = {
    "accuracy": ("accuracy", "percent", 0),
    "precision": ("precision", "percent", 1),
    "recall": ("recall", "percent", 0),
    "f1": ("F1", "percent", 1),
    "roc_auc": ("ROC AUC", "percent", 1),
    "pr_auc": ("PR AUC", "percent", 1),
    "deviance": ("deviance", "number", -1),
    "gini": ("Gini", "number", 1),
    "mase": ("MASE", "number", -1),
    "coverage": ("within the 80% interval", "percent", 0),
    "r2": ("R²", "number", 1),
    "mae": ("mean absolute error", "error", -1),
    "rmse": ("root mean squared error", "error", -1),
    "loss": ("loss", "number", -1),
}
_SLIGHT, _LARGE = 1 / 10, 1 / 3  # gaps, in standard deviations of the predictions
_SURE = 3  # standard errors


class Figure(NamedTuple):
    label: str
    format: str
    value: float | None
    baseline: float | None = None
    is_trivial: bool = False  # no better than the baseline's


class Gaps(NamedTuple):
    predicted: float  # the mean of all the rows
    actual: float
    differ: bool
    examined: int  # segments
    off: Sequence[Row]  # the worst first


def figures(metrics: Metrics, baseline: Metrics) -> Iterator[Figure]:
    for key, (label, form, sign) in _FIGURES.items():
        if key in metrics:
            ours, theirs = metrics[key], baseline.get(key)
            is_trivial = bool(sign) and None not in (ours, theirs) and sign * (ours - theirs) <= 0
            yield Figure(label, form, ours, theirs, is_trivial)
    for own in metrics.get("metrics", ()):
        yield Figure(own["name"], "number", own["value"])


def gaps(segments: Segments, deciles: Sequence[Row], are_shares: bool) -> Gaps:
    """A segment is named if its gap is sure, is large, and goes beyond that of all the rows.

    With enough rows every small gap is sure, and one bad segment leaves its mark on all the others.
    """
    overall, spread = segments.overall(_SURE), np.std([row["predicted"] for row in deciles])
    mean, truth = overall["predicted"], overall["actual"]
    has_ratios = deciles[0]["lift"] is not None and mean > 0

    def stands_out(row: Row) -> bool:
        predicted, actual = row["predicted"], row["actual"]
        expected = [predicted, predicted + truth - mean]
        least = _LARGE * spread
        if has_ratios:
            expected.append(predicted * truth / mean)
            # A gap as large as this makes one of them twice the other.
            twice = min(predicted, actual, 1 - max(predicted, actual) if are_shares else np.inf)
            least = np.clip(twice, _SLIGHT * spread, least)
        own = max(actual - max(expected), min(expected) - actual)
        return bool(own >= least and row["severity"] * own >= _SURE * abs(actual - predicted))

    differ = overall["is_off"] and abs(truth - mean) >= _SLIGHT * spread
    examined = len(segments.result())
    off = list(filter(stands_out, segments.worst(examined)))
    return Gaps(mean, truth, bool(differ), examined, off)
