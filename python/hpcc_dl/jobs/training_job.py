"""The stages that every job which trains goes through, from a request to a trained model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from hpcc_dl import devices
from hpcc_dl.cluster import sharding
from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions, loss_name
from hpcc_dl.data import samples, splitting, store, windows
from hpcc_dl.data.augmentation import Augmentation
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.jobs.lineage import Lineage
from hpcc_dl.models.model import Model, made_now, with_provenance
from hpcc_dl.networks import description, frameworks, keras_json
from hpcc_dl.progress import Listener, SilentListener
from hpcc_dl.records.source import Chunk, Records, drained
from hpcc_dl.review.drift.summaries import Summariser
from hpcc_dl.training import tensorflow_fit, trainer, warm_start
from hpcc_dl.training.series import statistics as series_statistics
from hpcc_dl.training.state import State
from hpcc_dl.training.statistics import compute_statistics, validation_shard
from hpcc_dl.training.trainer import AtEnd, Loaders, RunSpec, Worker

_COPIED_ROWS, _COPIED_BYTES = 1_000_000, 2**33


class Received:
    """This process's rows of one set of records."""

    def __init__(self, data: Records, options: FitOptions) -> None:
        self.selection, self.skipped, self._options = data.selection, Skipped(), options
        self.take(data.chunks)

    def take(self, chunks: Iterable[Chunk]) -> None:
        self.chunks = store.receive(Records(self.selection, chunks), self._options, self.skipped)


