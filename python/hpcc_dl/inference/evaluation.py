"""What a model made of some labelled rows, as a state that workers can merge."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from hpcc_dl.networks.interface import RowMeasure
from hpcc_dl.preprocessing import coverage
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk, no_rows
from hpcc_dl.tasks.metrics import Metric, Metrics, MetricSet, Outcomes, State

_VALUES_A_CALL = 2**20


class Evaluation:
    def __init__(self, task: str, metrics: MetricSet, watched: Sequence[coverage.Watch]) -> None:
        self._task, self.metrics, self._watched = task, metrics, watched
        self._unseen = np.zeros((len(watched), 2))

    def watch(self, chunk: Chunk) -> None:
        glance = coverage.glance(chunk)
        self._unseen += coverage.count_unseen(self._watched, glance) * len(chunk) / len(glance)

    def to_arrays(self) -> dict[str, Array]:
        return self.metrics.to_arrays() | {"unseen": self._unseen}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        self.metrics.merge(arrays)
        self._unseen += arrays["unseen"]

    def result(self) -> Metrics:
        # Only now, since one worker's rows, or the first of a sorted file, may all be new.
        coverage.check_unseen(self._watched, self._unseen)
        if not (found := self.metrics.result()):
            raise no_rows("evaluate")
        return {"task": self._task, **found}


class OwnMetrics(Metric):
    """Those that the network's author wrote.

    One that gives a single number for all its rows need not be a mean, so it must see them all.
    """

    gives = ("metrics",)

    def __init__(self, measures: Mapping[str, RowMeasure], device: torch.device) -> None:
        super().__init__()
        self._measures, self._device = measures, device
        self._are_means = all(getattr(each, "is_by_row", False) for each in measures.values())
        self._sums = np.zeros(1 + len(measures))  # the weight, and each one's weighted total
        self._values = 0  # of the raw outputs that `state` holds, with targets and weights

    def add(self, rows: Outcomes) -> None:
        self.merge([0, *(np.array(part) for part in (rows.raw, rows.expected, rows.weights))])

    def packed(self) -> State:
        return [self._sums, *self._kept()]

    def merge(self, other: State) -> None:
        sums, *rows = other
        self._sums += sums
        self.state += rows
        self._values += sum(raw.size for raw in rows[::3])
        if self._are_means and self._values > _VALUES_A_CALL:
            self._sums, self.state, self._values = self._sums + self._measured(), [], 0

    def result(self) -> Metrics:
        weight, *totals = (self._sums + self._measured()).tolist()
        return {
            "metrics": [
                {"name": name, "value": total / weight if math.isfinite(total) else None}
                for name, total in zip(self._measures, totals, strict=True)
            ]
        }

    def _kept(self) -> State:
        return [np.concatenate(self.state[part::3]) for part in range(3) if self.state]

    @torch.no_grad()
    def _measured(self) -> Array:
        if not self.state:
            return np.zeros_like(self._sums)
        *given, weights = self._kept()
        tensors = [torch.from_numpy(part).to(self._device) for part in given]
        each = (measure(*tensors).double().cpu().numpy() for measure in self._measures.values())
        return np.array([weights.sum(), *(weights @ values for values in each)])
