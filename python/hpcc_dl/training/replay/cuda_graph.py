"""Records work as a CUDA graph, which a GPU then runs from a single launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

Result = TypeVar("Result")


class CudaGraph:
    name = "CUDA graph"

    def __init__(self, device: torch.device) -> None:
        # torch hands out a few streams in turn, and those of this priority send no batches.
        self._device, self._stream = device, torch.cuda.Stream(device, priority=-1)
        torch.cuda.empty_cache()  # so that what is cached from now on is the step's
        # No graph's results are needed once the next has run, so all can share their memory.
        self._pool = torch.cuda.graph_pool_handle()

    def is_worth(self, size: int) -> bool:
        return True

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """torch asks that work has run on a side stream before it is captured."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        # A graph keeps its memory, and validation or a short batch then needs as much again.
        needed = torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(
            self._device
        )
        if needed > torch.cuda.mem_get_info(self._device)[0]:
            raise MemoryError("The step takes over half of the GPU's free memory.")
        graph = torch.cuda.CUDAGraph()
        # Another thread may be sending the next batch.
        capture = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
        with self.warming_up(), capture:
            result = work()
        graph.replay()
        return graph.replay, result
