"""Chooses how a step is computed, from the network and the hardware and never from a timing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from hpcc_dl import devices
from hpcc_dl.networks.interface import operations_a_row
from hpcc_dl.training.precision import Precision
from hpcc_dl.training.replay import Recorder, Replayer
from hpcc_dl.training.replay.cuda_graph import CudaGraph
from hpcc_dl.training.replay.tape import Tape
from hpcc_dl.training.replica import Replica

# In a step of fewer operations and weights, threads spend longer synchronising than they save.
_OPERATIONS_FOR_THREADS, _WEIGHTS_FOR_THREADS = 3e7, 100_000


class FastPaths:
    def __init__(self, replica: Replica) -> None:
        network, options, device = replica.network, replica.options, replica.device
        # What is computed only once is no part of a step.
        layers = (
            network.layers[-1:] if network.fixed_part and not options.augment else network.layers
        )
        rows = (options.batch_size or 1) / replica.comm.size
        operations = rows * operations_a_row(layers)
        wanted = "float32" if network.device_name else options.precision  # it is not on torch
        self.precision = Precision(wanted, operations, device, replica.listener.note)
        self._has_tf32 = (
            options.precision == "auto"
            and device.type == "cuda"
            and torch.cuda.get_device_capability(device)[0] >= 8
        )
        # Only a lowered network is known to be as small as it looks, and to run torch alone.
        self._is_known = device.type == "cpu" and network.is_lowered
        weights = sum(weight.numel() for weight in network.parameters())
        self._spares_threads = (
            self._is_known
            and operations < _OPERATIONS_FOR_THREADS
            and weights < _WEIGHTS_FOR_THREADS
            and torch.get_num_threads() > 1
        )
        self.replayer = Replayer(
            self._recorder(device), device, network.python_state, replica.listener.note
        )

    @property
    def taken(self) -> list[str]:
        """In words for the user."""
        paths = {
            "TF32 products": self._has_tf32,
            "one thread, as the step is small": self._spares_threads,
        }
        return [*self.replayer.taken, *(name for name, is_taken in paths.items() if is_taken)]

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Train inside this."""
        with ExitStack() as settings:
            settings.callback(self.replayer.close)
            if self._has_tf32:
                settings.enter_context(devices.tf32())
            if self._spares_threads:
                settings.enter_context(devices.one_thread())
            yield

    def _recorder(self, device: torch.device) -> Recorder | None:
        return CudaGraph(device) if device.type == "cuda" else Tape() if self._is_known else None
