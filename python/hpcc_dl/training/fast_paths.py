"""Chooses how a step is computed, from the network and the hardware and never from a timing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import torch

from hpcc_dl import devices
from hpcc_dl.data.loader import Batch
from hpcc_dl.networks.interface import Network, operations_a_row
from hpcc_dl.networks.lowering.derivatives import differentiate
from hpcc_dl.training.cuda_graph import Graphed
from hpcc_dl.training.gradients import ForwardBackward, GradientHook, PassResult
from hpcc_dl.training.manual_gradients import ManualGradients
from hpcc_dl.training.replica import Replica

# About a quarter of an hour on a GPU, which repays the half minute that compiling takes.
_OPERATIONS_TO_COMPILE = 1e16
# In a step of fewer operations and weights, threads spend longer synchronising than they save.
_OPERATIONS_FOR_THREADS, _WEIGHTS_FOR_THREADS = 3e7, 100_000
# On a CPU, a smaller step loses more to converting its values than it gains in arithmetic.
_OPERATIONS_FOR_BFLOAT16 = 2e8
_MANUAL = "gradients without autograd"


class FastPaths:
    def __init__(self, replica: Replica) -> None:
        self._replica, options = replica, replica.options
        self.taken: list[str] = []  # in words for the user
        self.precision = options.precision
        if options.precision == "auto":
            self.precision = precision_for(replica.network, options.batch_size or 1, replica.device)

    def choose(self, autograd: Callable[..., PassResult]) -> ForwardBackward:
        """The fastest equal of the step's `Autograd`."""
        replica, network = self._replica, self._replica.network
        lowered, is_gpu = network.lowered_model, replica.device.type == "cuda"
        # Among several workers, a share of a batch varies in size, and leaves as it is computed.
        if is_gpu and lowered and replica.comm.size == 1:
            return self.attempt("CUDA graph", Graphed(autograd), autograd)
        operations = replica.schedule.epochs * replica.rows * operations_a_row(network)
        if is_gpu and operations > _OPERATIONS_TO_COMPILE:
            compiled = partial(autograd, forward=torch.compile(network.forward))
            return self.attempt("compilation", compiled, autograd)
        is_plain = replica.device.type == "cpu" and self.precision == "float32"
        if is_plain and lowered and not network.extra_losses() and (run := differentiate(lowered)):
            self.taken.append(_MANUAL)
            return ManualGradients(network, replica.objective, run)
        return autograd

    def attempt(self, name: str, fast: ForwardBackward, plain: ForwardBackward) -> ForwardBackward:
        """Calls `fast` until it fails, then says why and calls `plain` for good."""

        def call(batch: Batch, scale: float, on_gradient: GradientHook | None) -> PassResult:
            if name in self.taken:
                try:
                    return fast(batch, scale, on_gradient)
                except Exception as error:  # `plain` will meet a fault of the network's own too
                    self.taken.remove(name)
                    reason = f"{type(error).__name__}: {error}".partition("\n")[0]
                    self._replica.listener.note(f"Going on without {name}. {reason}")
            return plain(batch, scale, on_gradient)

        self.taken.append(name)
        return call

    def threads(self) -> AbstractContextManager[None]:
        """Train inside this. Only a step without autograd is known to be as small as it looks."""
        network = self._replica.network
        batch_rows = (self._replica.options.batch_size or 1) / self._replica.comm.size
        is_small = (
            batch_rows * operations_a_row(network) < _OPERATIONS_FOR_THREADS
            and sum(weight.numel() for weight in network.parameters()) < _WEIGHTS_FOR_THREADS
        )
        if not (is_small and _MANUAL in self.taken and torch.get_num_threads() > 1):
            return nullcontext()
        self.taken.append("one thread, as the step is small")
        return devices.one_thread()


def precision_for(network: Network, batch_size: int, device: torch.device) -> str:
    """The type to compute in, while weights stay float32.

    Sixteen bits are only for layers that are known to bear them. Any other network has to ask.
    """
    if network.lowered_model is None:
        return "float32"
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    is_heavy = batch_size * operations_a_row(network) >= _OPERATIONS_FOR_BFLOAT16
    return "bfloat16" if is_heavy and _cpu_has_bfloat16() else "float32"


def _cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
