"""A GRU for the CPU, where torch has no fused one and autograd follows every step's operations.

Here only what depends on the step before is done a step at a time. The gates come in torch's
order: reset, update, and the new state's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_aten = torch.ops.aten


def gru(steps: Tensor, of_inputs: Tensor, of_state: Tensor, *biases: Tensor) -> Tensor:
    """From [step, row, value] to the state after each step, starting at zeros."""
    return _Recurrence.apply(functional.linear(steps, of_inputs, biases[0]), of_state, biases[1])


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        (steps, rows, _), units = given.shape, kernel.shape[1]
        # The last third is the state's part alone, since the reset gate scales it.
        gates, new = given + bias, given[..., 2 * units :].clone()
        gates[..., 2 * units :] = bias[2 * units :]
        states, transposed = given.new_zeros(steps + 1, rows, units), kernel.t().contiguous()
        series = (gates, gates[..., : 2 * units], *gates.chunk(3, -1), new, states[1:])
        state = states[0]
        for whole, both, reset, update, recalled, fresh, after in zip(*series, strict=True):
            whole.addmm_(state, transposed)
            both.sigmoid_()
            state = torch.lerp(fresh.addcmul_(reset, recalled).tanh_(), state, update, out=after)
        context.save_for_backward(gates, new, states, kernel)
        return states[1:]

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gates, new, states, kernel = context.saved_tensors
        (reset, update, recalled), before = gates.chunk(3, -1), states[:-1]
        # First how each gate's sum moves the step's state, which becomes that sum's gradient.
        grads, of_new = torch.empty_like(gates), _aten.tanh_backward(1 - update, new)
        of_reset, of_update, of_recalled = grads.chunk(3, -1)
        _aten.sigmoid_backward(of_new * recalled, reset, grad_input=of_reset)
        _aten.sigmoid_backward(before - new, update, grad_input=of_update)
        torch.mul(of_new, reset, out=of_recalled)
        of_states = functional.pad(grad, (0, 0, 0, 0, 1, 0))
        series = (grads, grads.unflatten(2, (3, -1)).transpose(1, 2), update, of_states[:-1])
        of_state = of_states[-1]
        for whole, by_gate, kept, of_before in reversed(list(zip(*series, strict=True))):
            by_gate.mul_(of_state)
            of_state = of_before.addcmul_(of_state, kept).addmm_(whole, kernel)
        flat = grads.flatten(0, 1)
        of_kernel, of_bias = flat.t() @ before.flatten(0, 1), flat.sum(0)
        torch.mul(of_new, of_states[1:], out=of_recalled)  # what was given is not scaled by reset
        return grads, of_kernel, of_bias
