"""Chooses the type that a network computes in, from the hardware. Weights stay float32."""

from pathlib import Path

import torch
from torch import Tensor

from hpcc_dl.networks.interface import Network, operations_a_row

# On a CPU, a smaller step loses more to converting its values than it gains in arithmetic.
_LEAST_CPU_OPERATIONS = 2e8
_GROWTH, _BACKOFF, _STEPS_TO_GROW = 2.0, 0.5, 2_000


def suited(network: Network, batch_size: int, device: torch.device) -> str:
    """Only for layers that are known to bear it. Any other network has to ask."""
    if getattr(network, "lowered_model", None) is None:
        return "float32"
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    is_heavy = batch_size * operations_a_row(network) >= _LEAST_CPU_OPERATIONS
    return "bfloat16" if is_heavy and _cpu_has_bfloat16() else "float32"


def _cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


class LossScale:
    """Keeps float16's gradients in range, without the host ever waiting for the device."""

    def __init__(self, device: torch.device) -> None:
        self.factor = torch.full((), 2.0**14, device=device)
        self._good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def undo(self, gradients: list[Tensor]) -> list[Tensor]:
        """Gradients that have overflowed count as zero, and the factor falls."""
        overflow, dense = torch.zeros_like(self.factor), [part.contiguous() for part in gradients]
        torch._amp_foreach_non_finite_check_and_unscale_(dense, overflow, 1 / self.factor)
        torch._amp_update_scale_(
            self.factor, self._good_steps, overflow, _GROWTH, _BACKOFF, _STEPS_TO_GROW
        )
        return [torch.where(overflow > 0, 0, part) for part in dense]
