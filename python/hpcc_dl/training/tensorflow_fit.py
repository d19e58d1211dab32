"""Trains with Keras's own fit on TensorFlow, on one worker.

Batches, the rate's schedule, validation and early stopping stay here, so they mean what they do on
torch.
"""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import OPTIMIZER_OPTIONS, OPTIMIZERS, FitOptions
from hpcc_dl.data.loader import Loader
from hpcc_dl.data.sampler import Sampler
from hpcc_dl.errors import OptionError
from hpcc_dl.inference import predict, validate
from hpcc_dl.inference.objective import Objective
from hpcc_dl.models.model import Member
from hpcc_dl.networks import frameworks
from hpcc_dl.networks.interface import Inputs, Network
from hpcc_dl.networks.tensorflow import process
from hpcc_dl.networks.tensorflow.remote import TensorFlowNetwork
from hpcc_dl.progress import Epoch, Listener
from hpcc_dl.tasks.targets import Target, works_on_logits
from hpcc_dl.training.schedule import Schedule
from hpcc_dl.training.state import EpochTotals, State

# A list of what works, so that an option which is added later is refused until it is seen to.
_HONOURED = {
    *("backend", "epochs", "batch_size", "optimizer", "seed", "schedule", "decay", "loss"),
    *("split", "split_by", "validation_share", "monitor", "patience", "minutes", "device"),
    *("class_weights", "threshold", "freeze", "augment", "bad_rows", "hold", *OPTIMIZER_OPTIONS),
} - {"schedule_decay"}
_AS_IT_IS = {"workers": 1, "schedule_decay": 1.0, "precision": "float32"}
_KERAS_NAMES = {"beta1": "beta_1", "beta2": "beta_2"}


def is_wanted(options: FitOptions, earlier: Member | None) -> bool:
    """A model stays on its backend unless told otherwise. Refuses what TensorFlow cannot do."""
    if (options.backend or (earlier and earlier.framework)) != frameworks.TENSORFLOW:
        return False
    refused = [
        field.name.replace("_", " ")
        for field in dataclasses.fields(options)
        if field.name not in _HONOURED
        and getattr(options, field.name) not in (None, field.default, _AS_IT_IS.get(field.name))
    ]
    if refused:
        raise OptionError(
            f"backend: tensorflow is Keras's own fit on one worker, and cannot honour "
            f"{', '.join(refused)}. Leave that out, or use backend := 'torch'."
        )
    process.check_installed()
    return True


def moved(earlier: Member | None, to_tensorflow: bool) -> Member | None:
    """A trained network on the backend that is to train it further."""
    if earlier is None:
        return None
    backend = frameworks.TENSORFLOW if to_tensorflow else "torch"
    framework = frameworks.on_backend(earlier.framework, earlier.network, backend)
    return dataclasses.replace(earlier, framework=framework)


def train(
    network: Network,
    objective: Objective,
    target: Target,
    training: Loader,
    validation: Loader | None,
    options: FitOptions,
    listener: Listener,
) -> tuple[list[Epoch], int]:
    """Gives the history, and the epoch whose weights the network is left with."""
    assert isinstance(network, TensorFlowNetwork)
    settings = {
        _KERAS_NAMES.get(name, name): getattr(options, name)
        for name in OPTIMIZERS[options.optimizer]
        if name in _HONOURED
    }
    network.compile(options.optimizer, settings, objective.recipe)
    run = _Run(network, objective, training, options, listener)
    schedule, state = run.schedule, run.state
    while not schedule.is_finished(state):
        number, totals = len(state.history) + 1, run.epoch()
        schedule.check_finite("loss", totals.loss, number)
        schedule.check_finite("weights", sum(p.sum().item() for p in network.parameters()), number)
        started, checked = time.perf_counter(), {}
        if validation is not None:
            checked = validate.validate(
                network, objective, target, validation, options.monitor, SINGLE_PROCESS
            )
        schedule.check_finite("validation loss", checked.get("loss", 0.0), number)
        validating, has_hits = time.perf_counter() - started, works_on_logits(target)
        state.history.append(
            totals.closed(number, checked, options.monitor, run.rate, validating, has_hits)
        )
        schedule.note_epoch(state)
        listener.note(state.history[-1].line(schedule.epochs))
    if state.best_weights:
        predict.assign(network, state.best_weights)
    return state.history, state.best_epoch if state.best_weights else len(state.history)


class _Run:
    def __init__(
        self,
        network: TensorFlowNetwork,
        objective: Objective,
        training: Loader,
        options: FitOptions,
        listener: Listener,
    ) -> None:
        self._network, self._objective, self._training = network, objective, training
        self._seed, self._listener = options.seed, listener
        self._sampler = Sampler(training, options.batch_size or 1, options.seed, SINGLE_PROCESS)
        self.schedule, self.state = Schedule(options, self._sampler.steps), State(network.state())
        self.rate = 0.0  # of the last step

    def epoch(self) -> EpochTotals:
        number, totals, started = len(self.state.history) + 1, EpochTotals(), time.perf_counter()
        self._network.reseed(int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0]))
        sums = self._network.fit_epoch(self._steps(number, totals, started))
        totals.loss, totals.hits, totals.weight = sums
        totals.seconds = time.perf_counter() - started
        return totals

    def _steps(
        self, number: int, totals: EpochTotals, started: float
    ) -> Iterator[tuple[Inputs, Tensor, Tensor, float]]:
        schedule, state = self.schedule, self.state
        plan = [turn.positions for turn in self._sampler.shared(number)]
        for batch in self._training.batches(plan, number):
            seconds = state.seconds + time.perf_counter() - started
            if seconds >= schedule.budget and totals.rows:
                return
            expected, self.rate = (
                self._objective.expected(batch),
                schedule.rate(state, state.steps, seconds),
            )
            weights = torch.ones(len(expected)) if batch.weights is None else batch.weights
            yield batch.inputs, expected, weights, self.rate
            totals.rows += len(expected)
            state.steps += 1
            self._listener.step(state.steps, schedule.steps)
