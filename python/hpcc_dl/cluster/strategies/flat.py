"""Many tensors as one message."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.networks.interface import Network

_CPU = torch.device("cpu")


class Flat:
    def __init__(
        self, like: Sequence[Tensor], home: torch.device = _CPU, dtype: torch.dtype = torch.float32
    ) -> None:
        sizes = [tensor.numel() for tensor in like]
        self.values = torch.zeros(sum(sizes), dtype=dtype, device=home)
        parts = zip(self.values.split(sizes), like, strict=True)
        self.parts = [part.view(tensor.shape) for part, tensor in parts]

    @torch.no_grad()
    def load(self, tensors: Sequence[Tensor]) -> "Flat":
        torch._foreach_copy_(self.parts, list(tensors))
        return self

    @torch.no_grad()
    def store(self, tensors: Sequence[Tensor]) -> None:
        torch._foreach_copy_(list(tensors), self.parts)


class Average:
    """Replaces tensors, which were the same on every worker, by their weighted mean."""

    def __init__(self, group: ProcessGroup, tensors: Sequence[Tensor]) -> None:
        self._group, self._tensors = group, tensors
        self._last, self._change = Flat(tensors, group.home), Flat(tensors, group.home)
        if tensors:
            self._last.load(tensors)

    def take(self, weight: float) -> None:
        if not self._tensors:
            return
        total = sum(self._group.all_gather(weight))
        # It is the changes that are averaged, so that what is frozen keeps every bit.
        change = self._change.load(self._tensors).values.sub_(self._last.values)
        self._group.wait(self._group.start_all_reduce(change.mul_(weight / (total or 1))))
        self._last.values += change
        self._last.store(self._tensors)


def statistics(network: Network) -> list[Tensor]:
    """The weights that training may change without gradients, as batch normalisation's do."""
    trained = {parameter.data_ptr() for parameter in network.parameters()}
    return [
        weight
        for weight in network.state().values()
        if weight.is_floating_point()
        and weight.data_ptr() not in trained
        and weight.numel() == max(weight.shape, default=1)
    ]
