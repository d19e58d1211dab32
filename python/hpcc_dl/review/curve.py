"""The rows in the order of their scores: lift, gains, calibration, and ROC and precision-recall."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcc_dl.errors import OptionError
from hpcc_dl.inference.evaluation import Evaluation
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.review.cells import Ranges
from hpcc_dl.review.means import WIDTH, Means, Sums
from hpcc_dl.review.settings import LiftOptions
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.metrics import Outcomes

_CELLS = 2**17


class Steps(NamedTuple):
    """A classifier's decisions as its threshold falls. At the first step, no row is chosen."""

    lowest_chosen: Array  # of the scores
    highest_left: Array
    true_positives: Array  # in weight
    false_positives: Array


class Curve:
    """Pass `add` to `Scorer.measure`. It is exact unless there are very many different scores."""

    def __init__(self, task: Task, label: str | None = None) -> None:
        if not task.fields:
            raise OptionError(f"Expected a model with a target, received a {task.name}.")
        self.means, self._ranges = Means(task, label), Ranges(_CELLS, WIDTH)

    def add(self, chunk: Chunk, rows: Outcomes) -> None:
        self._ranges.add(*self.means.of_rows(rows))

    def to_arrays(self) -> dict[str, Array]:
        return self._ranges.to_arrays("curve")

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self._ranges.merge(arrays, "curve")

    def lift(self, groups: int = 10) -> list[dict[str, Any]]:
        """Groups of equal weight, the highest scores first. Rows that tie are shared out evenly."""
        lows, highs = self._ranges.lows[::-1], self._ranges.highs[::-1]
        running = np.vstack([np.zeros(WIDTH), self._ranges.sums[::-1].cumsum(axis=0)])
        whole, weights = Sums(*running[-1]), Sums(*running.T).weight
        bounds = np.linspace(0, whole.weight, groups + 1)
        at = np.column_stack([np.interp(bounds, weights, column) for column in running.T])
        at[0], slack = 0, whole.weight * 1e-12
        firsts = weights.searchsorted(bounds[:-1] + slack, "right") - 1
        lasts = weights.searchsorted(bounds[1:] - slack) - 1
        total = whole.actual if whole.actual > 0 and not whole.negatives else None
        overall, found = {"ks": self.ks(), "gini": self.gini()}, []
        for n in range(groups):
            before, so_far, own = Sums(*at[n]), Sums(*at[n + 1]), Sums(*(at[n + 1] - at[n]))
            gain = total and float(so_far.actual / total)
            found.append(
                {"decile": n + 1, "rows": round(so_far.rows) - round(before.rows)}
                | {"minimum": float(lows[lasts[n]]), "maximum": float(highs[firsts[n]])}
                | self.means.figures(own, whole)
                | {"lift": total and float(own.actual / total * groups), "gain": gain}
                | {"cumulative_lift": gain and gain * groups / (n + 1), **overall}
            )
        return found

    def gini(self) -> float | None:
        """Twice the area between the gains and their diagonal, or for a class 2 AUC - 1."""
        cells, whole = Sums(*self._ranges.sums.T), Sums(*self._ranges.sums.sum(axis=0))
        most = 1 - whole.actual / whole.weight if self.means.task.classes else 1
        if whole.negatives or not (whole.actual and most):
            return None
        ranks = (cells.weight.cumsum() - cells.weight / 2) / whole.weight
        return float((2 * ranks - 1) @ cells.actual / whole.actual / most)

    def ks(self) -> float | None:
        """The most by which the shares of positive and of negative rows above a score differ."""
        points = self.roc(most=None)
        return None if points is None else float(abs(points[1] - points[0]).max())

    def roc(self, most: int | None = 200) -> tuple[Array, Array] | None:
        """The false and the true positive rates, if there are both kinds of row."""
        *_, hits, alarms = self.steps()
        if not (self.means.task.classes and hits[-1] and alarms[-1]):
            return None
        return _thinned(alarms / alarms[-1], hits / hits[-1], most)

    def precision_recall(self, most: int | None = 200) -> tuple[Array, Array] | None:
        """The recall and the precision, if there are positive rows."""
        *_, hits, alarms = (part[1:] for part in self.steps())
        if not (self.means.task.classes and hits[-1]):
            return None
        return _thinned(hits / hits[-1], hits / (hits + alarms), most)

    def steps(self) -> Steps:
        ranges = self._ranges
        cells = Sums(*ranges.sums[::-1].T)
        counts = cells.weight > 0
        lows, highs = ranges.lows[::-1][counts], ranges.highs[::-1][counts]
        parts = cells.actual, cells.weight - cells.actual
        hits, alarms = (np.append(0, part[counts].cumsum()) for part in parts)
        return Steps(np.append(np.inf, lows), np.append(highs, -np.inf), hits, alarms)


@dataclass(frozen=True)
class Ranking:
    """A job that answers from a curve, and checks the rows as `evaluate` does."""

    curve: Curve
    evaluation: Evaluation
    answer: Callable[[], dict[str, Any]]

    def to_arrays(self) -> dict[str, Array]:
        return self.evaluation.to_arrays() | self.curve.to_arrays()

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self.evaluation.merge(arrays)
        self.curve.merge(arrays)

    def result(self) -> dict[str, Any]:
        self.evaluation.result()
        return self.answer()


def lift(model: Model, options: LiftOptions, data: Records) -> Ranking:
    """One worker's rows, which may be none."""
    scorer = Scorer(model, options).of_one_target()
    curve = Curve(scorer.task, options.label)
    evaluation = scorer.measure(data, wanted=(), also=[curve.add])

    def answer() -> dict[str, Any]:
        return {"ks": curve.ks(), "gini": curve.gini(), "deciles": curve.lift(options.groups)}

    return Ranking(curve, evaluation, answer)


def _thinned(x: Array, y: Array, most: int | None) -> tuple[Array, Array]:
    """Points at even steps along the line, with both its ends."""
    if most is None or len(x) <= most:
        return x, y
    travelled = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    kept = np.unique(travelled.searchsorted(np.linspace(0, travelled[-1], most)))
    return x[kept], y[kept]
