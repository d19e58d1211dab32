"""The training loop."""

import math
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.errors import TrainingError
from hpcc_dl.networks.interface import Network
from hpcc_dl.records.splits import lots
from hpcc_dl.records.targets import Target
from hpcc_dl.training import inference
from hpcc_dl.training.batches import Batch, Source
from hpcc_dl.training.metrics import Metrics, measure
from hpcc_dl.training.objectives import Objective
from hpcc_dl.training.optimizers import Optimizer, OptimizerState
from hpcc_dl.training.progress import Epoch, Listener
from hpcc_dl.training.settings import FitOptions

# Reading the loss makes the host wait for the device, so it is looked at only this often.
_STEPS_BETWEEN_CHECKS = 256
_LOWER_IS_BETTER = ("loss", "mae", "rmse")
_PLATEAU_EPOCHS, _PLATEAU_FACTOR = 2, 0.3


@dataclass
class State:
    """All that changes in training. Between epochs, a run can carry on from a copy of it."""

    weights: dict[str, Tensor]
    optimizer: OptimizerState = field(default_factory=OptimizerState)
    history: list[Epoch] = field(default_factory=list)
    plateau_factor: float = 1.0
    stale_epochs: int = 0  # since the monitored metric last improved
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history)


class Loop:
    def __init__(
        self,
        network: Network,
        objective: Objective,
        target: Target,
        training: Source,
        validation: Source | None,
        options: FitOptions,
    ) -> None:
        if not (options.epochs and options.batch_size and options.learning_rate):
            raise ValueError("The options have not been settled.")
        self._network, self._objective, self._target = network, objective, target
        self._training, self._validation, self._options = training, validation, options
        self._epochs, self._batch_size = options.epochs, options.batch_size
        self._first_rate = options.learning_rate
        self._total_steps = options.epochs * math.ceil(len(training) / options.batch_size)
        self._budget = 60 * (options.minutes or math.inf)
        self._parameters = network.parameters()
        self._optimizer = Optimizer(options, self._parameters)

    def start(self, earlier: State | None = None) -> State:
        """A new run's state, or an earlier one's with its weights put back in the network."""
        if earlier is None:
            return State(self._network.state())
        inference.assign(self._network, earlier.weights)
        earlier.weights = self._network.state()
        return earlier

    def is_finished(self, state: State) -> bool:
        return (
            len(state.history) >= self._epochs
            or state.seconds >= self._budget
            or state.stale_epochs >= (self._options.patience or math.inf)
        )

    def finish(self, state: State) -> int:
        """Puts the best weights back, if early stopping is on. Returns the epoch that is kept."""
        if not state.best_weights:
            return len(state.history)
        inference.assign(self._network, state.best_weights)
        return state.best_epoch

    def run_epoch(self, state: State, listener: Listener) -> None:
        number, started, earlier = len(state.history) + 1, time.perf_counter(), state.seconds
        seed = int(np.random.SeedSequence([self._options.seed, number]).generate_state(1)[0])
        torch.manual_seed(seed)
        self._network.reseed(seed)
        totals = torch.zeros(3, dtype=torch.float64, device=self._parameters[0].device)
        rows, rate, seconds = 0, self._first_rate, earlier
        order = self._training.own_order(self._options.seed, number)
        if order is None:
            order = np.argsort(lots(self._training.ordinals - 1, self._options.seed, number))
        plan = np.split(order, range(self._batch_size, len(order), self._batch_size))
        for batch in self._training.batches(plan, number):
            rate = self.rate(state, seconds)
            totals += self.step(state, batch, rate)
            rows += len(next(iter(batch.inputs.values())))
            listener.step(state.optimizer.steps, self._total_steps)
            if state.optimizer.steps % _STEPS_BETWEEN_CHECKS == 0:
                self._check_finite("loss", totals[0].item(), number)
            seconds = earlier + time.perf_counter() - started
            if seconds >= self._budget:
                break
        loss, hits, weight = totals.tolist()
        self._check_finite("loss", loss, number)
        self._check_finite(
            "weights", sum(p.detach().sum().item() for p in self._parameters), number
        )
        speed = rows / (time.perf_counter() - started)
        checked = self._validate(number)
        is_classifier = self._target.task in ("binary", "multiclass", "multilabel")
        state.history.append(
            Epoch(
                epoch=number,
                loss=loss / rows,
                accuracy=hits / (weight or 1) if is_classifier else None,
                validation_loss=checked.get("loss"),
                validation_accuracy=checked.get("accuracy"),
                monitored=checked.get(self._options.monitor),
                learning_rate=rate,
                seconds=time.perf_counter() - started,
                rows_per_second=speed,
            )
        )
        self._note_best(state)
        listener.note(state.history[-1].line(self._epochs))

    def step(self, state: State, batch: Batch, rate: float) -> Tensor:
        """Learns from one batch. Gives its summed loss, hits and weight, still on the device."""
        network, objective = self._network, self._objective
        raw, expected = network.forward(batch.inputs, training=True), objective.expected(batch)
        losses = objective.training_losses(raw, expected)
        loss = (losses if batch.weights is None else losses * batch.weights).mean()
        loss = sum(network.extra_losses(), loss)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self._optimizer.step(state.optimizer, list(gradients), rate)
        network.after_step()
        with torch.no_grad():
            weights = torch.ones_like(losses) if batch.weights is None else batch.weights
            hits = objective.hits(raw, expected)
            weight = weights.sum()
            return torch.stack(
                [loss * len(raw), weight if hits is None else (weights * hits).sum(), weight]
            )

    def rate(self, state: State, seconds: float) -> float:
        """The learning rate of the next step, after this much training."""
        steps = state.optimizer.steps
        # Under a time budget the schedule runs its whole course in whichever ends first.
        done = min(1.0, max(steps / self._total_steps, seconds / self._budget))
        factor = {
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "linear": 1 - done,
            "plateau": state.plateau_factor,
            "constant": 1.0,
        }[self._options.schedule]
        return self._first_rate * factor / (1 + self._options.decay * steps)

    def _validate(self, epoch: int) -> Metrics:
        if self._validation is None:
            return {}
        monitor = self._options.monitor
        outcomes = inference.outcomes(self._network, self._objective, [self._validation])
        found = measure(self._target, outcomes, ranking=monitor.endswith("auc"))
        self._check_finite("validation loss", found["loss"], epoch)
        if found[monitor] is None:
            raise TrainingError(
                f"monitor: {monitor} is undefined on the {len(self._validation):,} validation "
                "rows, which are too few or of one class."
            )
        return found

    def _note_best(self, state: State) -> None:
        sign = 1 if self._options.monitor in _LOWER_IS_BETTER else -1
        scores = [sign * (epoch.monitored or 0.0) for epoch in state.history]
        state.stale_epochs = len(scores) - 1 - scores.index(min(scores))
        # Of epochs that tie, the latest has trained longest.
        if scores[-1] <= min(scores):
            state.best_epoch = len(scores)
            if self._options.patience:
                state.best_weights = {name: w.detach().clone() for name, w in state.weights.items()}
        if state.stale_epochs and state.stale_epochs % _PLATEAU_EPOCHS == 0:
            state.plateau_factor *= _PLATEAU_FACTOR

    def _check_finite(self, what: str, value: float, epoch: int) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} in epoch {epoch}. "
                f"The learning rate of {self._first_rate:g} may be too high for "
                f"{self._options.optimizer}."
            )
