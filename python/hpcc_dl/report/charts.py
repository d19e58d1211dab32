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
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hpcc_dl.records.columns import Array

History = Sequence[Mapping[str, Any]]

_BLUE, _ORANGE, _GREEN, _PURPLE, _GREY = "#2563b0", "#e07b1a", "#2f9270", "#8a63b8", "#5d6b7b"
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
_HALF, _WIDE = (5.1, 2.7), (10.5, 2.5)  # in inches
_MOST_MARKED_EPOCHS = 40


def curve(history: History, figure: str, kept_epoch: int) -> str | None:
    """`figure` is loss or accuracy. A task without it has no curve."""
    if history[0].get(figure) is None:
        return None
    epochs = [epoch["epoch"] for epoch in history]
    is_alone = history[0].get("accuracy") is None
    with _axes("Epoch", figure.capitalize(), _WIDE if is_alone else _HALF) as axes:
        for key, label, colour in (
            (figure, "training", _BLUE),
            (f"validation_{figure}", "validation", _ORANGE),
        ):
            if history[0].get(key) is not None:
                marker = "o" if len(history) <= _MOST_MARKED_EPOCHS else ""
                values = np.array([epoch.get(key) for epoch in history], float)
                axes.plot(epochs, values, marker=marker, color=colour, label=label)
        axes.axvline(kept_epoch, color=_GREY, linestyle=":", linewidth=1, label="kept epoch")
        if figure == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        _by_epoch(axes)
        return _url(axes)


def time_spent(epochs: Sequence[int], seconds: Mapping[str, Array]) -> str:
    with _axes("Epoch", "Seconds", _WIDE) as axes:
        below = np.zeros(len(epochs))
        for (label, part), colour in zip(
            seconds.items(), (_BLUE, _ORANGE, _GREEN, _PURPLE), strict=False
        ):
            axes.bar(epochs, part, bottom=below, color=colour, label=label)
            below += part
        axes.grid(visible=False, axis="x")
        _by_epoch(axes)
        return _url(axes)


def agreement(actual: Array, predicted: Array) -> str:
    with _axes("Actual", "Predicted") as axes:
        _scatter(axes, actual, predicted)
        axes.axline((actual[0], actual[0]), slope=1, color=_ORANGE, linewidth=1)
        return _url(axes)


def residuals(actual: Array, predicted: Array) -> str:
    with _axes("Predicted", "Predicted less actual") as axes:
        _scatter(axes, predicted, predicted - actual)
        axes.axhline(0, color=_ORANGE, linewidth=1)
        return _url(axes)


def errors(values: Array) -> str:
    with _axes("Reconstruction error", "Rows", _WIDE) as axes:
        axes.hist(values, bins=60, color=_BLUE, log=True)
        return _url(axes)


@contextmanager
def _axes(across: str, up: str, inches: tuple[float, float] = _HALF) -> Iterator[Axes]:
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure(inches, layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _scatter(axes: Axes, across: Array, up: Array) -> None:
    # Thousands of points are far smaller as pixels than as shapes.
    size, alpha = (18, 0.7) if len(up) < 500 else (8, 0.35)
    axes.scatter(across, up, s=size, color=_BLUE, alpha=alpha, linewidths=0, rasterized=True)


def _by_epoch(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0)


def _url(axes: Axes) -> str:
    drawn, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(drawn, format="svg", dpi=200, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
