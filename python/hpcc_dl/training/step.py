"""The training step. It is the same on one worker or many, and on a CPU or a GPU.

Whatever changes between steps reaches it as a tensor, and it reads nothing back, so it can be
recorded once and replayed.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch, Pending
from hpcc_dl.data.sampler import Batches
from hpcc_dl.networks import lone_rows
from hpcc_dl.training.fast_paths import FastPaths
from hpcc_dl.training.metrics import Sums
from hpcc_dl.training.optimizers import Optimizer, Rates
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy

# Reading the loss makes the host wait for the device, so it is looked at only this often.
_STEPS_BETWEEN_CHECKS = 256


class Step:
    def __init__(self, replica: Replica, strategy: Strategy, fast_paths: FastPaths) -> None:
        self.replica, self.strategy, self._precision = replica, strategy, fast_paths.precision
        self.network, self._objective = replica.network, replica.objective
        self.optimizer = Optimizer(replica.options, replica.network, replica.state.optimizer)
        self._parameters, self._replay = replica.network.parameters(), fast_paths.replayer
        batch_size = replica.options.batch_size or 1
        self._needs_several = lone_rows.needs_several_rows(replica.network, batch_size)

        self._generators = [torch.default_generator]
        if replica.device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[replica.device.index])
        seeds = np.random.SeedSequence([replica.options.seed, replica.comm.rank])
        self._seed = int(seeds.generate_state(1)[0])

    def run(self, span: range, batches: Batches) -> Sums:
        """Takes this worker's part of a range of steps. All then hold the same weights."""
        replica = self.replica
        with self._replay.span():
            for number in self.strategy.synchronised_steps(span):
                replica.listener.step(number + 1, replica.schedule.steps)
                if (number + 1) % _STEPS_BETWEEN_CHECKS == 0:
                    replica.schedule.check_finite("loss", replica.metrics.loss())
                self(number, *next(batches))
        return replica.metrics.take()

    def __call__(self, number: int, batch: Pending | None, share: float = 1.0) -> None:
        """Takes the run's step of this number.

        `batch` has this worker's rows, which are `share` of those in the step. It is None if they
        are all with other workers.
        """
        strategy, replay, gradients = self.strategy, self._replay, None
        if batch is not None:
            self._reseed(number)
            self.replica.metrics.rows += batch.rows
            row_share = (share if strategy.sums_gradients else 1.0) / batch.rows
            if not strategy.exchanges_gradients:
                replay(self.whole, [row_share, *self._rates(number)], batch.tensors, batch.make)
                return
            gradients = replay(self.learn, [row_share], batch.tensors, batch.make)
        if gradients := strategy.combine_gradients(gradients):
            replay(self.update, self._rates(number), gradients)

    def whole(self, numbers: Tensor, tensors: list[Tensor], make: Callable[..., Batch]) -> None:
        """Its numbers are the one that `learn` takes, and then those that `update` takes."""
        self.update(numbers[1:], self.learn(numbers[:1], tensors, make))

    def learn(
        self, row_share: Tensor, tensors: list[Tensor], make: Callable[..., Batch]
    ) -> list[Tensor]:
        """Makes the batch, runs both passes and adds to the sums. Gives the gradients."""
        batch = make(*tensors)
        expected = self._objective.expected(batch)
        forward = self.network.forward
        raw = self._precision.run(
            partial(lone_rows.training_outputs, forward, batch.inputs, self._needs_several)
        )
        losses = self._objective.training_losses(raw, expected)
        losses = losses if batch.weights is None else losses * batch.weights
        losses = sum(self.network.extra_losses(), losses)  # each row bears the penalties
        gradients = self._gradients(losses, row_share.expand_as(losses))
        self.network.after_backward()
        hits = self._objective.hits(raw.detach(), expected)
        self.replica.metrics.add(losses.detach(), hits, batch.weights)
        return gradients

    def update(self, numbers: Tensor, gradients: list[Tensor]) -> None:
        *rates, average_share = numbers.unbind()
        self.optimizer.step(gradients, Rates(*rates))
        self.network.after_step()
        self.replica.average.add(average_share)

    def _gradients(self, losses: Tensor, shares: Tensor) -> list[Tensor]:
        find = partial(torch.autograd.grad, losses, self._parameters, materialize_grads=True)
        if scale := self._precision.loss_scale:
            return scale.unscale(find(shares * scale.factor))
        with ExitStack() as hooks:
            # A replay would call no hook, so its gradients all leave at the end.
            if (on_gradient := self.strategy.on_gradient) and not self._replay.is_recording:
                for index, parameter in enumerate(self._parameters):
                    hooks.enter_context(parameter.register_hook(partial(on_gradient, index)))
            return list(find(shares))

    def _rates(self, number: int) -> list[float]:
        rate = self.strategy.rate_factor * self.replica.schedule.rate(number)
        return [*self.optimizer.advance(rate), self.replica.average.share()]

    def _reseed(self, number: int) -> None:
        """Random numbers follow from the step's number alone, so a checkpoint need hold none.

        This only sets numbers on the host, which a replay then reads.
        """
        seed = (self._seed + number) % 2**32
        for generator in self._generators:
            generator.manual_seed(seed)
        self.network.reseed(seed)
