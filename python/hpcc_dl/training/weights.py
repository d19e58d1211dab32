"""Puts other weights in a network: another worker's, or a moving average of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from hpcc_dl.communicator import Communicator
from hpcc_dl.inference import predict
from hpcc_dl.networks.interface import Network
from hpcc_dl.records import serialization
from hpcc_dl.training.optimizers import OptimizerState


def broadcast(network: Network, comm: Communicator, source: int = 0) -> None:
    """Gives every worker the weights of the one whose rank is `source`."""
    if comm.size > 1:
        own = {name: weight.detach().cpu().numpy() for name, weight in network.state().items()}
        message = serialization.of_arrays(own) if comm.rank == source else b""
        if source:
            message = b"".join(comm.gather(message))
        arrays, _ = serialization.arrays_in(comm.broadcast(message))
        predict.assign(network, {name: torch.tensor(weight) for name, weight in arrays.items()})


class WeightAverage:
    """It covers batch normalisation's statistics too. With a `decay` of 0 it does nothing."""

    def __init__(
        self,
        network: Network,
        decay: float,
        state: OptimizerState,
        comm: Communicator,
        busiest: int,
    ) -> None:
        """`busiest` is the worker whose average all take. One with no rows has none of any use."""
        self._busiest = busiest
        self._network, self._decay, self._state, self._comm = network, decay, state, comm
        self._live = [
            w.detach() for w in network.state().values() if decay and w.is_floating_point()
        ]
        if decay and "average" not in state.slots:  # a slot is saved with a checkpoint
            state.slots["average"] = [weight.clone() for weight in self._live]

    def share(self) -> float:
        """That of the latest update, such that the untrained weights count for nothing."""
        return (1 - self._decay) / (1 - self._decay**self._state.steps)

    def add(self, share: Tensor) -> None:
        if self._decay:
            changes = torch._foreach_sub(self._live, self._state.slots["average"])
            torch._foreach_mul_(changes, share)
            torch._foreach_add_(self._state.slots["average"], changes)

    def adopt(self) -> None:
        """Puts the average in the network. Every worker calls this together."""
        if self._decay:
            torch._foreach_copy_(self._live, self._state.slots["average"])
            broadcast(self._network, self._comm, self._busiest)
            torch._foreach_copy_(self._state.slots["average"], self._live)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        trained = [weight.clone() for weight in self._live]
        self.adopt()
        yield
        for live, weight in zip(self._live, trained, strict=True):
            live.copy_(weight)
