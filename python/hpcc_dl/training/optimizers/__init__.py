"""The optimizers, each as a few operations over all the parameters at once.

They follow Keras's formulas. torch's own place epsilon elsewhere, and so take different steps.
Whatever changes from one step to the next comes as a tensor, so that an update can be replayed.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hpcc_dl.config import OPTIMIZERS, FitOptions
from hpcc_dl.networks.interface import Network
from hpcc_dl.training.optimizers import muon

_FIRST_ACCUMULATOR = 0.1
_ENDLESS = 1e12  # steps, after which the fused kernel corrects for no bias

Tensors = list[Tensor]


@dataclass
class OptimizerState:
    steps: int = 0
    slots: dict[str, Tensors] = field(default_factory=dict)
    momentum_product: float = 1.0  # Nadam's


class Rates(NamedTuple):
    """What changes between updates. They are worked out as floats, and applied as tensors."""

    gradient: Any  # multiplies the gradient
    mean: Any  # multiplies its running mean, and corrects for that starting at zero
    squares: Any  # divides the running mean of its squares, likewise
    kept: Any  # the share of a weight that decay leaves


@dataclass(frozen=True)
class _Update:
    """What an update works on."""

    parameters: Tensors
    gradients: Tensors
    rates: Rates
    state: OptimizerState
    matrices: dict[int, muon.AsMatrix]
    endless: Tensor

    def slot(self, name: str, first: float = 0.0) -> Tensors:
        if name not in self.state.slots:
            self.state.slots[name] = [torch.full_like(p, first) for p in self.parameters]
        return self.state.slots[name]

    def descend(self, directions: Tensors, rate: Tensor, divisors: Sequence[Tensor]) -> None:
        moves = torch._foreach_mul(directions, rate)
        torch._foreach_addcdiv_(self.parameters, moves, list(divisors), -1)


class Optimizer:
    def __init__(
        self,
        options: FitOptions,
        network: Network,
        state: OptimizerState,
        copies: Tensors | None = None,
    ) -> None:
        """It moves the network's parameters, or else `copies` of them."""
        self._options, self._state = options, state
        self._parameters = copies or network.parameters()
        self._matrices = muon.hidden_matrices(network) if options.optimizer == "muon" else {}
        # Biases and normalisation's scales do not overfit, and shrinking them only hinders.
        decayed = muon.matrices(network) if options.weight_decay else {}
        self._decayed = [self._parameters[index] for index in decayed]
        self._endless = self._parameters[0].new_full((), _ENDLESS)
        self._settings = {
            name: getattr(options, name)
            for name in OPTIMIZERS[options.optimizer]
            if name not in ("learning_rate", "schedule_decay")
        }

    def advance(self, rate: float) -> Rates:
        """Counts an update, and works out its rates on the host."""
        state, options = self._state, self._options
        state.steps += 1
        beta1, beta2, count = options.beta1 or 0.0, options.beta2 or 0.0, state.steps
        kept = max(0.0, 1 - rate * (options.weight_decay or 0.0))
        if options.schedule_decay is None:  # which Nadam alone has
            root = 1.0 if options.optimizer == "adamax" else math.sqrt(1 - beta2**count)
            return Rates(rate, rate * root / (1 - beta1**count), 1.0, kept)
        now, following = (
            beta1 * (1 - 0.96 ** (n * options.schedule_decay) / 2) for n in (count, count + 1)
        )
        product = state.momentum_product = state.momentum_product * now
        of_mean = rate * following / (1 - product * following)
        return Rates(rate * (1 - now) / (1 - product), of_mean, 1 - beta2**count, kept)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rates: Rates) -> None:
        # Fused kernels take every tensor to be laid out as its parameter is.
        laid_out = [gradient.contiguous() for gradient in gradients]
        if most := self._options.clip_norm:
            excess = (torch.nn.utils.get_total_norm(laid_out) / most).clamp_(min=1)
            laid_out = list(torch._foreach_div(laid_out, excess))
        if self._decayed:
            torch._foreach_mul_(self._decayed, rates.kept)
        update = _Update(
            self._parameters, laid_out, rates, self._state, self._matrices, self._endless
        )
        _UPDATES[self._options.optimizer](update, **self._settings)


