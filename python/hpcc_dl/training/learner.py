"""One worker's arithmetic: from a batch to gradients, and from gradients to new weights."""

import torch
from torch import Tensor

from hpcc_dl.networks.interface import Network
from hpcc_dl.training.batches import Batch
from hpcc_dl.training.objectives import Objective
from hpcc_dl.training.optimizers import Optimizer, OptimizerState
from hpcc_dl.training.settings import FitOptions


class Learner:
    def __init__(self, network: Network, objective: Objective, options: FitOptions) -> None:
        self.network, self.objective = network, objective
        self.parameters = network.parameters()
        self._optimizer = Optimizer(options, self.parameters)
        device = self.parameters[0].device
        # The summed loss, hits and weight of the rows seen, kept on the device.
        self.totals = torch.zeros(3, dtype=torch.float64, device=device)
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])

    def reseed(self, seed: int) -> None:
        for generator in self._generators:
            generator.manual_seed(seed)
        self.network.reseed(seed)

    def gradients(self, batch: Batch, scale: float = 1.0) -> list[Tensor]:
        """Those of the batch's mean loss, times `scale`."""
        network, objective = self.network, self.objective
        raw, expected = network.forward(batch.inputs, training=True), objective.expected(batch)
        losses = objective.training_losses(raw, expected)
        loss = (losses if batch.weights is None else losses * batch.weights).mean()
        loss = sum(network.extra_losses(), loss)
        scaled = loss if scale == 1 else loss * scale
        gradients = torch.autograd.grad(scaled, self.parameters, materialize_grads=True)
        with torch.no_grad():
            weights = torch.ones_like(losses) if batch.weights is None else batch.weights
            hits, weight = objective.hits(raw, expected), weights.sum()
            self.totals += torch.stack(
                [loss * len(raw), weight if hits is None else (weights * hits).sum(), weight]
            )
        return list(gradients)

    def apply(self, state: OptimizerState, gradients: list[Tensor], rate: float) -> None:
        self._optimizer.step(state, gradients, rate)
        self.network.after_step()
