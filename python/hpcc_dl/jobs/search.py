"""The job that searches. Every worker has all the rows, and takes the next trial once free."""

import dataclasses
import json
import math
import time
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from torch.distributed import HashStore

from hpcc_dl import devices
from hpcc_dl.cluster import checkpointing, spawn
from hpcc_dl.cluster.process_group import Group
from hpcc_dl.cluster.rendezvous import Place
from hpcc_dl.communicator import ALONE
from hpcc_dl.errors import DeepLearningError, OptionError, TrainingError
from hpcc_dl.jobs import prepare
from hpcc_dl.models import model as stored
from hpcc_dl.models.model import Model
from hpcc_dl.progress import Epoch, Listener, Silence
from hpcc_dl.records.source import Records
from hpcc_dl.training import trainer
from hpcc_dl.training.checkpoint_folder import Shelf
from hpcc_dl.training.schedule import is_better_lower
from hpcc_dl.training.trainer import Assignment, Rows, Worker
from hpcc_dl.tuning.sampler import Advice
from hpcc_dl.tuning.settings import SearchOptions
from hpcc_dl.tuning.space import Point, Space
from hpcc_dl.tuning.trials import Board, Trial, TrialLog

_TRIALS = 20


def search(
    space: Space,
    settings: SearchOptions,
    data: Records,
    listener: Listener,
    validation: Records | None = None,
    workunit: str = "",
    place: Place | None = None,
) -> Model | None:
    """Each process calls this with all the rows. One is given the best model."""
    devices.ready()
    count = settings.trials or _TRIALS
    if settings.method == "grid":
        count = min(space.grid_size, settings.trials or space.grid_size)
    network = space.networks[0]
    options, _ = prepare.checked(network, space.options, validation is not None, None)
    parts = prepare.received(data, validation, options)
    first = Silence(listener.abandon) if place and place.rank else listener
    found = prepare.surveyed(network, parts, options, None, ALONE, first)
    if validation is None and len(found.training) == found.rows:
        raise OptionError("A search compares trials on validation rows, and there are none.")
    assignment = Assignment(network, options, found, None, data.layout, workunit)
    log = None
    if options.checkpoint:
        identity = checkpointing.identity(assignment, data, [part.chunks for part in parts], ALONE)
        searched = json.dumps([settings.method, *map(dataclasses.astuple, space.dimensions)])
        also = {"space": zlib.crc32(searched.encode()), "epochs": options.epochs}
        identity = dataclasses.replace(identity, options=identity.options | also)
        log = TrialLog(Shelf.named(options.checkpoint), identity)
    with spawn.assembled(place, options, listener) as team:
        known = team.exchange(log.read() if log else [])
        earlier = list({one["number"]: Trial(**one) for own in known for one in own}.values())
        workers = spawn.side_by_side(options, count, team)
    if earlier:
        first.note(f'Resuming the search "{options.checkpoint}" after {len(earlier)} trials')

    def work(worker: Worker) -> Model:
        holding = prepare.Holding(parts, found, options, worker)
        store = worker.team.store if isinstance(worker.team, Group) else HashStore()
        searcher = _Searcher(space, settings, assignment, holding.rows, worker)
        best = searcher.search(Board(store, earlier, count), log)
        return stored.with_provenance(best, warnings=holding.warnings())

    with log.shelf.reserved() if log and 0 in workers.ranks else nullcontext():
        return workers.run(work, options, listener)


