"""The training loop.

An epoch is taken in stretches of steps. Between two, the workers hold the same weights and agree
on the time, so that is where a run is saved or stopped.
"""

import math
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data.loader import Loader
from hpcc_dl.data.sampler import Sampler
from hpcc_dl.inference import predict, validate
from hpcc_dl.progress import Listener
from hpcc_dl.tasks.targets import Target, works_on_logits
from hpcc_dl.training.fast_paths import Learner
from hpcc_dl.training.schedule import Schedule
from hpcc_dl.training.state import EpochTotals, State
from hpcc_dl.training.step import Stepper, feed
from hpcc_dl.training.strategy import Strategy


class Loop:
    """Every worker makes one, and calls it together with the others."""

    def __init__(
        self,
        learner: Learner,
        target: Target,
        training: Loader,
        validation: Loader,
        options: FitOptions,
        comm: Communicator,
        strategy: Strategy,
        save: Callable[[State], None] | None = None,
    ) -> None:
        self._learner, self._target, self._options = learner, target, options
        self._training, self._validation = training, validation
        self._team, self._strategy, self._save = comm, strategy, save
        self._sampler = Sampler(training, options.batch_size or 1, options.seed, comm)
        self._schedule = Schedule(options, self._sampler.steps)
        self._seed = int(np.random.SeedSequence([options.seed, comm.rank]).generate_state(1)[0])
        self._pace = 0.0  # seconds a step, once some have been taken
        self._saved_steps, self._saved_seconds = 0, 0.0

    def start(self, earlier: State | None = None) -> State:
        """A new run's state, or an earlier one's with its weights put back in the network."""
        network = self._learner.network
        if earlier is None:
            return State(network.state())
        predict.assign(network, earlier.weights)
        earlier.weights = network.state()
        if not self._options.patience:  # it is no longer the best epoch that is wanted
            earlier.best_weights = {}
        device = self._learner.parameters[0].device
        for slot in earlier.optimizer.slots.values():
            slot[:] = [tensor.to(device) for tensor in slot]
        self._saved_steps, self._saved_seconds = earlier.steps, earlier.seconds
        return earlier

    def is_finished(self, state: State) -> bool:
        return self._schedule.is_finished(state)

    def finish(self, state: State) -> int:
        """Puts the best weights back, if early stopping is on. Returns the epoch that is kept."""
        if self._save and state.steps != self._saved_steps:
            self._save(state)
        if not state.best_weights:
            return len(state.history)
        predict.assign(self._learner.network, state.best_weights)
        return state.best_epoch

    def run_epoch(self, state: State, listener: Listener) -> None:
        """Runs the next epoch, or the rest of one."""
        number, totals, rate = len(state.history) + 1, state.totals, 0.0
        started = time.perf_counter()
        if size := self._strategy.own_batch:
            passes = self._sampler.passes(number, size, totals.steps)
        else:
            passes = iter([self._sampler.shared(number)[totals.steps :]])
        with closing(feed(self._training, passes, number)) as batches:
            while True:
                stretch = range(state.steps, state.steps + self._stretch(state))
                steps = Stepper(
                    *(self._learner, batches, state, self._schedule, listener),
                    seed=self._seed,
                    pace=self._pace,
                    has_rows=len(self._training) > 0,
                )
                waited, rate = self._team.waited, steps.rate(stretch[-1])
                self._strategy.run(steps, stretch)
                self._count(state, len(stretch), steps, started, self._team.waited - waited)
                if totals.steps == self._sampler.steps or state.seconds >= self._schedule.budget:
                    break
                self._save_if_due(state)
                started = time.perf_counter()
        self._close_epoch(state, rate)
        listener.note(state.history[-1].line(self._schedule.epochs))
        self._save_if_due(state)

    def _stretch(self, state: State) -> int:
        """How many steps to take before the next thing that the workers must agree on."""
        steps = self._sampler.steps - state.totals.steps
        # The budget is approached by halves, in case the pace falls.
        seconds = (self._schedule.budget - state.seconds) / 2
        if self._save:
            seconds = min(seconds, self._seconds_to_save(state))
            if every := self._options.checkpoint_steps:
                steps = min(steps, every - state.steps % every)
        if seconds == math.inf:
            return steps
        return min(steps, max(1, math.ceil(seconds / self._pace))) if self._pace else 1

    def _count(
        self, state: State, count: int, steps: Stepper, started: float, exchanging: float
    ) -> None:
        sums = self._learner.totals.sums()
        own = [*sums.tolist(), steps.rows, steps.waited, exchanging]
        sums.zero_()
        every = np.array(self._team.all_gather([*own, time.perf_counter() - started]))
        loss, hits, weight, rows, waiting, exchange = every[:, :-1].sum(0).tolist()
        totals, seconds = state.totals, float(every[:, -1].max())
        self._schedule.check_finite("loss", loss, len(state.history) + 1)
        self._pace = seconds / count
        state.steps += count
        totals.steps += count
        totals.rows += int(rows)
        totals.loss += loss
        totals.hits += hits
        totals.weight += weight
        totals.seconds += seconds
        totals.waiting_seconds += waiting / len(every)
        totals.exchange_seconds += exchange / len(every)

    def _close_epoch(self, state: State, rate: float) -> None:
        number, totals, learner = len(state.history) + 1, state.totals, self._learner
        self._check_weights(number)
        started, monitor = time.perf_counter(), self._options.monitor
        checked = validate.validate(
            learner.network, learner.objective, self._target, self._validation, monitor, self._team
        )
        self._schedule.check_finite("validation loss", checked.get("loss", 0.0), number)
        validating = max(self._team.all_gather(time.perf_counter() - started))
        has_hits = works_on_logits(self._target)
        state.history.append(totals.closed(number, checked, monitor, rate, validating, has_hits))
        state.totals = EpochTotals()
        self._schedule.note_epoch(state)

    def _check_weights(self, epoch: int) -> None:
        total = sum(parameter.detach().sum().item() for parameter in self._learner.parameters)
        self._schedule.check_finite("weights", total, epoch)

    def _seconds_to_save(self, state: State) -> float:
        return self._saved_seconds + self._options.seconds_between_checkpoints - state.seconds

    def _save_if_due(self, state: State) -> None:
        every = self._options.checkpoint_steps
        is_due = (every and state.steps % every == 0) or self._seconds_to_save(state) <= 0
        if self._save and is_due:
            self._check_weights(len(state.history) + 1)  # or a ruined run would prune a sound one
            self._save(state)
            self._saved_steps, self._saved_seconds = state.steps, state.seconds
