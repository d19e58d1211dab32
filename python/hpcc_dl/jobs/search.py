"""The job that searches. Every worker gets the rows, and takes the next trial once free."""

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
from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.errors import DeepLearningError, OptionError, TrainingError
from hpcc_dl.inference.member import ReadyMember
from hpcc_dl.jobs.training_job import TrainingJob, check_request
from hpcc_dl.models import model as stored
from hpcc_dl.models.model import Model
from hpcc_dl.networks import description
from hpcc_dl.progress import Epoch, Listener, only_first, tell
from hpcc_dl.records.source import Records
from hpcc_dl.training import trainer
from hpcc_dl.training.checkpoints.folder import CheckpointFolder
from hpcc_dl.training.schedule import is_better_lower
from hpcc_dl.training.trainer import Loaders, RunSpec, Worker
from hpcc_dl.tuning.sampler import Suggestion
from hpcc_dl.tuning.settings import SearchOptions
from hpcc_dl.tuning.space import Point, Space
from hpcc_dl.tuning.trials import Trial, TrialLog, TrialStore

_TRIALS = 20


def search(
    space: Space,
    settings: SearchOptions,
    data: Records,
    listener: Listener,
    validation: Records | None = None,
    workunit: str = "",
    world: World | None = None,
) -> Model | None:
    """Each process calls this with its own rows. One is given the best model."""
    devices.ready()
    count = settings.trials or _TRIALS
    if settings.method == "grid":
        count = min(space.grid_size, settings.trials or space.grid_size)
    losses = {check_request(text, space.options)[0].loss for text in space.networks}
    if len(losses) > 1:
        raise OptionError(
            "space: expected networks that were compiled with one loss, so that they can be "
            "compared, received several. Name one with the option loss."
        )
    # The rows are prepared once, so with the bins that any of the networks needs.
    blueprints = {text: description.read(text) for text in space.networks}
    neediest = max(blueprints, key=lambda n: (blueprints[n].has("bins"), blueprints[n].is_empty))
    job = TrainingJob(neediest, data, space.options, validation, workunit=workunit)
    space = dataclasses.replace(space, options=job.options)
    reporter, options, log = only_first(listener, world.rank if world else 0), job.options, None
    with spawn.connected(world, options, listener) as comm:
        spec = job.fit_preprocessing(reporter, comm)
        spec = job.copy_to_all(spec, settings.sample_rows, reporter, comm)
        if validation is None and spec.statistics.training_rows == spec.statistics.rows:
            raise OptionError("A search compares trials on validation rows, and there are none.")
        if options.checkpoint:
            identity = checkpointing.identity(spec, data, job.chunks, SINGLE_PROCESS)
            searched = json.dumps([settings.method, *map(dataclasses.astuple, space.dimensions)])
            also = {"space": zlib.crc32(searched.encode()), "epochs": options.epochs}
            identity = dataclasses.replace(identity, options=identity.options | also)
            log = TrialLog(CheckpointFolder.named(options.checkpoint), identity)
        known = comm.all_gather(log.read() if log else [])
        earlier = list({one["number"]: Trial(**one) for own in known for one in own}.values())
        workers = spawn.for_independent_runs(options, count, comm)
    if earlier:
        reporter.note(f'Resuming the search "{options.checkpoint}" after {len(earlier)} trials')
        if not earlier[0].has_bins:
            spec = spec.with_preprocessing(
                dataclasses.replace(spec.statistics.preprocessing, edges=None)
            )

    def work(worker: Worker) -> Model:
        store = worker.comm.store if isinstance(worker.comm, ProcessGroup) else HashStore()
        summariser = job.summariser(spec, SINGLE_PROCESS)  # every worker has every row
        searcher = _Searcher(space, settings, spec, rows := job.load(spec, worker), worker)
        best = searcher.search(TrialStore(store, earlier, count), log)
        if not worker.comm.rank:
            own = ReadyMember(best.member, best.provenance.options["loss"], worker.device)
            summariser.take_predictions(own.network, own.objective, rows.training, rows.validation)
            best = dataclasses.replace(best, summaries=summariser.summaries(own.preprocessing))
        return job.finished(best, worker)

    with log.folder.reserved() if log and 0 in workers.ranks else nullcontext():
        return workers.run(work, options, listener)


