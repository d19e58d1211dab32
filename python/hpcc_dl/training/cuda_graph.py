"""Takes the host out of a GPU's step, by a CUDA graph or by compiling. Either may be refused."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.training.gradients import Learnt, Ready, Way

Given = ParamSpec("Given")
Result = TypeVar("Result")
_WARM_UPS = 3


def or_else(
    fast: Callable[Given, Result], plain: Callable[Given, Result], refused: Callable[[str], None]
) -> Callable[Given, Result]:
    """Calls `fast` until it fails, then says why and calls `plain` for good."""
    chosen = fast

    def call(*arguments: Given.args, **named: Given.kwargs) -> Result:
        nonlocal chosen
        if chosen is fast:
            try:
                return fast(*arguments, **named)
            except (
                Exception
            ) as error:  # if the fault is the network's own, `plain` will meet it too
                chosen = plain
                refused(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")
        return plain(*arguments, **named)

    return call


class Graphed:
    """Replays the forward and backward passes for every batch of the first one's size."""

    def __init__(self, way: Way) -> None:
        self._way = way
        self._captured: tuple[torch.cuda.CUDAGraph, Batch, Learnt] | None = None

    def __call__(self, batch: Batch, scale: float, ready: Ready | None) -> Learnt:
        graph, fixed, learnt = self._captured = self._captured or self._capture(batch)
        given = _tensors(batch)
        if ready or scale != 1 or len(given[0]) != len(learnt.raw):
            return self._way(batch, scale, ready)
        torch._foreach_copy_(_tensors(fixed), given)
        graph.replay()
        penalty = None if learnt.penalty is None else learnt.penalty.clone()
        return Learnt(learnt.gradients, learnt.raw.clone(), penalty)

    def _capture(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Learnt]:
        inputs = {name: values.clone() for name, values in batch.inputs.items()}
        fixed = Batch(inputs, *(None if part is None else part.clone() for part in batch[1:]))
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), torch.random.fork_rng([torch.cuda.current_device()]):
            for _ in range(_WARM_UPS):
                self._way(fixed, 1.0, None)
        torch.cuda.current_stream().wait_stream(stream)
        # Another thread may be sending the next batch.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            return graph, fixed, self._way(fixed, 1.0, None)


def _tensors(batch: Batch) -> list[Tensor]:
    return [*batch.inputs.values(), *(part for part in batch[1:] if part is not None)]
