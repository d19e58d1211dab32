"""Keras's seven optimizers, each as a few operations over all the parameters at once.

torch's own are not used, because they place epsilon elsewhere and so take different steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hpcc_dl.config import OPTIMIZERS, FitOptions

_FIRST_ACCUMULATOR = 0.1

Tensors = list[Tensor]


@dataclass
class OptimizerState:
    steps: int = 0
    slots: dict[str, Tensors] = field(default_factory=dict)
    momentum_product: float = 1.0  # Nadam's


@dataclass(frozen=True)
class _Update:
    """What an update works on."""

    parameters: Tensors
    gradients: Tensors
    rate: float
    state: OptimizerState

    def slot(self, name: str, first: float = 0.0) -> Tensors:
        if name not in self.state.slots:
            self.state.slots[name] = [torch.full_like(p, first) for p in self.parameters]
        return self.state.slots[name]


class Optimizer:
    def __init__(self, options: FitOptions, parameters: Tensors, state: OptimizerState) -> None:
        self._update, self._parameters, self._state = _UPDATES[options.optimizer], parameters, state
        self._settings = {
            name: getattr(options, name)
            for name in OPTIMIZERS[options.optimizer]
            if name != "learning_rate"
        }

    @torch.no_grad()
    def step(self, gradients: Tensors, rate: float) -> None:
        self._state.steps += 1
        # Fused kernels take every tensor to be laid out as its parameter is.
        laid_out = [gradient.contiguous() for gradient in gradients]
        self._update(_Update(self._parameters, laid_out, rate, self._state), **self._settings)


def _sgd(step: _Update, momentum: float, nesterov: bool) -> None:
    if momentum:
        velocity = step.slot("velocity")
        torch._foreach_mul_(velocity, momentum)
        torch._foreach_add_(velocity, step.gradients, alpha=-step.rate)
        torch._foreach_add_(step.parameters, velocity, alpha=momentum if nesterov else 1.0)
    if nesterov or not momentum:
        torch._foreach_add_(step.parameters, step.gradients, alpha=-step.rate)


def _rmsprop(step: _Update, rho: float, epsilon: float) -> None:
    squares = _average_squares(step.slot("squares"), step.gradients, rho)
    torch._foreach_addcdiv_(step.parameters, step.gradients, _root(squares, epsilon), -step.rate)


def _adagrad(step: _Update, epsilon: float) -> None:
    squares = step.slot("squares", _FIRST_ACCUMULATOR)
    torch._foreach_addcmul_(squares, step.gradients, step.gradients)
    torch._foreach_addcdiv_(step.parameters, step.gradients, _root(squares, epsilon), -step.rate)


def _adadelta(step: _Update, rho: float, epsilon: float) -> None:
    squares = _average_squares(step.slot("squares"), step.gradients, rho)
    moves = _root(step.slot("moves"), epsilon)
    torch._foreach_mul_(moves, step.gradients)
    torch._foreach_div_(moves, _root(squares, epsilon))
    _average_squares(step.slot("moves"), moves, rho)
    torch._foreach_add_(step.parameters, moves, alpha=-step.rate)


def _adam(step: _Update, beta1: float, beta2: float, epsilon: float, amsgrad: bool) -> None:
    count = torch.full((), step.state.steps, dtype=torch.float32, device=step.parameters[0].device)
    torch._fused_adam_(
        step.parameters,
        step.gradients,
        step.slot("mean"),
        step.slot("squares"),
        step.slot("peak") if amsgrad else [],
        [count] * len(step.parameters),
        lr=step.rate,
        beta1=beta1,
        beta2=beta2,
        weight_decay=0.0,
        # Keras adds epsilon before the bias correction, and this kernel adds it after.
        eps=epsilon / math.sqrt(1 - beta2**step.state.steps),
        amsgrad=amsgrad,
        maximize=False,
    )


def _adamax(step: _Update, beta1: float, beta2: float, epsilon: float) -> None:
    mean, peak = step.slot("mean"), step.slot("peak")
    torch._foreach_lerp_(mean, step.gradients, 1 - beta1)
    torch._foreach_mul_(peak, beta2)
    torch._foreach_maximum_(peak, torch._foreach_abs(step.gradients))
    rate = step.rate / (1 - beta1**step.state.steps)
    torch._foreach_addcdiv_(step.parameters, mean, torch._foreach_add(peak, epsilon), -rate)


def _nadam(
    step: _Update, beta1: float, beta2: float, epsilon: float, schedule_decay: float
) -> None:
    count = step.state.steps
    now, following = (beta1 * (1 - 0.96 ** (n * schedule_decay) / 2) for n in (count, count + 1))
    step.state.momentum_product *= now
    product, mean = step.state.momentum_product, step.slot("mean")
    torch._foreach_lerp_(mean, step.gradients, 1 - beta1)
    squares = _average_squares(step.slot("squares"), step.gradients, beta2)
    scale = list(torch._foreach_div(squares, 1 - beta2**count))
    torch._foreach_sqrt_(scale)
    torch._foreach_add_(scale, epsilon)
    for direction, share in (
        (mean, following / (1 - product * following)),
        (step.gradients, (1 - now) / (1 - product)),
    ):
        torch._foreach_addcdiv_(step.parameters, direction, scale, -step.rate * share)


def _average_squares(average: Tensors, values: Tensors, decay: float) -> Tensors:
    torch._foreach_mul_(average, decay)
    torch._foreach_addcmul_(average, values, values, 1 - decay)
    return average


def _root(squares: Tensors, epsilon: float) -> Tensors:
    roots = list(torch._foreach_add(squares, epsilon))
    torch._foreach_sqrt_(roots)
    return roots


_UPDATES: dict[str, Callable[..., None]] = {
    "sgd": _sgd,
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "adadelta": _adadelta,
    "adam": _adam,
    "adamax": _adamax,
    "nadam": _nadam,
}
