"""Local SGD: each worker steps alone on its part of a batch, and they average now and then."""

import math
from collections.abc import Iterator

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.flat import Average, statistics
from hpcc_dl.config import FitOptions
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy

_MOST_RATE_FACTOR = 2.0  # since a worker has to stay stable by itself between averages


def rate_factor_for_parts(options: FitOptions, workers: int) -> float:
    """All but SGD divide by the gradient's size, which is larger for a part of a batch."""
    return 1.0 if options.optimizer == "sgd" else min(_MOST_RATE_FACTOR, math.sqrt(workers))


class Local(Strategy):
    def __init__(self, group: ProcessGroup, replica: Replica) -> None:
        self._group, self._replica = group, replica
        self.rate_factor = rate_factor_for_parts(replica.options, group.size)

    def synchronised_steps(self, span: range) -> Iterator[int]:
        network, metrics = self._replica.network, self._replica.metrics
        every = self._replica.options.steps_between_syncs
        average = Average(self._group, [*network.parameters(), *statistics(network)])
        for start in range(0, len(span), every):
            earlier = metrics.rows
            yield from span[start : start + every]
            average.take(metrics.rows - earlier)
