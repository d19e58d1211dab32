"""Lets each worker step alone on its part of each batch, and averages the weights now and then."""

import math

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.flat import Average, statistics
from hpcc_dl.config import FitOptions
from hpcc_dl.training.strategy import Steps, learn

_MOST_BOOST = 2.0  # since a worker has to stay stable by itself between averages


def boost_for_parts(options: FitOptions, workers: int) -> float:
    """All but SGD divide by the gradient's size, which is larger for a part of a batch."""
    return 1.0 if options.optimizer == "sgd" else min(_MOST_BOOST, math.sqrt(workers))


class Local:
    own_batch: int | None = None

    def __init__(self, group: ProcessGroup, options: FitOptions) -> None:
        self._group, self._every = group, options.steps_between_syncs
        self._boost = boost_for_parts(options, group.size)

    def run(self, steps: Steps, stretch: range) -> None:
        average = Average(self._group, [*steps.network.parameters(), *statistics(steps.network)])
        for start in range(0, len(stretch), self._every):
            earlier = steps.rows
            for step in stretch[start : start + self._every]:
                learn(steps, step, self._boost)
            average.take(steps.rows - earlier)
