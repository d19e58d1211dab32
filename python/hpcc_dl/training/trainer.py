"""One worker's run, from its loaders to a trained model."""

import dataclasses
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from hpcc_dl import devices
from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import OPTIMIZERS, FitOptions
from hpcc_dl.data.augmentation import Augmentation
from hpcc_dl.data.loader import Loader
from hpcc_dl.data.sampler import Sampler
from hpcc_dl.errors import OptionError
from hpcc_dl.inference import fixed_features, intervals
from hpcc_dl.inference.objective import Objective, objective_of
from hpcc_dl.models.model import Member, Model, Provenance
from hpcc_dl.networks import build, description, frameworks, lone_rows, tabular
from hpcc_dl.networks.frameworks import Built
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.progress import Epoch, Listener, SilentListener
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Task
from hpcc_dl.training import balancing, calibration, memory, threshold, warm_start, weights
from hpcc_dl.training.calibration import Calibration
from hpcc_dl.training.fast_paths import FastPaths
from hpcc_dl.training.loop import Loop
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.series import recipe
from hpcc_dl.training.series.widening import widened
from hpcc_dl.training.state import State
from hpcc_dl.training.statistics import Statistics
from hpcc_dl.training.step import Step
from hpcc_dl.training.strategy import Strategy
from hpcc_dl.training.tensorflow_fit import TensorFlowStep

# Fine-tuning's defaults. The usual rate would wipe out what a pretrained encoder knows.
_TUNING_RATE_SHARE, _TUNING_EPOCHS, _TUNING_BATCH_SIZE = 0.02, 4, 16
# To compare two texts is further from what it knows than to read one, so that needs larger steps.
_PAIRS_RATE_SHARE, _PAIRS_TO_MEET = 0.1, 12_000
# Is shown the finished network, with the training rows and the validation rows.
AtEnd = Callable[[Network, Objective, Loader, Loader], None]


@dataclass(frozen=True)
class RunSpec:
    """What every worker of a run is told."""

    network_text: str
    options: FitOptions
    statistics: Statistics
    start_from: Model | None = None
    layout: str = ""  # of the ECL records
    workunit: str = ""
    for_gpu: bool = False  # whether sizes that are left open should suit one

    @property
    def scale(self) -> tabular.Scale:
        rare_share = 1 - max(self.statistics.rare_shares, default=1)
        event_share = self.statistics.preprocessing.task.event_share
        return tabular.Scale(self.statistics.training_rows, self.for_gpu, rare_share, event_share)

    @property
    def blueprint(self) -> description.Blueprint:
        blueprint = description.read(self.description, self.scale)
        preprocessing, rows = self.statistics.preprocessing, self.statistics.rows
        return build.choose(preprocessing, rows, self.scale) if blueprint.is_empty else blueprint

    @property
    def description(self) -> str:
        return self.start_from.member.description if self.start_from else self.network_text

    @property
    def refits(self) -> bool:
        """Whether a second run is to train on the validation rows too."""
        if self.statistics.preprocessing.windowing:  # whose latest times matter most
            return tabular.refits(self.options, tabular.ANY_SCALE)
        return tabular.refits(self.options, self.scale) and self.blueprint.has("members")

    def with_preprocessing(self, preprocessing: Preprocessing) -> "RunSpec":
        statistics = dataclasses.replace(self.statistics, preprocessing=preprocessing)
        return dataclasses.replace(self, statistics=statistics)

    def settled(self, training_rows: int, is_validated: bool) -> FitOptions:
        """The options, with every default filled in."""
        _check_monitor(self.options.monitor, self.statistics.preprocessing.task)
        options, blueprint = self.options, self.blueprint
        encoder = blueprint.foreign or {}
        usual_rate = OPTIMIZERS[options.usual_optimizer]["learning_rate"]
        if encoder.get("type") == "pretrained" and self.statistics.preprocessing.pairing:
            options = options.with_defaults(
                learning_rate=_PAIRS_RATE_SHARE * usual_rate,
                epochs=min(max(2, round(_PAIRS_TO_MEET / training_rows)), 20),
                batch_size=2 * _TUNING_BATCH_SIZE,
                warmup=0.1,
            )
        elif encoder.get("type") == "pretrained" and encoder.get("tune"):
            options = options.with_defaults(
                learning_rate=_TUNING_RATE_SHARE * usual_rate,
                epochs=_TUNING_EPOCHS,
                batch_size=_TUNING_BATCH_SIZE,
            )
        elif self.statistics.preprocessing.windowing:
            options = recipe.with_recipe(options, self.scale, is_validated)
        elif blueprint.has("members"):
            options = tabular.with_recipe(options, self.scale, is_validated)
        return options.settled(training_rows, is_validated)

    def build(self, device: torch.device) -> Built:
        preprocessing, options = self.statistics.preprocessing, self.options
        with memory.explained(None, device):
            if self.start_from:
                built = warm_start.restore(self.start_from.member, preprocessing, device, options)
            else:
                built = frameworks.start(
                    self.blueprint, preprocessing, device, options.seed, options.backend
                )
        warm_start.freeze(built.network, options.freeze)
        return built


