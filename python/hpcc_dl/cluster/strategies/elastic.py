"""Asynchronous elastic averaging (EASGD: Zhang, Choromanska and LeCun, 2015).

Each worker steps at its own pace. Now and then its weights and a central copy pull each other
closer. A span ends when its steps have been taken, by whoever was ready.
"""

import math
from collections.abc import Iterator

from torch import Tensor

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.coordinator import calling
from hpcc_dl.cluster.strategies.flat import Average, Flat, statistics
from hpcc_dl.cluster.strategies.local import rate_factor_for_parts
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy

# The paper shares a pull out among workers that all call at once. Here they call in turn, so each
# can meet the centre half way, and many workers stay as close together as two.
_PULL = 0.5


class Elastic(Strategy):
    def __init__(self, group: ProcessGroup, replica: Replica) -> None:
        self._group, self._replica, options = group, replica, replica.options
        # The centre takes no steps, and so holds the others back as an idle worker would.
        self.rate_factor = rate_factor_for_parts(options, group.size) * (1 + 1 / group.size)
        self.own_batch_size = math.ceil((options.batch_size or 1) / group.size)

    def synchronised_steps(self, span: range) -> Iterator[int]:
        replica, workers = self._replica, self._group.size
        parameters, has_rows = replica.network.parameters(), replica.rows > 0
        average = Average(self._group, [*parameters, *statistics(replica.network)])
        own, centre = Flat(parameters), Flat(parameters).load(parameters).values
        # A step of the run is a small one for each worker.
        left = range(span.start * workers, span.stop * workers)

        def answer(done: range, weights: Tensor) -> range:
            nonlocal left
            if done:
                pull = (weights - centre).mul_(_PULL)
                centre.add_(pull)
                weights -= pull
            else:
                weights.copy_(centre)
            # Tickets shorten towards the end, so that nobody waits long for a slow worker.
            size = min(replica.options.steps_between_syncs, math.ceil(len(left) / workers))
            ticket, left = left[:size], left[size:]
            return ticket

        with calling(self._group, answer, own.values, has_rows) as call:
            ticket = range(0)
            while has_rows and (ticket := call(ticket, own.load(parameters).values)):
                own.store(parameters)
                yield from (small_step // workers for small_step in ticket)
        average.take(replica.metrics.rows)
