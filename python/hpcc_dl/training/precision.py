"""The type that a step computes in. Weights stay float32."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hpcc_dl import machine
from hpcc_dl.errors import first_line

# A step of fewer operations loses more to converting its values than it gains in arithmetic.
_OPERATIONS_FOR_16_BITS = {"cpu": 2e8, "cuda": 2e9}
_GROWTH, _BACKOFF, _STEPS_TO_GROW = 2.0, 0.5, 2_000


def suited_to(operations: float, device: torch.device) -> str:
    """For a step of so many operations."""
    if operations < _OPERATIONS_FOR_16_BITS.get(device.type, 0):
        return "float32"
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    return "bfloat16" if {"avx512_bf16", "amx_bf16"} & machine.processor() else "float32"


class Precision:
    def __init__(
        self, wanted: str, operations: float, device: torch.device, note: Callable[[str], None]
    ) -> None:
        self.name = suited_to(operations, device) if wanted == "auto" else wanted
        self._device, self._note, self._is_on_trial = device, note, wanted == "auto"
        self.loss_scale = LossScale(device) if self.name == "float16" else None

    def run(self, forward: Callable[[], Tensor]) -> Tensor:
        """Sixteen bits that nobody asked for are given up if the network cannot use them."""
        if self.name == "float32":
            return forward().float()
        is_on_trial, self._is_on_trial = self._is_on_trial, False
        try:
            with torch.autocast(self._device.type, getattr(torch, self.name), cache_enabled=False):
                return forward().float()
        except Exception as error:
            if not is_on_trial or isinstance(error, torch.OutOfMemoryError):
                raise
            self._note(f"Going on without {self.name}. {first_line(error)}")
        self.name = "float32"
        return forward().float()


class LossScale:
    """Keeps float16's gradients in range, with the kernels of torch's GradScaler.

    That class itself needs a torch optimizer, and makes the host wait for the device at each step.
    """

    def __init__(self, device: torch.device) -> None:
        self.factor = torch.full((), 2.0**14, device=device)
        self._good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def unscale(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Gradients that have overflowed count as zero, and the factor falls."""
        # Copies, since autograd may give two parameters the same tensor.
        dense = [part.clone(memory_format=torch.contiguous_format) for part in gradients]
        overflow = torch.zeros_like(self.factor)
        torch._amp_foreach_non_finite_check_and_unscale_(dense, overflow, 1 / self.factor)
        torch._amp_update_scale_(
            self.factor, self._good_steps, overflow, _GROWTH, _BACKOFF, _STEPS_TO_GROW
        )
        has_overflowed = overflow > 0
        return [part.masked_fill_(has_overflowed, 0) for part in dense]