@dataclass(frozen=True)
class Worker:
    """This worker, among those that train."""

    device: torch.device
    listener: Listener
    comm: Communicator = SINGLE_PROCESS
    strategy: Callable[[Replica], Strategy] = lambda _: Strategy()
    monitored: Callable[[Loader], Loader] = lambda loader: loader  # so that a hang is noticed

    def by_itself(self) -> "Worker":
        """The same worker, to train a model of its own without a word."""
        return Worker(self.device, SilentListener(self.listener.abandon), monitored=self.monitored)


@dataclass(frozen=True)
class Loaders:
    training: Loader
    validation: Loader
    storage: str  # where the rows are kept and why, in words for the user


def train(
    spec: RunSpec,
    built: Built,
    rows: Loaders,
    worker: Worker,
    *,
    resumed: State | None = None,
    save: Callable[[State], None] | None = None,
    goes_on: Callable[[Epoch], bool] = lambda _: True,
    at_end: AtEnd | None = None,
    logit_scale: calibration.Scale = 1.0,
) -> Model:
    """Every worker calls this together. The first one's model is the run's.

    `logit_scale` is what validation rows chose in an earlier run like this, which now has none.
    """
    network, preprocessing = built.network, spec.statistics.preprocessing
    comm, device, listener = worker.comm, worker.device, worker.listener
    if not network.parameters():
        raise OptionError("network: expected a layer with weights to train, received none.")
    place = network.device_name or devices.name(device)
    workers = comm.all_gather(
        {"host": socket.gethostname(), "device": place, "rows": len(rows.training)}
    )
    rows_by_worker = [one["rows"] for one in workers]
    training_rows = sum(rows_by_worker)
    validation_rows = sum(comm.all_gather(len(rows.validation)))
    options = spec.settled(training_rows, validation_rows > 0)
    batch_size = options.batch_size or 1
    is_tensorflow = built.framework == frameworks.TENSORFLOW
    lone_rows.check_batch_size(network, batch_size, is_tensorflow)
    memory.check(network, min(batch_size, training_rows), len(workers), device)
    objective = objective_of(network, preprocessing, options.loss, device, options.label_smoothing)
    if not spec.start_from:
        calibration.start_at(
            network, options, spec.statistics.rare_shares, preprocessing.task.parts
        )
    weights.broadcast(network, comm)  # one seed gives other weights on another kind of device
    training, validation = (worker.monitored(s) for s in _loaders(spec, built, rows, worker))
    if len(workers) > 1:
        place = f"{len(workers)} workers ({options.strategy}), the first with {place}"
    listener.note(
        f"Training a {preprocessing.task.name} model on {training_rows:,} rows, with "
        f"{validation_rows:,} for validation, in batches of {batch_size:,}, on {place}; "
        f"ready in {time.perf_counter() - listener.started:.2f} s"
    )

    earlier, is_split = spec.start_from, spec.statistics.training_rows < spec.statistics.rows
    at_start = {}
    if earlier and is_split:
        at_start = intervals.calibrate(network, objective, preprocessing.feeds, validation, comm)

    devices.keep_freed_memory()
    with memory.explained(batch_size, device):
        replica = Replica(network, objective, options, rows_by_worker, comm, listener, resumed)
        replica.state.for_gpu = spec.for_gpu
        strategy, fast_paths = worker.strategy(replica), FastPaths(replica)
        step = TensorFlowStep(replica) if is_tensorflow else Step(replica, strategy, fast_paths)
        sampler = Sampler(training, batch_size, options.seed, comm, strategy.own_batch_size)
        with fast_paths.in_force():
            kept_epoch = Loop(replica, step.run, sampler, validation, save).run(goes_on)

    if not network.fixed_part:  # each of the stages below reads the validation rows
        network.fix_body()
        quiet = SilentListener(listener.abandon)
        validation = fixed_features.precomputed(network, validation, device, quiet)
    unsmoothed = objective_of(network, preprocessing, options.loss, device)
    head = Calibration(network, unsmoothed, training, validation, comm)
    logit_scale = head.run(options, spec.statistics.rare_shares, bool(spec.start_from), logit_scale)
    if preprocessing.task.keeps_total or preprocessing.task.parts:
        task = balancing.balanced(network, objective, [training, *[validation] * is_split], comm)
        preprocessing = dataclasses.replace(preprocessing, tasks=[task])
        objective = objective_of(network, preprocessing, options.loss, device)
    is_open = preprocessing.pairing and options.threshold is None
    if is_open and (best := threshold.of_best_f1(head.bands(validation))):
        task = preprocessing.task.with_threshold(best)
        preprocessing = dataclasses.replace(preprocessing, tasks=[task])
        objective = objective_of(network, preprocessing, options.loss, device)
    calibrated = intervals.calibrate(network, objective, preprocessing.feeds, validation, comm)
    if earlier and at_start:
        measured = calibrated, earlier.member.intervals, at_start
        calibrated = intervals.unflattered(objective.task, spec.statistics.may_be_known, *measured)
    if preprocessing.windowing:
        preprocessing = widened(preprocessing, network, objective, validation, comm)
    if at_end:
        at_end(network, objective, training, validation)

    provenance = Provenance(
        options=dataclasses.asdict(options),
        history=[dataclasses.asdict(epoch) for epoch in replica.state.history],
        layers=[dataclasses.asdict(layer) for layer in network.layers],
        kept_epoch=kept_epoch,
        training_rows=training_rows,
        validation_rows=validation_rows,
        device=workers[0]["device"],
        optimisations=[rows.storage, *network.optimisations, *fast_paths.taken],
        precision=fast_paths.precision.name,
        warnings=spec.statistics.warnings,
        layout=spec.layout,
        workunit=spec.workunit,
        workers=workers,
        logit_scale=logit_scale,
        origin=earlier.provenance.origin if earlier else f"seed {options.seed}",
    )
    member = Member(
        spec.description, built.stored, preprocessing, _arrays(network), built.framework, calibrated
    )
    return Model([member], provenance)


