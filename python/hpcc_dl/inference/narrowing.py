"""Views of a network and of its rows, in which one of several targets seems the only one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from torch import Tensor

from hpcc_dl.data.loader import Batch, Pending, Wrapper
from hpcc_dl.inference.objective import TorchOps
from hpcc_dl.networks.interface import Inputs, Network
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Part


class NarrowNetwork(Network):
    """Its only parameters are its own share of the last layer's, which calibration may change."""

    def __init__(self, whole: Network, outputs: slice) -> None:
        self._whole, self._outputs, self._head = whole, outputs, []
        self.layers, self.link = whole.layers, whole.link
        bias = whole.output_bias
        for kernel, following in pairwise(whole.parameters()):
            if bias is not None and following is bias and kernel.ndim == 2:
                # Keras has a column for each output, and PyTorch a row.
                rows = kernel.detach().T if kernel.shape[1] == len(bias) else kernel.detach()
                self._bias = bias.detach()[outputs]
                self._head = [rows[outputs], self._bias]

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        return self._whole.forward(inputs, training)[:, self._outputs]

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        return self._whole.hidden(inputs, layer)

    def freeze(self, positions: set[int]) -> None:
        self._whole.freeze(positions)

    def parameters(self) -> list[Tensor]:
        return self._head

    def state(self) -> dict[str, Tensor]:
        return self._whole.state()


@dataclass(frozen=True)
class NarrowLoader(Wrapper):
    """A row that lacks the target has a weight of 0."""

    part: Part

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        for pending in self.loader.batches(plan, epoch):
            yield Pending(partial(self._made, pending), pending.tensors)

    def _made(self, pending: Pending, *tensors: Tensor) -> Batch:
        inputs, targets, weights = pending.make(*tensors)
        assert targets is not None
        is_known = self.part.is_known(targets)
        own = self.part.targets_in(targets, TorchOps(targets.device))
        return Batch(inputs, own, is_known if weights is None else is_known * weights)
