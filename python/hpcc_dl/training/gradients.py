"""The two ways from a batch to its gradients: autograd, and a lowered network's own derivatives."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Inputs, Network
from hpcc_dl.networks.lowering.derivatives import Pass
from hpcc_dl.training.precision import LossScale

# May be told of a gradient, by its parameter's index, while the others are still being computed.
Ready = Callable[[int, Tensor], None]


class Learnt(NamedTuple):
    gradients: list[Tensor]  # of the batch's mean loss, times a scale
    raw: Tensor
    penalty: Tensor | None = None


Way = Callable[[Batch, float, Ready | None], Learnt]


class Automatic:
    def __init__(self, network: Network, objective: Objective, precision: str) -> None:
        self._network, self._objective, self._parameters = network, objective, network.parameters()
        self.forward: Callable[[Inputs, bool], Tensor] = network.forward
        device = self._parameters[0].device
        self._scale = LossScale(device) if precision == "float16" else None
        self._cast = None
        if precision != "float32":
            kind = getattr(torch, precision)
            self._cast = torch.autocast(device.type, kind, cache_enabled=False)

    def __call__(self, batch: Batch, scale: float, ready: Ready | None) -> Learnt:
        with self._cast or ExitStack():
            raw = self.forward(batch.inputs, True).float()
        loss, penalties = _mean_loss(self._objective, raw, batch), self._network.extra_losses()
        penalty = sum(penalties[1:], penalties[0]) if penalties else None
        loss = (loss if penalty is None else loss + penalty) * scale
        with ExitStack() as hooks:
            if self._scale:
                loss = loss * self._scale.factor
            elif ready:
                for index, parameter in enumerate(self._parameters):
                    hooks.enter_context(parameter.register_hook(partial(ready, index)))
            found = list(torch.autograd.grad(loss, self._parameters, materialize_grads=True))
        gradients = self._scale.undo(found) if self._scale else found
        return Learnt(gradients, raw.detach(), None if penalty is None else penalty.detach())


class ByHand:
    def __init__(self, network: Network, objective: Objective, run: Pass) -> None:
        self._objective, self._run = objective, run
        self._names = [tensor.name for tensor in network.lowered_model.inputs]  # type: ignore[attr-defined]
        self._indices = {id(weight): index for index, weight in enumerate(network.parameters())}
        recipe = objective.recipe
        self._is_cross_entropy = recipe["task"] in ("binary", "multiclass") and not any(
            [recipe["name"], recipe["is_own"], recipe["class_weights"]]
        )
        self._is_sigmoid = recipe["link"] == "sigmoid"

    @torch.no_grad()
    def __call__(self, batch: Batch, scale: float, ready: Ready | None) -> Learnt:
        raw, backward = self._run([batch.inputs[name] for name in self._names])
        gradients = [raw] * len(self._indices)

        def found(weight: Tensor, gradient: Tensor) -> None:
            gradients[index := self._indices[id(weight)]] = gradient
            if ready:
                ready(index, gradient)

        backward(self._slope(raw, batch, scale), found)
        return Learnt(gradients, raw)

    def _slope(self, raw: Tensor, batch: Batch, scale: float) -> Tensor:
        classes, is_single = batch.targets, raw.shape[-1] == 1
        if classes is None or not self._is_cross_entropy or (self._is_sigmoid and not is_single):
            with torch.enable_grad():
                leaf = raw.detach().requires_grad_()
                loss = _mean_loss(self._objective, leaf, batch) * scale
                return torch.autograd.grad(loss, leaf)[0].contiguous()
        if is_single:
            slope = raw.sigmoid().sub_(classes[:, None])
        else:
            slope = raw.softmax(1).scatter_(1, classes[:, None], -1.0, reduce="add")
        slope = slope if batch.weights is None else slope.mul_(batch.weights[:, None])
        return slope.mul_(scale / raw.shape[0])


def _mean_loss(objective: Objective, raw: Tensor, batch: Batch) -> Tensor:
    losses = objective.training_losses(raw, objective.expected(batch))
    return (losses if batch.weights is None else losses * batch.weights).mean()