def as_it_is(spec: RunSpec, worker: Worker) -> Model:
    """The model of a network that needs no training."""
    built = spec.build(worker.device)
    provenance = Provenance(
        options=dataclasses.asdict(spec.options),
        history=[],
        layers=[dataclasses.asdict(layer) for layer in built.network.layers],
        kept_epoch=0,
        training_rows=0,
        validation_rows=0,
        device=devices.name(worker.device),
        optimisations=[],
        warnings=[],
        layout=spec.layout,
        workunit=spec.workunit,
    )
    preprocessing, arrays = spec.statistics.preprocessing, _arrays(built.network)
    member = Member(spec.description, built.stored, preprocessing, arrays, built.framework)
    return Model([member], provenance)


def _arrays(network: Network) -> dict[str, Array]:
    return {name: weight.detach().cpu().numpy() for name, weight in network.state().items()}


def _loaders(spec: RunSpec, built: Built, rows: Loaders, worker: Worker) -> list[Loader]:
    def precomputed(loader: Loader) -> Loader:
        return fixed_features.precomputed(
            built.network, worker.monitored(loader), worker.device, worker.listener
        )

    options, feeds = spec.options, spec.statistics.preprocessing.feeds
    if options.augment:
        training = Augmentation.parse(options.augment).wrap(rows.training, feeds, options.seed)
        return [training, precomputed(rows.validation)]
    return [precomputed(rows.training), precomputed(rows.validation)]


def _check_monitor(monitor: str, task: Task) -> None:
    possible = ("loss", *task.monitors)
    if monitor not in possible:
        raise OptionError(
            f"monitor: expected one of {', '.join(possible)} for a {task.name} task, "
            f"received {monitor}."
        )
