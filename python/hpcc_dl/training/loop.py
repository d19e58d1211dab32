"""The training loop: epochs of steps, with validation and checkpoints between them.

An epoch is one span of steps, or several if a checkpoint or a time limit falls within it. Between
two spans, the workers hold the same weights and agree on the time.
"""

import math
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from hpcc_dl.data.loader import Loader
from hpcc_dl.data.sampler import Batches, Sampler
from hpcc_dl.inference import predict
from hpcc_dl.inference.validate import validate
from hpcc_dl.progress import Epoch, tell
from hpcc_dl.training.metrics import Sums
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.state import EpochTotals, State


class Loop:
    """Every worker makes one, and runs it together with the others."""

    def __init__(
        self,
        replica: Replica,
        run_steps: Callable[[range, Batches], Sums],
        sampler: Sampler,
        validation: Loader,
        save: Callable[[State], None] | None,
    ) -> None:
        self._replica, self._run_steps = replica, run_steps
        self._sampler, self._validation, self._save = sampler, validation, save
        self._state, self._schedule = replica.state, replica.schedule
        self._options, self._comm = replica.options, replica.comm
        self._saved_steps, self._saved_seconds = self._state.steps, self._state.seconds

    def run(self, goes_on: Callable[[Epoch], bool]) -> int:
        """Trains to the end. Returns the epoch whose weights the network is left with."""
        state, schedule = self._state, self._schedule
        while not schedule.is_finished():
            last_rate = self._train_epoch()
            with self._replica.average.in_use():
                self._end_epoch(last_rate)
            self._save_if_due()
            if not schedule.is_finished() and not goes_on(state.history[-1]):
                break
        if self._save and state.steps != self._saved_steps:
            self._save(state)
        if not state.best_weights:  # which only early stopping keeps
            self._replica.average.adopt()
            return len(state.history)
        predict.assign(self._replica.network, state.best_weights)
        return state.best_epoch

    def _train_epoch(self) -> float:
        """Runs the next epoch, or the rest of one. Returns the rate of its last step."""
        state, schedule, started = self._state, self._schedule, time.perf_counter()
        with closing(self._sampler.batches(state.epoch, start=state.totals.steps)) as batches:
            while True:
                span = range(state.steps, state.steps + self._next_span_length())
                last_rate = schedule.rate(span[-1])
                self._run_span(span, batches, started)
                is_whole = state.totals.steps == schedule.steps_an_epoch
                if is_whole or state.seconds >= schedule.budget:
                    return last_rate
                self._save_if_due()
                started = time.perf_counter()

    def _next_span_length(self) -> int:
        """How many steps to take before the next thing that the workers must agree on."""
        state, pace = self._state, self._schedule.seconds_a_step
        steps = self._schedule.steps_an_epoch - state.totals.steps
        # The budget is approached by halves, in case the pace falls.
        seconds = (self._schedule.budget - state.seconds) / 2
        if self._save:
            seconds = min(seconds, self._seconds_to_save())
            if every := self._options.checkpoint_steps:
                steps = min(steps, every - state.steps % every)
        if seconds == math.inf:
            return steps
        return min(steps, max(1, math.ceil(seconds / pace))) if pace else 1

    def _run_span(self, span: range, batches: Batches, started: float) -> None:
        """Takes the steps, and adds what all the workers did to the epoch's totals."""
        waited_for_data, waited_for_others = batches.waited, self._comm.waited
        sums = self._run_steps(span, batches)
        waits = [batches.waited - waited_for_data, self._comm.waited - waited_for_others]
        every = np.array(self._comm.all_gather([*sums, *waits, time.perf_counter() - started]))
        loss, hits, weight, rows, waiting, exchange = every[:, :-1].sum(0).tolist()
        totals, seconds = self._state.totals, float(every[:, -1].max())
        self._schedule.check_finite("loss", loss)
        self._schedule.seconds_a_step = seconds / len(span)
        self._state.steps += len(span)
        totals.steps += len(span)
        totals.rows += int(rows)
        totals.loss += loss
        totals.hits += hits
        totals.weight += weight
        totals.seconds += seconds
        totals.waiting_seconds += waiting / len(every)
        totals.exchange_seconds += exchange / len(every)

    def _end_epoch(self, rate: float) -> None:
        """Validates, and adds the epoch to the history."""
        state, replica, monitor = self._state, self._replica, self._options.monitor
        self._check_weights()
        started = time.perf_counter()
        measured = validate(
            replica.network, replica.objective, self._validation, monitor, self._comm
        )
        self._schedule.check_finite("validation loss", measured.get("loss", 0.0))
        seconds = max(self._comm.all_gather(time.perf_counter() - started))
        has_hits = "accuracy" in self._replica.objective.task.monitors
        epoch = state.totals.as_epoch(state.epoch, measured, monitor, rate, seconds, has_hits)
        state.history.append(epoch)
        state.totals = EpochTotals()
        self._schedule.end_epoch()
        epochs, is_last = self._schedule.epochs, self._schedule.is_finished()
        tell(replica.listener, epoch.line(epochs), epoch.epoch, epochs, is_last)

    def _check_weights(self) -> None:
        total = sum(weight.detach().sum().item() for weight in self._replica.network.parameters())
        self._schedule.check_finite("weights", total)

    def _seconds_to_save(self) -> float:
        return self._saved_seconds + self._options.seconds_between_checkpoints - self._state.seconds

    def _save_if_due(self) -> None:
        state, every = self._state, self._options.checkpoint_steps
        is_due = (every and state.steps % every == 0) or self._seconds_to_save() <= 0
        if self._save and is_due:
            self._check_weights()  # or a ruined run would prune a sound one
            self._save(state)
            self._saved_steps, self._saved_seconds = state.steps, state.seconds
