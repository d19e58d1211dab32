"""What a forward and backward pass takes and gives, whichever way it is computed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective

_GROWTH, _BACKOFF, _STEPS_TO_GROW = 2.0, 0.5, 2_000


class PassResult(NamedTuple):
    gradients: list[Tensor]  # of the batch's mean loss, times a scale; the next pass may reuse them
    raw: Tensor  # the network's outputs
    penalty: Tensor | None = None  # from its regularisers


# May be told of a gradient, by its parameter's index, while the others are still being computed.
GradientHook = Callable[[int, Tensor], None]
# Takes a batch, a scale for its loss, and a hook.
ForwardBackward = Callable[[Batch, float, GradientHook | None], PassResult]


def mean_loss(objective: Objective, raw: Tensor, batch: Batch) -> Tensor:
    losses = objective.training_losses(raw, objective.expected(batch))
    return (losses if batch.weights is None else losses * batch.weights).mean()


class LossScale:
    """Keeps float16's gradients in range, with the kernels of torch's GradScaler.

    That class itself needs a torch optimizer, and makes the host wait for the device at each step.
    """

    def __init__(self, device: torch.device) -> None:
        self.factor = torch.full((), 2.0**14, device=device)
        self._good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def unscale(self, gradients: list[Tensor]) -> list[Tensor]:
        """Gradients that have overflowed count as zero, and the factor falls."""
        overflow, dense = torch.zeros_like(self.factor), [part.contiguous() for part in gradients]
        torch._amp_foreach_non_finite_check_and_unscale_(dense, overflow, 1 / self.factor)
        torch._amp_update_scale_(
            self.factor, self._good_steps, overflow, _GROWTH, _BACKOFF, _STEPS_TO_GROW
        )
        return [torch.where(overflow > 0, 0, part) for part in dense]
