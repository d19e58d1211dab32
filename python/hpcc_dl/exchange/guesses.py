"""Tests what an import has assumed of a classifier against the labelled rows that came with it."""

import math
from collections.abc import Mapping
from operator import itemgetter

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import ModelError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.combining import task_of
from hpcc_dl.models.model import Model
from hpcc_dl.records.source import Records
from hpcc_dl.tasks.metrics import Metrics


def check_pixels(model: Model, by_range: Mapping[str, Model], rows: Records) -> None:
    """Refuses a network that tells the classes apart far better with pixels in another range."""
    cells = _confusion(model, rows)
    right = {name: _count(_commonest(_confusion(other, rows))) for name, other in by_range.items()}
    best, now = max(right, key=right.__getitem__), _count(_commonest(cells))
    if _is_beyond_chance(right[best] - now, cells):
        raise ModelError(
            f"It tells {right[best]:,} of {_count(cells):,} rows' classes with --pixels {best}, "
            f"and only {now:,} with the default. Say with --pixels which range it was trained on."
        )


def check_classes(model: Model, rows: Records) -> None:
    """Refuses a network whose outputs plainly stand for the classes in another order."""
    if rows.selection.classes:
        return
    cells, classes = _confusion(model, rows), task_of(model).classes
    commonest = _commonest(cells)
    right = _count([cell for cell in cells if cell["actual"] == cell["predicted"]])
    meant = {cell["predicted"]: cell["actual"] for cell in commonest}
    # A network that always gives one answer says nothing of their order.
    is_an_order = len(set(meant.values())) > len(classes) / 2
    if is_an_order and _is_beyond_chance(_count(commonest) - right, cells):
        order = ",".join(meant.get(label, "?") for label in classes)
        raise ModelError(
            f"It is right for {right:,} of {_count(cells):,} rows with the classes in sorted "
            f"order, and for {_count(commonest):,} if its outputs stand for {order}. Say with "
            "--classes which order it was trained on."
        )


def _confusion(model: Model, rows: Records) -> list[Metrics]:
    """Empty unless the model predicts one class a row."""
    return list(Scorer(model, EvaluateOptions()).evaluate(rows).get("confusion", []))


def _commonest(cells: list[Metrics]) -> list[Metrics]:
    """For each class that is predicted, the cell of the class that its rows most often have."""
    return list(
        {cell["predicted"]: cell for cell in sorted(cells, key=itemgetter("rows"))}.values()
    )


def _count(cells: list[Metrics]) -> int:
    return sum(cell["rows"] for cell in cells)


def _is_beyond_chance(gain: int, cells: list[Metrics]) -> bool:
    """Each row adds 1, 0 or -1 to a gain, so this is three standard deviations at the least."""
    return gain > 3 * math.sqrt(_count(cells))
