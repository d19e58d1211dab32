"""Measures each of several targets on the rows that have it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hpcc_dl.tasks.base import Part
from hpcc_dl.tasks.metrics import Metric, Metrics, Outcomes, State


@dataclass
class Losses(Metric):
    """Each target's usual loss, and the geometric mean of their shares of a constant guess's."""

    gives = ("loss",)
    parts: list[Part]

    def add(self, rows: Outcomes) -> None:
        sums = []
        for part in self.parts:
            own = part.outputs_in(rows.outputs), part.targets_in(rows.targets)
            weights = rows.weights * part.is_known(rows.targets)
            sums.append([weights.sum(), weights @ part.task.blended_loss(*own)])
        self.merge([np.array(sums)])

    def result(self) -> Metrics:
        pairs = zip(self.parts, self.state[0].tolist(), strict=True)
        each = [(part, total / weight) for part, (weight, total) in pairs if weight]
        shares = [part.floor + (1 - part.floor) * loss * part.weight for part, loss in each]
        listed = [{"name": f"{part.name} loss", "value": loss} for part, loss in each]
        return {"loss": float(np.exp(np.log(shares).mean())), "metrics": listed}


class OfTarget(Metric):
    """One of a target's metrics. It lists its figures in `metrics`, after the target's name."""

    def __init__(self, metric: Metric, part: Part, shown: Collection[str]) -> None:
        """`shown` names what also stands for the whole model, as no earlier target has it."""
        super().__init__()
        self._metric, self._part, self._shown, self._has_rows = metric, part, shown, False
        self.gives = tuple(name for name in metric.gives if name in shown)  # type: ignore[misc]

    def add(self, rows: Outcomes) -> None:
        part = self._part
        rows = rows.at((part.is_known(rows.targets) > 0) & (rows.weights > 0))
        if len(rows.weights):
            outputs, targets = part.outputs_in(rows.outputs), part.targets_in(rows.targets)
            self._metric.add(part.task.observed(rows._replace(outputs=outputs, targets=targets)))
            self._has_rows = True

    def packed(self) -> State:
        return self._metric.packed() if self._has_rows else []

    def merge(self, other: State) -> None:
        self._metric.merge(other)
        self._has_rows = True

    def result(self) -> Metrics:
        found = self._metric.result() if self._has_rows else {}
        listed = [
            {"name": f"{self._part.name} {name}", "value": value}
            for name, value in found.items()
            if not isinstance(value, list)
        ]
        return {name: found[name] for name in found if name in self._shown} | {"metrics": listed}
