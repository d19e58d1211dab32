"""One worker's copy of a model in training, which the loop, the step and the strategy share."""

import math

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.progress import Listener
from hpcc_dl.training.metrics import RunningMetrics
from hpcc_dl.training.schedule import Schedule
from hpcc_dl.training.state import State
from hpcc_dl.training.weights import WeightAverage


class Replica:
    def __init__(
        self,
        network: Network,
        objective: Objective,
        options: FitOptions,
        rows_by_worker: list[int],
        comm: Communicator,
        listener: Listener,
        resumed: State | None = None,
    ) -> None:
        """`options` are settled. `resumed` is a checkpoint's state, which this takes over."""
        self.network, self.objective, self.options = network, objective, options
        self.comm, self.listener = comm, listener
        self.rows = rows_by_worker[comm.rank]  # that this worker trains on
        self.device = network.parameters()[0].device
        self.state = self._restore(resumed) if resumed else State(network.state())
        steps_an_epoch = math.ceil(sum(rows_by_worker) / (options.batch_size or 1))
        self.schedule = Schedule(options, steps_an_epoch, self.state)
        self.metrics = RunningMetrics(min(options.batch_size or 1, self.rows), self.device)
        busiest = rows_by_worker.index(max(rows_by_worker))
        self.average = WeightAverage(
            network, options.weight_average or 0.0, self.state.optimizer, comm, busiest
        )

    def _restore(self, state: State) -> State:
        predict.assign(self.network, state.weights)
        state.weights = self.network.state()
        if not self.options.patience:  # it is no longer the best epoch that is wanted
            state.best_weights = {}
        for slot in state.optimizer.slots.values():
            slot[:] = [tensor.to(self.device) for tensor in slot]
        return state