class _Searcher:
    def __init__(
        self, space: Space, settings: SearchOptions, base: Assignment, rows: Rows, worker: Worker
    ) -> None:
        self._space, self._settings, self._base = space, settings, base
        self._rows, self._worker = rows, worker
        self._sign = 1 if is_better_lower(base.options.monitor) else -1
        self._deadline = time.monotonic() + 60 * (base.options.minutes or math.inf)
        self._best: tuple[Trial, Model] | None = None  # of this worker's own

    def search(self, board: Board, log: TrialLog | None) -> Model:
        team, told = self._worker.team, {trial.number for trial in board.trials()}

        def catch_up() -> list[Trial]:
            trials = board.trials()
            if log:
                log.write(trials)
            for trial in (trial for trial in trials if trial.number not in told):
                self._worker.listener.note(self._line(trial))
                told.add(trial.number)
            return trials

        for number in board.claims(team):
            board.post(self._try(number, board.trials()))
            catch_up()
            if time.monotonic() > self._deadline:
                break
        team.exchange(None)
        ranked = sorted(catch_up(), key=_rank)
        if ranked[0].state == "failed":
            raise TrainingError(f"All {len(ranked)} trials failed. The first: {ranked[0].reason}")
        has_best = self._best is not None and self._best[0] == ranked[0]
        holders = team.exchange(has_best)
        content = b""
        if self._best and has_best:
            content = stored.to_bytes(self._best[1])
        elif not any(holders) and team.rank == 0:  # it is from before the search was resumed
            content = stored.to_bytes(self._train(ranked[0].point, lambda _: True))
        content = team.announce(content, holders.index(True) if any(holders) else 0)
        best = stored.from_bytes(content, allow_code=True)
        return stored.with_provenance(best, leaderboard=list(map(self._row, ranked)))

    def _try(self, number: int, ended: list[Trial]) -> Trial:
        advice, started = (
            Advice(self._space, self._settings.method, number, ended),
            time.monotonic(),
        )
        costs: list[float] = []
        state, reason, model = "finished", "", None

        def goes_on(epoch: Epoch) -> bool:
            nonlocal state, reason
            if time.monotonic() > self._deadline:
                state, reason = "stopped", "The time was up."
            elif not self._settings.finish_all and advice.is_weak(epoch.epoch, self._cost(epoch)):
                state, reason = "stopped", "It was behind the finished trials."
            return state == "finished"

        try:
            model = self._train(advice.point, goes_on)
            costs = [self._cost(Epoch(**epoch)) for epoch in model.provenance.history]
        except DeepLearningError as error:
            state, reason = "failed", str(error)
        except Exception as error:  # whatever one network does, the other trials are still wanted
            state, reason = "failed", f"{type(error).__name__}: {error}"
        seconds, worker = time.monotonic() - started, self._worker.team.rank + 1
        trial = Trial(number, advice.point, state, costs, seconds, worker, reason)
        if model and (self._best is None or _rank(trial) < _rank(self._best[0])):
            self._best = trial, model
        return trial

    def _train(self, point: Point, goes_on: Callable[[Epoch], bool]) -> Model:
        options = self._space.options_at(point)
        # With patience set, the best epoch's weights are the ones kept.
        patience = options.patience or options.epochs
        options = dataclasses.replace(options, minutes=None, patience=patience)
        network = self._space.network_at(point)
        assignment = dataclasses.replace(self._base, network_text=network, options=options)
        worker = self._worker.by_itself()
        return trainer.train(
            assignment, assignment.build(worker.device), self._rows, worker, goes_on=goes_on
        )

    def _cost(self, epoch: Epoch) -> float:
        return self._sign * (epoch.monitored or 0.0)

    def _row(self, trial: Trial) -> dict[str, Any]:
        return {
            "trial": trial.number,
            "settings": self._space.words(trial.point),
            "score": self._sign * min(trial.costs) if trial.costs else None,
            "epochs": len(trial.costs),
            "seconds": trial.seconds,
            "worker": trial.worker,
            "state": trial.state,
            "reason": trial.reason,
        }

    def _line(self, trial: Trial) -> str:
        row = self._row(trial)
        outcome = trial.reason
        if trial.costs:
            outcome = f"{self._base.options.monitor} {row['score']:.4f} in {row['epochs']} epochs"
        return f"Trial {trial.number} {trial.state} ({row['settings']}): {outcome}"


def _rank(trial: Trial) -> tuple[float, int]:
    return min(trial.costs, default=math.inf), trial.number
