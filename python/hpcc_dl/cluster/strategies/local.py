"""Lets each worker step alone on its part of each batch, and averages the weights now and then."""

from hpcc_dl.cluster.group import Group
from hpcc_dl.cluster.strategies.flat import Average, statistics
from hpcc_dl.training.settings import FitOptions
from hpcc_dl.training.strategy import Steps, learn


class Local:
    own_batch: int | None = None

    def __init__(self, group: Group, options: FitOptions) -> None:
        self._group, self._every = group, options.steps_between_syncs

    def run(self, steps: Steps, stretch: range) -> None:
        average = Average(self._group, [*steps.network.parameters(), *statistics(steps.network)])
        for start in range(0, len(stretch), self._every):
            earlier = steps.rows
            for step in stretch[start : start + self._every]:
                learn(steps, step)
            average.take(steps.rows - earlier)
