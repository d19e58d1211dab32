"""The training step. It is the same on one worker or many, and on a CPU or a GPU."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from hpcc_dl.data.loader import Batch
from hpcc_dl.data.sampler import Batches
from hpcc_dl.networks import lone_rows
from hpcc_dl.training.fast_paths import FastPaths
from hpcc_dl.training.gradients import GradientHook, LossScale, PassResult, mean_loss
from hpcc_dl.training.metrics import Sums
from hpcc_dl.training.optimizers import Optimizer
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy

# Reading the loss makes the host wait for the device, so it is looked at only this often.
_STEPS_BETWEEN_CHECKS = 256


class Step:
    def __init__(self, replica: Replica, strategy: Strategy, fast_paths: FastPaths) -> None:
        self.replica, self.strategy = replica, strategy
        self.network, self.schedule = replica.network, replica.schedule
        parameters = replica.network.parameters()
        self.optimizer = Optimizer(replica.options, parameters, replica.state.optimizer)
        # This is `Autograd`, below, or something faster that gives the same result.
        self.forward_backward = fast_paths.choose(Autograd(replica, fast_paths.precision))

        self._generators = [torch.default_generator]
        if replica.device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[replica.device.index])
        seeds = np.random.SeedSequence([replica.options.seed, replica.comm.rank])
        self._seed = int(seeds.generate_state(1)[0])

    def __call__(self, number: int, batch: Batch | None, share: float = 1.0) -> None:
        """Takes the run's step of this number.

        `batch` has this worker's rows, which are `share` of those in the step. It is None if they
        are all with other workers.
        """
        strategy, gradients = self.strategy, None
        if batch is not None:
            self._reseed(number)
            scale = share if strategy.sums_gradients else 1.0
            result = self.forward_backward(batch, scale, strategy.on_gradient)
            self.replica.metrics.add(batch, result)
            gradients = result.gradients

        if gradients := strategy.combine_gradients(gradients):
            self.optimizer.step(gradients, strategy.rate_factor * self.schedule.rate(number))
            self.network.after_step()

    def run(self, span: range, batches: Batches) -> Sums:
        """Takes this worker's part of a range of steps. All then hold the same weights."""
        metrics = self.replica.metrics
        for number in self.strategy.synchronised_steps(span):
            self.replica.listener.step(number + 1, self.schedule.steps)
            if (number + 1) % _STEPS_BETWEEN_CHECKS == 0:
                self.schedule.check_finite("loss", metrics.sums()[0].item())
            self(number, *next(batches))
        return metrics.take()

    def _reseed(self, number: int) -> None:
        """Random numbers follow from the step's number alone, so a checkpoint need hold none."""
        seed = (self._seed + number) % 2**32
        for generator in self._generators:
            generator.manual_seed(seed)
        self.network.reseed(seed)


class Autograd:
    """The forward pass, the loss and the backward pass."""

    def __init__(self, replica: Replica, precision: str) -> None:
        self._network, self._objective = replica.network, replica.objective
        self._parameters = replica.network.parameters()
        batch_size = replica.options.batch_size or 1
        self._needs_several = lone_rows.needs_several_rows(replica.network, batch_size)
        self._loss_scale = LossScale(replica.device) if precision == "float16" else None
        self._autocast = None
        if precision != "float32":
            kind = getattr(torch, precision)
            self._autocast = torch.autocast(replica.device.type, kind, cache_enabled=False)

    def __call__(
        self,
        batch: Batch,
        scale: float,
        on_gradient: GradientHook | None,
        forward: lone_rows.Forward | None = None,
    ) -> PassResult:
        """`forward` may be the network's own, compiled."""
        with self._autocast or ExitStack():
            forward = forward or self._network.forward
            raw = lone_rows.training_outputs(forward, batch.inputs, self._needs_several).float()

        loss, penalties = mean_loss(self._objective, raw, batch), self._network.extra_losses()
        penalty = sum(penalties[1:], penalties[0]) if penalties else None
        loss = (loss if penalty is None else loss + penalty) * scale

        with ExitStack() as hooks:
            if self._loss_scale:  # its gradients are of no use to others until they are unscaled
                loss = loss * self._loss_scale.factor
            elif on_gradient:
                for index, parameter in enumerate(self._parameters):
                    hooks.enter_context(parameter.register_hook(partial(on_gradient, index)))
            gradients = list(torch.autograd.grad(loss, self._parameters, materialize_grads=True))
        if self._loss_scale:
            gradients = self._loss_scale.unscale(gradients)
        return PassResult(gradients, raw.detach(), None if penalty is None else penalty.detach())