def _sgd(step: _Update, momentum: float, nesterov: bool) -> None:
    moves = torch._foreach_mul(step.gradients, step.rates.gradient)
    if momentum:
        velocity = step.slot("velocity")
        torch._foreach_mul_(velocity, momentum)
        torch._foreach_sub_(velocity, moves)
        torch._foreach_add_(step.parameters, velocity, alpha=momentum if nesterov else 1.0)
    if nesterov or not momentum:
        torch._foreach_sub_(step.parameters, moves)


def _rmsprop(step: _Update, rho: float, epsilon: float) -> None:
    squares = _average_squares(step.slot("squares"), step.gradients, rho)
    step.descend(step.gradients, step.rates.gradient, _root(squares, epsilon))


def _adagrad(step: _Update, epsilon: float) -> None:
    squares = step.slot("squares", _FIRST_ACCUMULATOR)
    torch._foreach_addcmul_(squares, step.gradients, step.gradients)
    step.descend(step.gradients, step.rates.gradient, _root(squares, epsilon))


def _adadelta(step: _Update, rho: float, epsilon: float) -> None:
    squares = _average_squares(step.slot("squares"), step.gradients, rho)
    moves = _root(step.slot("moves"), epsilon)
    torch._foreach_mul_(moves, step.gradients)
    torch._foreach_div_(moves, _root(squares, epsilon))
    _average_squares(step.slot("moves"), moves, rho)
    torch._foreach_mul_(moves, step.rates.gradient)
    torch._foreach_sub_(step.parameters, moves)


def _adam(
    step: _Update,
    beta1: float,
    beta2: float,
    epsilon: float,
    amsgrad: bool = False,
    leaving: Container[int] = (),
) -> None:
    groups = [step.parameters, step.gradients, step.slot("mean"), step.slot("squares")]
    groups.append(step.slot("peak") if amsgrad else [])
    groups = [[part for n, part in enumerate(group) if n not in leaving] for group in groups]
    # Keras adds epsilon before correcting for bias, so the correction is in the rate instead.
    torch.ops.aten._fused_adam_.tensor_lr(
        *groups,
        [step.endless] * len(groups[0]),
        lr=step.rates.mean,
        beta1=beta1,
        beta2=beta2,
        weight_decay=0.0,
        eps=epsilon,
        amsgrad=amsgrad,
        maximize=False,
    )


def _muon(step: _Update, momentum: float, beta1: float, beta2: float, epsilon: float) -> None:
    _adam(step, beta1, beta2, epsilon, leaving=step.matrices)
    for index, as_matrix in step.matrices.items():
        gradient, mean = step.gradients[index], step.slot("mean")[index]
        ahead = gradient.lerp(mean.lerp_(gradient, 1 - momentum), momentum)
        move = muon.direction(as_matrix(ahead))
        as_matrix(step.parameters[index]).addcmul_(move, step.rates.gradient, value=-1)


def _adamax(step: _Update, beta1: float, beta2: float, epsilon: float) -> None:
    mean, peak = step.slot("mean"), step.slot("peak")
    torch._foreach_lerp_(mean, step.gradients, 1 - beta1)
    torch._foreach_mul_(peak, beta2)
    torch._foreach_maximum_(peak, torch._foreach_abs(step.gradients))
    step.descend(mean, step.rates.mean, torch._foreach_add(peak, epsilon))


def _nadam(step: _Update, beta1: float, beta2: float, epsilon: float) -> None:
    mean = step.slot("mean")
    torch._foreach_lerp_(mean, step.gradients, 1 - beta1)
    squares = _average_squares(step.slot("squares"), step.gradients, beta2)
    scale = list(torch._foreach_div(squares, step.rates.squares))
    torch._foreach_sqrt_(scale)
    torch._foreach_add_(scale, epsilon)
    step.descend(mean, step.rates.mean, scale)
    step.descend(step.gradients, step.rates.gradient, scale)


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
    "adamw": _adam,
    "adamax": _adamax,
    "nadam": _nadam,
    "muon": _muon,
}
