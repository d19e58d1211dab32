"""Sums the workers' gradients at every step, while the backward pass is still running."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.distributed import Work

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.flat import Average, Flat, statistics
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy

_BUCKET_BYTES = 2**20


class Sync(Strategy):
    exchanges_gradients = sums_gradients = True

    def __init__(self, group: ProcessGroup, replica: Replica) -> None:
        self._group, self._replica = group, replica
        dtype = torch.bfloat16 if replica.options.compress else torch.float32
        self._buckets = _Buckets(group, replica.network.parameters(), dtype)
        self.on_gradient = self._buckets.put

    def combine_gradients(self, gradients: list[Tensor] | None) -> list[Tensor]:
        return self._buckets.summed(gradients)

    def synchronised_steps(self, span: range) -> Iterator[int]:
        """The same gradients keep the trained weights alike, but not the statistics."""
        average = Average(self._group, statistics(self._replica.network))
        yield from span
        average.take(self._replica.metrics.rows)


class _Buckets:
    """Gradients leave in buckets, last layer first, and in the same order on every worker."""

    def __init__(
        self, group: ProcessGroup, parameters: Sequence[Tensor], dtype: torch.dtype
    ) -> None:
        self._group, self._parameters = group, parameters
        self._members: list[list[int]] = []
        size = _BUCKET_BYTES
        for index in reversed(range(len(parameters))):
            if size >= _BUCKET_BYTES:
                self._members.append([])
                size = 0
            self._members[-1].append(index)
            size += parameters[index].nbytes
        self._flats = [
            Flat([parameters[index] for index in members], group.home, dtype)
            for members in self._members
        ]
        self._parts = {
            index: part
            for members, flat in zip(self._members, self._flats, strict=True)
            for index, part in zip(members, flat.parts, strict=True)
        }
        self._ready: set[int] = set()
        self._sent: list[Work] = []

    def put(self, index: int, gradient: Tensor) -> None:
        self._parts[index].copy_(gradient)
        self._ready.add(index)
        for members, flat in self._unsent():
            if not self._ready.issuperset(members):
                break
            self._sent.append(self._group.start_all_reduce(flat.values))

    def summed(self, gradients: list[Tensor] | None) -> list[Tensor]:
        """Sends whatever the backward pass has not, and waits for the sums."""
        for members, flat in self._unsent():
            if gradients:
                flat.load([gradients[index] for index in members])
            else:
                flat.values.zero_()
            self._sent.append(self._group.start_all_reduce(flat.values))
        for work in self._sent:
            self._group.wait(work)
        self._ready, self._sent = set(), []
        return [self._parts[index].to(like) for index, like in enumerate(self._parameters)]

    def _unsent(self) -> list[tuple[list[int], Flat]]:
        return list(zip(self._members, self._flats, strict=True))[len(self._sent) :]
