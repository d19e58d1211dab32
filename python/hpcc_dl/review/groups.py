"""A task's metrics for each of several groups of rows, which share the memory of one set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.metrics import MetricSet, Outcomes

_MOST_CURVES = 2**14  # of one class in one group, each of which takes memory


class Groups:
    def __init__(self, task: Task, count: int) -> None:
        self._task, self._wanted = task, {*task.monitors}
        if task.width * count > _MOST_CURVES:
            self._wanted -= {"roc_auc", "pr_auc"}
        self._metrics: dict[int, MetricSet] = defaultdict(lambda: self._empty(count))

    def add(self, places: Array, rows: Outcomes) -> None:
        order = np.argsort(places)
        present, starts = np.unique(places[order], return_index=True)
        for place, own in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            self._metrics[place].add(rows.at(own))

    def to_arrays(self, name: str) -> dict[str, Array]:
        return {
            f"{name}/{place}/{key}": part
            for place, own in self._metrics.items()
            for key, part in own.to_arrays().items()
        }

    def merge(self, arrays: Mapping[str, Array], name: str) -> None:
        theirs: dict[int, dict[str, Array]] = defaultdict(dict)
        for path in (path for path in arrays if path.startswith(f"{name}/")):
            _, place, key = path.split("/")
            theirs[int(place)][key] = arrays[path]
        for number, own in theirs.items():
            self._metrics[number].merge(own)

    def joined(
        self, places: Iterable[int], more: MetricSet | None = None, among: int = 1
    ) -> MetricSet:
        """A new set, with the rows of these groups and of `more`, and the room of one `among`."""
        whole = self._empty(among)
        for part in filter(None, [more, *map(self._metrics.get, places)]):
            whole.merge(part.to_arrays())
        return whole

    def _empty(self, among: int) -> MetricSet:
        return MetricSet([own.among(among) for own in self._task.metrics()], self._wanted)