class TrainingJob:
    """One process's part in a job. Making it checks the request, and then receives the rows."""

    def __init__(
        self,
        network_text: str,
        data: Records,
        options: FitOptions,
        validation: Records | None = None,
        start_from: Model | None = None,
        workunit: str = "",
    ) -> None:
        if validation is not None and (options.split or options.validation_share is not None):
            raise OptionError(
                "split and validation share do not apply when validation rows are given."
            )
        if data.selection.time:
            series_statistics.check_options(options, validation is not None)
        self.options, self._start_from = check_request(network_text, options, start_from)
        self._network_text, self._layout, self._workunit = network_text, data.layout, workunit
        self._lineage = Lineage(start_from, data.selection)
        data = replace(data, chunks=self._lineage.fingerprint.taken_of(data.chunks))
        self.received = [Received(data, self.options)]  # and then any rows to validate on
        if validation is not None:
            with _in_validation():
                self.received.append(Received(validation, self.options))
        self._held: list[store.Held] = []
        self._warnings: list[str] = []

    @property
    def chunks(self) -> list[list[Chunk]]:
        return [rows.chunks for rows in self.received]

    def fit_preprocessing(
        self,
        listener: Listener,
        comm: Communicator = SINGLE_PROCESS,
        split: bool = True,
        pools_targets: bool = False,
    ) -> RunSpec:
        """Finds the task, the split and the encoders, from the rows of all of `comm`."""
        skips = [warning for rows in self.received for warning in rows.skipped.warnings(comm)]
        for warning in skips:
            listener.warn(warning)
        (own, *given), options, start_from = self.received, self.options, self._start_from
        asked = options if split and not given else replace(options, validation_share=0)
        blueprint = description.read(self._network_text)
        earlier = start_from.member if start_from else None
        request = own.chunks, own.selection, asked, blueprint, earlier, comm
        if own.selection.time:
            found = series_statistics.compute_statistics(*request)
        else:
            found = compute_statistics(*request, pools_targets)
        found = self._lineage.traced(found, options, comm)
        for warning in found.warnings:
            listener.warn(warning)
        Augmentation.parse(options.augment).images_among(found.preprocessing.feeds)
        for rows in given:
            found.preprocessing.task.check_target(rows.selection)
        found = replace(found, warnings=skips + found.warnings)
        for_gpu = options.device != "cpu" and any(comm.all_gather(devices.gpu_count()))
        return RunSpec(
            self._network_text, options, found, start_from, self._layout, self._workunit, for_gpu
        )

    def copy_to_all(
        self, spec: RunSpec, most: int | None, listener: Listener, comm: Communicator
    ) -> RunSpec:
        """Gives every process everybody's rows, or a sample if they are more than `most`."""
        found = spec.statistics
        for rows, task in zip(self.received, (found.preprocessing.task, None), strict=False):
            count, sizes = samples.sizes_of(rows.chunks, comm)
            # By powers of two, so that the few bytes which each chunk adds do not change the rows.
            wanted = most or min(
                _COPIED_ROWS, _COPIED_BYTES >> (sum(sizes) // max(1, count)).bit_length()
            )
            is_kept: splitting.Rule = splitting.everything
            if count > wanted:
                is_kept = splitting.sampled(
                    rows.chunks, task, wanted / count, self.options.seed, comm
                )
            if count > wanted or comm.size > 1:
                kept = (chunk.filter(is_kept(chunk)) for chunk in drained(rows.chunks))
                rows.take(sharding.copied(kept, comm))
            if count > wanted:
                warning = (
                    f"Using a sample of {sum(map(len, rows.chunks)):,} of the {count:,} "
                    f"{'rows' if task else 'validation rows'}, since every worker needs a copy. "
                    "sampleRows sets its size, and fit trains on them all."
                )
                listener.warn(warning)
                found = replace(found, warnings=[*found.warnings, warning])
        if found.preprocessing.windowing:  # whose rows are windows, and are split by time
            return replace(spec, statistics=found)
        chunks = self.received[0].chunks
        training_rows = sum(int((~found.held_out(chunk)).sum()) for chunk in chunks)
        found = replace(found, rows=sum(map(len, chunks)), training_rows=training_rows)
        return replace(spec, statistics=found)

    def load(self, spec: RunSpec, worker: Worker) -> Loaders:
        """Encodes a worker's rows, ready to train on. Every worker calls this together."""
        (own, *given), found = self.received, spec.statistics
        device, comm = worker.device, worker.comm

        def hold(shard: store.Shard, skipped: Skipped) -> store.Held:
            return store.hold(found.preprocessing, shard, spec.options, device, comm, skipped)

        if windowing := found.preprocessing.windowing:
            self._held = [windows.hold(windowing, own.chunks, spec.options.seed, device)]
        else:
            self._held = [hold(found.shard(own.chunks, own.selection), own.skipped)]
        for rows in given:
            with _in_validation():
                shard = validation_shard(rows.chunks, rows.selection, comm)
                self._held.append(hold(shard, rows.skipped))
        first, last = self._held[0], self._held[-1]
        if windowing:
            worker.listener.note(str(windowing))
        worker.listener.note(f"Holding the rows by {first.storage}")
        self._warnings = found.warnings + self._new_warnings(worker)
        return Loaders(first.training, last.validation, first.storage)

    def summariser(self, spec: RunSpec, comm: Communicator) -> Summariser:
        """It sets some rows aside, so it must be made before they are loaded."""
        found = spec.statistics
        return Summariser(self.chunks, found.held_out, found.rows - found.training_rows, comm)

    def finished(self, model: Model, worker: Worker) -> Model:
        """Rows that are read as they are needed show their faults only in training."""
        warnings = self._warnings + self._new_warnings(worker)
        return made_now(model, warnings=warnings, **self._lineage.facts)

    def train(
        self,
        spec: RunSpec,
        worker: Worker,
        resumed: State | None = None,
        save: Callable[[State], None] | None = None,
        summarises: bool = True,
    ) -> Model:
        """The last stages. Every worker calls this together."""
        if (windowing := spec.statistics.preprocessing.windowing) and windowing.is_plain:
            self.load(spec, worker)  # which finds any fault in the rows
            return self.finished(trainer.as_it_is(spec, worker), worker)
        summariser = self.summariser(spec, worker.comm) if summarises else None
        is_fair = not spec.statistics.may_be_known  # or its validation rows would flatter it
        at_end = summariser.take_predictions if summariser and is_fair else None
        built, rows = spec.build(worker.device), self.load(spec, worker)
        model = trainer.train(spec, built, rows, worker, resumed=resumed, save=save, at_end=at_end)
        if spec.refits and model.provenance.validation_rows and len(self.received) == 1:
            model = self._refitted(spec, model, worker, at_end)
        if summariser:
            model = replace(model, summaries=summariser.summaries(model.member.preprocessing))
        return self.finished(model, worker)

    def train_alone(self, worker: Worker) -> Model:
        """All the remaining stages, for a worker that has every row. It has no summaries."""
        return self.train(self.fit_preprocessing(worker.listener), worker, summarises=False)

    def _refitted(self, spec: RunSpec, model: Model, worker: Worker, at_end: AtEnd | None) -> Model:
        """A small table cannot spare its validation rows, once they have said when to stop."""
        (held,), kept = self._held, model.provenance.kept_epoch
        worker.listener.note(f"Training again up to epoch {kept}, with the validation rows too")
        options = replace(FitOptions(**model.provenance.options), patience=None, monitor="loss")
        if (preprocessing := model.member.preprocessing).windowing:
            # The rate falls all the way in the shorter run, and the intervals stay as widened.
            spec, options = spec.with_preprocessing(preprocessing), replace(options, epochs=kept)
        elif preprocessing.pairing:  # with the threshold that the validation rows chose
            spec = spec.with_preprocessing(preprocessing)
        training, validation = held.unsplit()
        again = trainer.train(
            replace(spec, options=options),
            spec.build(worker.device),
            Loaders(training, validation, held.storage),
            replace(worker, listener=SilentListener(worker.listener.abandon)),
            goes_on=lambda epoch: epoch.epoch < kept,
            at_end=at_end,
            logit_scale=model.provenance.logit_scale,
        )
        rows = again.provenance.training_rows
        # No row is held out now. The first run's errors stand in for these, which are no larger.
        member = replace(again.member, intervals=model.member.intervals)
        return with_provenance(replace(model, members=[member]), training_rows=rows, refitted=True)

    def _new_warnings(self, worker: Worker) -> list[str]:
        warnings = [warning for held in self._held for warning in held.warnings(worker.comm)]
        for warning in warnings:
            worker.listener.warn(warning)
        return warnings


def check_request(
    network_text: str, options: FitOptions, start_from: Model | None = None
) -> tuple[FitOptions, Model | None]:
    """Finds what is wrong before any row is read, and puts both on the backend that will train."""
    loss_name(options.loss)
    Augmentation.parse(options.augment)
    blueprint = description.read(network_text)
    if start_from and blueprint.is_empty:
        blueprint = description.read(start_from.member.description)
    elif start_from:
        warm_start.check_same_network(network_text, start_from.member)
    elif blueprint.body is not None:
        keras_json.check_nothing_frozen(blueprint.body)
    if blueprint.loss and not options.loss:
        options = replace(options, loss=keras_json.loss_name(blueprint.loss))
    if tensorflow_fit.is_wanted(options, start_from.member if start_from else None):
        options = replace(options, backend=frameworks.TENSORFLOW)
    if start_from:
        member, backend = start_from.member, options.backend or "torch"
        framework = frameworks.on_backend(member.framework, member.network, backend)
        start_from = replace(start_from, members=[replace(member, framework=framework)])
    return options, start_from


@contextmanager
def _in_validation() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In the validation rows: {error}") from error
