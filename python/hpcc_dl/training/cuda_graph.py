"""Takes the host out of a GPU's forward and backward passes, by replaying a CUDA graph."""

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.training.gradients import ForwardBackward, GradientHook, PassResult

_WARM_UPS = 3


class Graphed:
    """Replays the forward and backward passes for every batch of the first one's size."""

    def __init__(self, plain: ForwardBackward) -> None:
        self._plain = plain
        self._captured: tuple[torch.cuda.CUDAGraph, Batch, PassResult] | None = None

    def __call__(self, batch: Batch, scale: float, on_gradient: GradientHook | None) -> PassResult:
        graph, fixed, result = self._captured = self._captured or self._capture(batch)
        given = _tensors(batch)
        if on_gradient or scale != 1 or len(given[0]) != len(result.raw):
            return self._plain(batch, scale, on_gradient)
        torch._foreach_copy_(_tensors(fixed), given)
        graph.replay()
        penalty = None if result.penalty is None else result.penalty.clone()
        return PassResult(result.gradients, result.raw.clone(), penalty)

    def _capture(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, PassResult]:
        inputs = {name: values.clone() for name, values in batch.inputs.items()}
        fixed = Batch(inputs, *(None if part is None else part.clone() for part in batch[1:]))
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), torch.random.fork_rng([torch.cuda.current_device()]):
            for _ in range(_WARM_UPS):
                self._plain(fixed, 1.0, None)
        torch.cuda.current_stream().wait_stream(stream)
        # Another thread may be sending the next batch.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            return graph, fixed, self._plain(fixed, 1.0, None)


def _tensors(batch: Batch) -> list[Tensor]:
    return [*batch.inputs.values(), *(part for part in batch[1:] if part is not None)]
