"""Draws the report's charts, each as a data URL.

No name of the user's is drawn here. The page sets those as HTML, so the browser finds a font for
any script, and matplotlib never reads a `$` in one as mathematics.
"""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.targets import Unit

Table = Sequence[Mapping[str, Any]]

_BLUE, _ORANGE, _GREEN, _PURPLE, _GREY = "#2563b0", "#e07b1a", "#2f9270", "#8a63b8", "#5d6b7b"
_COLOURS = (_BLUE, _ORANGE, _GREEN, _PURPLE)  # in the order of page.css's lines
_TRIVIAL: dict[str, Any] = {"color": _GREY, "linestyle": "--", "linewidth": 1}
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5ced8",
    "axes.grid": True,
    "axes.labelcolor": _GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#edf0f4",
    "legend.frameon": False,
    "lines.markersize": 3,
    "svg.hashsalt": "",  # so that one model gives one page
    "xtick.color": _GREY,
    "ytick.color": _GREY,
}
# In inches, by the share of the page's width. None is wider, since a phone would shrink its text.
_HALF, _THIRD, _QUARTER = (4.8, 2.7), (3.4, 2.2), (2.7, 2.6)
_MOST_MARKED_EPOCHS = 40
# All that matplotlib can label. Records use the last for "never", and a margin would pass it.
_DATES = np.array(["0001-01-01", "9999-12-31"], "M8[D]")


def learning(history: Table, figure: str, kept_epoch: int) -> str | None:
    """`figure` is loss or accuracy. A task without it has no curve."""
    if history[0].get(figure) is None:
        return None
    epochs = [epoch["epoch"] for epoch in history]
    with _axes("Epoch", figure.capitalize()) as axes:
        for key, label, colour in (
            (figure, "training", _BLUE),
            (f"validation_{figure}", "validation", _ORANGE),
        ):
            if history[0].get(key) is not None:
                marker = "o" if len(history) <= _MOST_MARKED_EPOCHS else ""
                axes.plot(epochs, _column(history, key), marker=marker, color=colour, label=label)
        axes.axvline(kept_epoch, color=_GREY, linestyle=":", linewidth=1, label="kept epoch")
        if figure == "accuracy":
            _in_percent(axes.yaxis)
        _by_epoch(axes)
        return _url(axes)


def time_spent(epochs: Sequence[int], seconds: Mapping[str, Array]) -> str:
    with _axes("Epoch", "Seconds") as axes:
        below = np.zeros(len(epochs))
        for (label, part), colour in zip(seconds.items(), _COLOURS, strict=False):
            axes.bar(epochs, part, bottom=below, color=colour, label=label)
            below += part
        axes.grid(visible=False, axis="x")
        _by_epoch(axes)
        return _url(axes)


def agreement(actual: Array, predicted: Array, unit: Unit) -> str:
    with _axes("Actual", "Predicted") as axes:
        _scatter(axes, actual, predicted)
        axes.axline((actual[0], actual[0]), slope=1, color=_ORANGE, linewidth=1)
        _in_unit(unit, axes.xaxis, axes.yaxis)
        return _url(axes)


def backtest(times: Array, actual: Array, low: Array, value: Array, high: Array) -> str:
    """The forecast is of the last few times."""
    with _axes("", "", _THIRD) as axes:
        axes.fill_between(times[-len(value) :], low, high, color=_ORANGE, alpha=0.2, linewidth=0)
        axes.plot(times, actual, color=_BLUE, linewidth=1, marker="o", markersize=1.5)
        axes.plot(times[-len(value) :], value, color=_ORANGE, marker="o", markersize=1.5)
        _along(axes, times)
        return _url(axes)


def residuals(actual: Array, predicted: Array, unit: Unit) -> str:
    with _axes("Predicted", "Predicted less actual") as axes:
        _scatter(axes, predicted, predicted - actual)
        axes.axhline(0, color=_ORANGE, linewidth=1)
        _in_unit(unit, axes.xaxis)
        if unit.is_date:
            axes.yaxis.set_major_formatter(lambda seconds, _: unit.span(seconds))
        return _url(axes)


