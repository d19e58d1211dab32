"""An asynchronous parameter server, on the first worker.

Each worker pulls the weights, and pushes back the gradients of a whole batch of its own rows. The
server applies them as they come, unless the weights have since moved on by more than `staleness`
steps. It holds the optimizer's state, and so it is its worker that writes checkpoints.

Under momentum, the weights go on moving the same way while a worker computes. So it is handed them
where they are heading, and its gradients are then nearly those of the weights that they meet.
"""

from torch import Tensor

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.coordinator import calling
from hpcc_dl.cluster.strategies.flat import Average, Flat, statistics
from hpcc_dl.config import FitOptions
from hpcc_dl.training.optimizers import Optimizer
from hpcc_dl.training.strategy import Steps


class Server:
    def __init__(self, group: ProcessGroup, options: FitOptions) -> None:
        self._group, self._options = group, options
        self._staleness = options.staleness or 4 * group.size
        self.own_batch = options.batch_size

    def run(self, steps: Steps, stretch: range) -> None:
        network, parameters = steps.network, steps.network.parameters()
        average = Average(self._group, statistics(network))
        agreed = Average(self._group, parameters)
        own, served = Flat(parameters), _Served(steps, stretch, self._options, self._staleness)
        with calling(self._group, served.answer, own.values, steps.has_rows) as call:
            ticket = range(0)
            while steps.has_rows and (ticket := call(ticket, own.values)):
                own.store(parameters)
                network.after_step()
                own.load(steps.gradients(ticket.start) or [])
        served.weights.store(parameters)
        agreed.take(self._group.rank == 0)
        network.after_step()
        average.take(steps.rows)


class _Served:
    """The central weights. A ticket is the step at which they were pulled."""

    def __init__(self, steps: Steps, stretch: range, options: FitOptions, staleness: int) -> None:
        parameters = steps.network.parameters()
        self.weights = Flat(parameters, parameters[0].device).load(parameters)
        self._gradients = Flat(parameters, parameters[0].device)
        self._earlier = self.weights.values.clone()  # as they were a step ago
        self._momentum = options.beta1 or options.momentum or 0.0
        self._optimizer = Optimizer(options, self.weights.parts)
        self._steps, self._staleness = steps, staleness
        self._step, self._unclaimed = stretch.start, len(stretch)

    def answer(self, pulled: range, values: Tensor) -> range:
        lag = self._step - pulled.start if pulled else 0
        if lag > self._staleness:
            self._unclaimed += 1
        elif pulled:
            self._gradients.values.copy_(values)
            self._earlier.copy_(self.weights.values)
            state, rate = self._steps.optimizer_state, self._steps.rate(self._step)
            self._optimizer.step(state, self._gradients.parts, rate)
            self._step += 1
        if not self._unclaimed:
            return range(0)
        self._unclaimed -= 1
        values.copy_(self._ahead(min(lag, self._staleness)))
        return range(self._step, self._step + 1)

    def _ahead(self, steps: int) -> Tensor:
        """Where momentum alone would take the weights."""
        reach = sum(self._momentum**step for step in range(1, steps + 1))
        return self.weights.values.lerp(self._earlier, -reach) if reach else self.weights.values
