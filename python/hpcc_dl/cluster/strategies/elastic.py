"""Asynchronous elastic averaging (EASGD: Zhang, Choromanska and LeCun, 2015).

Each worker steps at its own pace. Now and then its weights and a central copy pull each other
closer. A stretch ends when its steps have been taken, by whoever was ready.
"""

import math

from torch import Tensor

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.coordinator import calling
from hpcc_dl.cluster.strategies.flat import Average, Flat, statistics
from hpcc_dl.cluster.strategies.local import boost_for_parts
from hpcc_dl.config import FitOptions
from hpcc_dl.training.strategy import Steps, learn

# The paper shares a pull out among workers that all call at once. Here they call in turn, so each
# can meet the centre half way, and many workers stay as close together as two.
_PULL = 0.5


class Elastic:
    def __init__(self, group: ProcessGroup, options: FitOptions) -> None:
        self._group, self._every = group, options.steps_between_syncs
        self._workers = group.size
        # The centre takes no steps, and so holds the others back as an idle worker would.
        self._boost = boost_for_parts(options, self._workers) * (1 + 1 / self._workers)
        self.own_batch: int | None = math.ceil((options.batch_size or 1) / self._workers)

    def run(self, steps: Steps, stretch: range) -> None:
        parameters, workers = steps.network.parameters(), self._workers
        average = Average(self._group, [*parameters, *statistics(steps.network)])
        own, centre = Flat(parameters), Flat(parameters).load(parameters).values
        # A global step is a small one for each worker.
        left = range(stretch.start * workers, stretch.stop * workers)

        def answer(done: range, weights: Tensor) -> range:
            nonlocal left
            if done:
                pull = (weights - centre).mul_(_PULL)
                centre.add_(pull)
                weights -= pull
            else:
                weights.copy_(centre)
            # Tickets shorten towards the end, so that nobody waits long for a slow worker.
            size = min(self._every, math.ceil(len(left) / workers))
            ticket, left = left[:size], left[size:]
            return ticket

        with calling(self._group, answer, own.values, steps.has_rows) as call:
            ticket = range(0)
            while steps.has_rows and (ticket := call(ticket, own.load(parameters).values)):
                own.store(parameters)
                for small_step in ticket:
                    learn(steps, small_step // workers, self._boost)
        average.take(steps.rows)
