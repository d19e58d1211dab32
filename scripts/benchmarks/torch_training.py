"""Training as a careful engineer writes it: tensors on the device, no DataLoader, fused Adam."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.step_works import Plan
from benchmarks.torch_networks import NETWORKS
from benchmarks.works import arrays

_WARM_UP_STEPS = 3


class Training:
    def __init__(self, name: str, inputs: list[np.ndarray], labels: np.ndarray, on_gpu: bool):
        torch.set_flush_denormal(True)
        torch.backends.cudnn.benchmark = True
        self.device = torch.device("cuda" if on_gpu else "cpu")
        *self.inputs, self.labels = (torch.from_numpy(a).to(self.device) for a in (*inputs, labels))
        self.model = NETWORKS[name](*self.inputs).to(self.device)
        self.loss = torch.zeros((), device=self.device)
        self.hits = torch.zeros((), dtype=torch.int64, device=self.device)

    def eager(self, batch: int, epochs: int) -> float:
        """Trains, and gives the seconds of the best epoch."""
        torch.set_float32_matmul_precision("highest")
        optimizer = torch.optim.Adam(self.model.parameters(), eps=1e-7, fused=True)

        def epoch() -> None:
            for rows in torch.randperm(len(self.labels), device=self.device).split(batch):
                self._step(rows, optimizer, self.model)

        return self._best(epoch, epochs)

    def graphed(self, batch: int, epochs: int, precision: str) -> float:
        """The same, with the whole step in a CUDA graph. The rows must fill their batches."""
        torch.set_float32_matmul_precision("high")
        kind, weights = self.device.type, self.model.parameters()
        optimizer = torch.optim.Adam(weights, eps=1e-7, fused=True, capturable=kind == "cuda")
        cast = torch.autocast(kind, torch.bfloat16, precision == "bfloat16", cache_enabled=False)
        order = torch.arange(len(self.labels), device=self.device).view(-1, batch)
        place, forward = order.new_zeros(1), cast(self.model)

        def step() -> None:
            self._step(order.index_select(0, place)[0], optimizer, forward)
            place.add_(1)

        replay = _Replay(step) if kind == "cuda" else step

        def epoch() -> None:
            order.copy_(torch.randperm(order.numel(), device=self.device).view_as(order))
            place.zero_()
            for _ in range(len(order)):
                replay()

        return self._best(epoch, epochs)

    @torch.inference_mode()
    def predict(self, inputs: list[np.ndarray], batch: int) -> np.ndarray:
        self.model.eval()
        parts = (torch.from_numpy(values).to(self.device).split(batch) for values in inputs)
        outputs = [self.model(*part).softmax(1) for part in zip(*parts, strict=True)]
        return torch.cat(outputs).cpu().numpy()

    def _step(self, rows: Tensor, optimizer: torch.optim.Adam, forward: Callable) -> None:
        optimizer.zero_grad()
        logits = forward(*(values.index_select(0, rows) for values in self.inputs))
        wanted = self.labels.index_select(0, rows)
        loss = functional.cross_entropy(logits.float(), wanted)
        loss.backward()
        optimizer.step()
        self.loss += loss.detach()
        self.hits += (logits.argmax(1) == wanted).sum()

    def _best(self, epoch: Callable[[], None], epochs: int) -> float:
        seconds = []
        for _ in range(epochs):
            started = time.perf_counter()
            epoch()
            self.hits.item()  # which waits for the device
            seconds.append(time.perf_counter() - started)
        return min(seconds[1:])


class _Replay:
    """PyTorch's recipe for capturing a whole network: some steps on a side stream come first."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step, self._taken = step, 0
        self._side, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self._taken += 1
        if self._taken > _WARM_UP_STEPS:
            self._graph.replay()
            return
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            self._step()
        torch.cuda.current_stream().wait_stream(self._side)
        if self._taken == _WARM_UP_STEPS:
            with torch.cuda.graph(self._graph):
                self._step()


def train(plan: Plan, folder: Path, graph: str = "") -> dict[str, float]:
    """`graph` is a graph's precision: TF32 or bfloat16."""

    def joined(split: str) -> tuple[list[np.ndarray], np.ndarray]:
        inputs, labels = arrays(folder, plan.name, split)
        return [np.hstack(inputs)] if len(inputs) > 1 else inputs, labels

    training = Training(plan.name, *joined("train"), plan.on_gpu)
    way = partial(training.graphed, precision=graph) if graph else training.eager
    epoch, (inputs, labels) = way(plan.batch, plan.epochs), joined("test")
    chosen = training.predict(inputs, plan.batch).argmax(1)
    return {"epoch": epoch, "accuracy": (chosen == labels).mean()}
