"""An asynchronous parameter server, on the first worker.

Each worker pulls the weights, and pushes back the gradients of a whole batch of its own rows. The
server applies them as they come, unless the weights have since moved on by more than `staleness`
steps. It holds the optimizer's state, and so it is its worker that writes checkpoints.

Under momentum, the weights go on moving the same way while a worker computes. So it is handed them
where they are heading, and its gradients are then nearly those of the weights that they meet.
"""

from collections.abc import Iterator

from torch import Tensor

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.coordinator import calling
from hpcc_dl.cluster.strategies.flat import Average, Flat, statistics
from hpcc_dl.training.optimizers import Optimizer, Rates
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy


class Server(Strategy):
    exchanges_gradients = True

    def __init__(self, group: ProcessGroup, replica: Replica) -> None:
        self._group, self._replica = group, replica
        self._message = Flat(replica.network.parameters())  # gradients going, and weights coming
        self.own_batch_size = replica.options.batch_size

    def combine_gradients(self, gradients: list[Tensor] | None) -> None:
        """They go with the next call to the server, so the worker has none to apply."""
        self._message.load(gradients or [])

    def synchronised_steps(self, span: range) -> Iterator[int]:
        group, replica, message = self._group, self._replica, self._message
        network, parameters = replica.network, replica.network.parameters()
        average, agreed = Average(group, statistics(network)), Average(group, parameters)
        served = _Served(replica, span, replica.options.staleness or 4 * group.size)
        with calling(group, served.answer, message.values, replica.rows > 0) as call:
            ticket = range(0)
            while replica.rows and (ticket := call(ticket, message.values)):
                message.store(parameters)
                network.after_step()
                yield ticket.start
        served.weights.store(parameters)
        agreed.take(group.rank == 0)
        network.after_step()
        average.take(replica.metrics.rows)


class _Served:
    """The central weights. A ticket is the step at which they were pulled."""

    def __init__(self, replica: Replica, span: range, staleness: int) -> None:
        parameters, options = replica.network.parameters(), replica.options
        self.weights = Flat(parameters, parameters[0].device).load(parameters)
        self._gradients = Flat(parameters, parameters[0].device)
        self._earlier = self.weights.values.clone()  # as they were a step ago
        self._momentum = options.beta1 or options.momentum or 0.0
        self._optimizer = Optimizer(
            options, replica.network, replica.state.optimizer, self.weights.parts
        )
        self._schedule, self._staleness = replica.schedule, staleness
        self._step, self._unclaimed = span.start, len(span)

    def answer(self, pulled: range, values: Tensor) -> range:
        lag = self._step - pulled.start if pulled else 0
        if lag > self._staleness:
            self._unclaimed += 1
        elif pulled:
            self._gradients.values.copy_(values)
            self._earlier.copy_(self.weights.values)
            rates = self._optimizer.advance(self._schedule.rate(self._step))
            self._optimizer.step(self._gradients.parts, Rates(*self._earlier.new_tensor(rates)))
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