class _Searcher:
    def __init__(
        self, space: Space, settings: SearchOptions, base: RunSpec, rows: Loaders, worker: Worker
    ) -> None:
        self._space, self._settings, self._base = space, settings, base
        self._rows, self._worker = rows, worker
        self._sign = 1 if is_better_lower(base.options.monitor) else -1
        self._deadline = time.monotonic() + 60 * (base.options.minutes or math.inf)
        self._best: tuple[Trial, Model] | None = None  # of this worker's own

    def search(self, trial_store: TrialStore, log: TrialLog | None) -> Model:
        comm, told = self._worker.comm, {trial.number for trial in trial_store.trials()}

        def catch_up() -> list[Trial]:
            trials = trial_store.trials()
            if log:
                log.write(trials)
            for trial in (trial for trial in trials if trial.number not in told):
                told.add(trial.number)
                tell(self._worker.listener, self._line(trial), len(told), trial_store.count)
            return trials

        for number in trial_store.claims(comm):
            trial_store.post(self._try(number, trial_store.trials()))
            catch_up()
            if time.monotonic() > self._deadline:
                break
        comm.all_gather(None)
        ranked = sorted(catch_up(), key=_rank)
        if ranked[0].state == "failed":
            raise TrainingError(f"All {len(ranked)} trials failed. The first: {ranked[0].reason}")
        has_best = self._best is not None and self._best[0] == ranked[0]
        holders = comm.all_gather(has_best)
        content = b""
        if self._best and has_best:
            content = stored.to_bytes(self._best[1])
        elif not any(holders) and comm.rank == 0:  # it is from before the search was resumed
            content = stored.to_bytes(self._train(ranked[0].point, lambda _: True))
        content = comm.broadcast(content, holders.index(True) if any(holders) else 0)
        best = stored.from_bytes(content, allow_code=True)
        return stored.with_provenance(best, leaderboard=list(map(self._row, ranked)))

    def _try(self, number: int, ended: list[Trial]) -> Trial:
        suggestion, started = (
            Suggestion(self._space, self._settings.method, number, ended),
            time.monotonic(),
        )
        costs: list[float] = []
        state, reason, model = "finished", "", None

        def goes_on(epoch: Epoch) -> bool:
            nonlocal state, reason
            if time.monotonic() > self._deadline:
                state, reason = "stopped", "The time was up."
            elif not self._settings.finish_all and suggestion.is_weak(
                epoch.epoch, self._cost(epoch)
            ):
                state, reason = "stopped", "It was behind the finished trials."
            return state == "finished"

        try:
            model = self._train(suggestion.point, goes_on)
            costs = [self._cost(Epoch(**epoch)) for epoch in model.provenance.history]
        except DeepLearningError as error:
            state, reason = "failed", str(error)
        except Exception as error:  # whatever one network does, the other trials are still wanted
            state, reason = "failed", f"{type(error).__name__}: {error}"
        seconds, worker = time.monotonic() - started, self._worker.comm.rank + 1
        has_bins = self._base.statistics.preprocessing.edges is not None
        trial = Trial(number, suggestion.point, state, costs, seconds, worker, reason, has_bins)
        if model and (self._best is None or _rank(trial) < _rank(self._best[0])):
            self._best = trial, model
        return trial

    def _train(self, point: Point, goes_on: Callable[[Epoch], bool]) -> Model:
        options = self._space.options_at(point)
        # With patience set, the best epoch's weights are the ones kept.
        patience = options.patience or options.epochs
        options = dataclasses.replace(options, minutes=None, patience=patience)
        network = self._space.network_at(point)
        spec = dataclasses.replace(self._base, network_text=network, options=options)
        worker = self._worker.by_itself()
        return trainer.train(spec, spec.build(worker.device), self._rows, worker, goes_on=goes_on)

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