def errors(values: Array) -> str:
    with _axes("Reconstruction error", "Rows") as axes:
        axes.hist(values, bins=60, color=_BLUE, log=True)
        return _url(axes)


def roc(false_positives: Array, true_positives: Array) -> str:
    with _axes("False positive rate", "True positive rate", _QUARTER) as axes:
        axes.plot([0, 1], [0, 1], **_TRIVIAL)
        axes.plot(false_positives, true_positives, color=_BLUE)
        _in_percent(axes.xaxis, axes.yaxis)
        return _url(axes)


def precision_recall(recall: Array, precision: Array) -> str:
    with _axes("Recall", "Precision", _QUARTER) as axes:
        axes.plot([0, 1], precision[[-1, -1]], **_TRIVIAL)
        axes.plot(recall, precision, color=_BLUE)
        axes.set_ylim(0, 1.05)
        _in_percent(axes.xaxis, axes.yaxis)
        return _url(axes)


def lift(deciles: Table) -> str:
    with _axes("Decile, highest predictions first", "Lift", _QUARTER) as axes:
        axes.bar(numbers := _column(deciles, "decile"), _column(deciles, "lift"), color=_BLUE)
        axes.axhline(1, **_TRIVIAL)
        axes.set_xticks(numbers)
        axes.grid(visible=False, axis="x")
        return _url(axes)


def calibration(deciles: Table, unit: Unit | None) -> str:
    """Without a unit, the values are shares."""
    predicted, actual = _column(deciles, "predicted"), _column(deciles, "actual")
    with _axes("Mean predicted", "Mean actual", _QUARTER) as axes:
        axes.axline((predicted[0], predicted[0]), slope=1, **_TRIVIAL)
        axes.vlines(predicted, _column(deciles, "low"), _column(deciles, "high"), color=_BLUE)
        axes.plot(predicted, actual, marker="o", color=_BLUE, linewidth=1)
        axes.locator_params(nbins=4)
        _in_unit(unit, axes.xaxis, axes.yaxis)
        return _url(axes)


def dependence(places: Array, means: Array, unit: Unit | None) -> str:
    """`places` are numbers or dates, and `means` has a column for each line."""
    with _axes("", "", _THIRD) as axes:
        for line, colour in zip(means.T, _COLOURS, strict=False):
            axes.plot(places, line, marker="o", color=colour)
        _along(axes, places)
        _in_unit(unit, axes.yaxis)
        if unit is None:
            axes.set_ylim(0, None)
        return _url(axes)


@contextmanager
def _axes(across: str, up: str, inches: tuple[float, float] = _HALF) -> Iterator[Axes]:
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure(inches, layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _column(rows: Table, key: str) -> Array:
    return np.array([row.get(key) for row in rows], float)


def _in_percent(*each: Axis) -> None:
    for axis in each:
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 8) + 0:g}%")


def _in_unit(unit: Unit | None, *each: Axis) -> None:
    if unit is None:
        _in_percent(*each)
    elif unit.is_date:
        for axis in each:
            axis.set_major_locator(MaxNLocator(2 if isinstance(axis, XAxis) else 4))
            axis.set_major_formatter(lambda seconds, _: unit.value(seconds).replace(" ", "\n"))


def _scatter(axes: Axes, across: Array, up: Array) -> None:
    # Thousands of points are far smaller as pixels than as shapes.
    size, alpha = (18, 0.7) if len(up) < 500 else (8, 0.35)
    axes.scatter(across, up, s=size, color=_BLUE, alpha=alpha, linewidths=0, rasterized=True)


def _along(axes: Axes, places: Array) -> None:
    if places.dtype.kind == "M":
        axes.set_xlim(*np.clip(axes.get_xlim(), *date2num(_DATES)))
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=not (places % 1).any()))


def _by_epoch(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)


def _url(axes: Axes) -> str:
    drawn, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(drawn, format="svg", dpi=200, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
