"""The forward and backward passes of a lowered network on a CPU, without autograd."""

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.networks.lowering.derivatives import Pass
from hpcc_dl.training.gradients import GradientHook, PassResult, mean_loss


class ManualGradients:
    def __init__(self, network: Network, objective: Objective, run: Pass) -> None:
        self._objective, self._run = objective, run
        self._names = [tensor.name for tensor in network.lowered_model.inputs]
        self._indices = {id(weight): index for index, weight in enumerate(network.parameters())}

    @torch.no_grad()
    def __call__(self, batch: Batch, scale: float, on_gradient: GradientHook | None) -> PassResult:
        raw, backward = self._run([batch.inputs[name] for name in self._names])
        gradients = [raw] * len(self._indices)

        def found(weight: Tensor, gradient: Tensor) -> None:
            gradients[index := self._indices[id(weight)]] = gradient
            if on_gradient:
                on_gradient(index, gradient)

        backward(self._output_gradient(raw, batch, scale), found)
        return PassResult(gradients, raw)

    def _output_gradient(self, raw: Tensor, batch: Batch, scale: float) -> Tensor:
        gradient = self._objective.gradient(raw, batch.targets)
        if gradient is None:
            with torch.enable_grad():
                leaf = raw.detach().requires_grad_()
                loss = mean_loss(self._objective, leaf, batch) * scale
                return torch.autograd.grad(loss, leaf)[0].contiguous()
        gradient = gradient if batch.weights is None else gradient.mul_(batch.weights[:, None])
        return gradient.mul_(scale / raw.shape[0])
