"""One worker's arithmetic, by the fastest way that suits its network and its device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from hpcc_dl import devices
from hpcc_dl.config import FitOptions
from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network, operations_a_row
from hpcc_dl.networks.lowering.derivatives import differentiate
from hpcc_dl.training import cuda_graph, precision
from hpcc_dl.training.gradients import Automatic, ByHand, Ready, Way
from hpcc_dl.training.metrics import Totals
from hpcc_dl.training.optimizers import Optimizer, OptimizerState

# About a quarter of an hour on a GPU, which repays the half minute that compiling takes.
_OPERATIONS_TO_COMPILE = 1e16
# In a step of fewer operations and weights, threads spend longer meeting than they save.
_OPERATIONS_FOR_THREADS, _WEIGHTS_FOR_THREADS = 3e7, 100_000


class Learner:
    def __init__(
        self,
        network: Network,
        objective: Objective,
        options: FitOptions,
        rows: int = 0,
        note: Callable[[str], None] = lambda _: None,
        workers: int = 1,
    ) -> None:
        """`rows` is how many this worker trains on."""
        self.network, self.objective, self._note = network, objective, note
        self.parameters = network.parameters()
        self._optimizer, device = Optimizer(options, self.parameters), self.parameters[0].device
        self.totals = Totals(objective, device, one_by_one=network.own_loss is not None)
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self.precision = options.precision
        if options.precision == "auto":
            self.precision = precision.suited(network, options.batch_size or 1, device)
        self.optimisations: list[str] = []
        self._way = self._fastest(device, (options.epochs or 1) * rows, workers)
        self._batch_rows = (options.batch_size or 1) / workers

    def threads(self) -> AbstractContextManager[None]:
        """Train inside this. Only a step without autograd is known to be as small as it looks."""
        is_small = (
            self._batch_rows * operations_a_row(self.network) < _OPERATIONS_FOR_THREADS
            and sum(weight.numel() for weight in self.parameters) < _WEIGHTS_FOR_THREADS
        )
        if not (is_small and isinstance(self._way, ByHand) and torch.get_num_threads() > 1):
            return nullcontext()
        self.optimisations.append("one thread, as the step is small")
        return devices.one_thread()

    def reseed(self, seed: int) -> None:
        for generator in self._generators:
            generator.manual_seed(seed)
        self.network.reseed(seed)

    def gradients(
        self, batch: Batch, scale: float = 1.0, ready: Ready | None = None
    ) -> list[Tensor]:
        """Those of the batch's mean loss, times `scale`. The next call may overwrite them."""
        learnt = self._way(batch, scale, ready)
        self.totals.add(batch, learnt)
        return learnt.gradients

    def apply(self, state: OptimizerState, gradients: list[Tensor], rate: float) -> None:
        self._optimizer.step(state, gradients, rate)
        self.network.after_step()

    def _fastest(self, device: torch.device, rows_in_all: int, workers: int) -> Way:
        network, lowered = self.network, getattr(self.network, "lowered_model", None)
        plain = Automatic(network, self.objective, self.precision)
        # Among several workers, a share of a batch varies in size, and leaves as it is computed.
        if device.type == "cuda" and lowered and workers == 1:
            return cuda_graph.or_else(cuda_graph.Graphed(plain), plain, self._trying("CUDA graph"))
        is_long = rows_in_all * operations_a_row(network) > _OPERATIONS_TO_COMPILE
        if device.type == "cuda" and is_long:
            compiled = Automatic(network, self.objective, self.precision)
            compiled.forward = torch.compile(network.forward)
            return cuda_graph.or_else(compiled, plain, self._trying("compilation"))
        is_plain = device.type == "cpu" and self.precision == "float32"
        if is_plain and lowered and not network.extra_losses() and (run := differentiate(lowered)):
            self.optimisations.append("gradients without autograd")
            return ByHand(network, self.objective, run)
        return plain

    def _trying(self, optimisation: str) -> Callable[[str], None]:
        def refused(reason: str) -> None:
            self.optimisations.remove(optimisation)
            self._note(f"Going on without {optimisation}. {reason}")

        self.optimisations.append(optimisation)
        return refused
