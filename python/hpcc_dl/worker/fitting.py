"""The jobs that build a network: fit, and its preview."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch

from hpcc_dl.cluster import crew, dealing, sizing
from hpcc_dl.cluster.crew import Crew
from hpcc_dl.cluster.keeping import Keeping
from hpcc_dl.cluster.meeting import Place
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import Model
from hpcc_dl.networks import build, description, frameworks, keras_network
from hpcc_dl.networks.interface import LayerSummary
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.skipping import Skipped
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.training import carrying_on, devices, holding, on_tensorflow, run
from hpcc_dl.training.augmentation import Augmentation
from hpcc_dl.training.objectives import loss_name
from hpcc_dl.training.preparation import check_same_target
from hpcc_dl.training.progress import Listener, Silence
from hpcc_dl.training.run import Assignment, Rows, Worker
from hpcc_dl.training.settings import FitOptions
from hpcc_dl.training.survey import Survey, survey, validation_share
from hpcc_dl.training.team import ALONE, Team


@dataclass
class _Received:
    """This process's share of a set of records."""

    selection: Selection
    chunks: list[Chunk] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)

    def take(self, chunks: Iterator[Chunk], options: FitOptions) -> "_Received":
        self.chunks = holding.receive(Records(self.selection, chunks), options, self.skipped)
        return self


def fit(
    network_text: str,
    data: Records,
    options: FitOptions,
    listener: Listener,
    validation: Records | None = None,
    start_from: Model | None = None,
    workunit: str = "",
    place: Place | None = None,
) -> Model | None:
    """Each process of a job calls this with its own rows. One of them is given the model."""
    devices.ready()
    options, start_from = _checked(network_text, options, validation is not None, start_from)
    parts = [_Received(data.selection).take(iter(data.chunks), options)]
    if validation is not None:
        with _in_validation():
            parts.append(_Received(validation.selection).take(iter(validation.chunks), options))

    with crew.assembled(place, options.timeout, listener) as team:
        first = Silence(listener.abandon) if team.rank else listener
        found = _survey(network_text, parts, options, start_from, team, first)
        assignment = Assignment(network_text, options, found, start_from, data.layout, workunit)
        keeping = None
        if options.checkpoint:
            keeping = Keeping(assignment, data, [part.chunks for part in parts], team, first)
            assignment = keeping.assignment
        offers, size = crew.offers(team), sum(chunk.columns.nbytes for chunk in parts[0].chunks)
        workers = Crew.of(offers, sizing.seats(assignment, offers, size, team, first), team)
        for part in parts if workers.moves_rows else []:
            part.take(dealing.dealt(part.chunks, workers.seats, team), options)
        if keeping:
            keeping.link(team, writer=workers.seats[0].process)

    def work(worker: Worker) -> Model:
        for part in parts if len(workers.ranks) > 1 else []:
            part.take(dealing.own(part.chunks, worker.team.rank, len(workers.seats)), options)
        return _train(assignment, parts, worker, keeping)

    with keeping.running() if keeping else nullcontext():
        return workers.run(work, options, listener)


def preview(network_text: str, data: Records | None) -> list[LayerSummary]:
    """The layers that `fit` would build. A network that states its own sizes needs no data."""
    blueprint = description.read(network_text)
    if data is None:
        return keras_network.summary(build.alone(blueprint))
    options = FitOptions(backend=frameworks.needed_backend(blueprint))
    found = survey(holding.receive(data, options), data.selection, options, blueprint, None, ALONE)
    return Assignment(network_text, options, found).build(torch.device("cpu")).network.layers


def _checked(
    network_text: str, options: FitOptions, has_validation: bool, start_from: Model | None
) -> tuple[FitOptions, Model | None]:
    """Finds what is wrong with a request before its rows are read, and settles its backend."""
    loss_name(options.loss)
    Augmentation.parse(options.augment)
    if not description.read(network_text).is_empty and start_from:
        carrying_on.check_same_network(network_text, start_from.member)
    if has_validation and (options.split or options.validation_share is not None):
        raise OptionError("split and validation share do not apply when validation rows are given.")
    earlier = start_from.member if start_from else None
    if is_tensorflow := on_tensorflow.is_wanted(options, earlier):
        options = dataclasses.replace(options, backend=frameworks.TENSORFLOW)
    if start_from and (moved := on_tensorflow.moved(earlier, is_tensorflow)):
        start_from = dataclasses.replace(start_from, members=[moved])
    return options, start_from


def _survey(
    network_text: str,
    parts: list[_Received],
    options: FitOptions,
    start_from: Model | None,
    team: Team,
    listener: Listener,
) -> Survey:
    skips = [warning for part in parts for warning in holding.warnings(part.skipped, team)]
    for warning in skips:
        listener.warn(warning)
    own, *given = parts
    splitting = dataclasses.replace(options, validation_share=0) if given else options
    blueprint, earlier = description.read(network_text), start_from.member if start_from else None
    found = survey(own.chunks, own.selection, splitting, blueprint, earlier, team)
    for warning in found.warnings:
        listener.warn(warning)
    Augmentation.parse(options.augment).images_among(found.preprocessing.feeds)
    for part in given:
        check_same_target(found.preprocessing.target, part.selection)
    return dataclasses.replace(found, warnings=skips + found.warnings)


def _train(
    assignment: Assignment, parts: list[_Received], worker: Worker, keeping: Keeping | None
) -> Model:
    found, options, team = assignment.survey, assignment.options, worker.team
    built, warnings = assignment.build(worker.device), list(found.warnings)
    own, *given = parts
    share = found.share(own.chunks, own.selection)
    held = [holding.hold(found.preprocessing, share, options, worker.device, team, own.skipped)]
    for part in given:
        with _in_validation():
            share = validation_share(part.chunks, part.selection, team)
            held.append(
                holding.hold(found.preprocessing, share, options, worker.device, team, part.skipped)
            )

    def warn_of_bad_rows() -> None:
        for warning in [warning for one in held for warning in one.warnings(team)]:
            worker.listener.warn(warning)
            warnings.append(warning)

    worker.listener.note(f"Holding the rows by {held[0].choice}")
    warn_of_bad_rows()
    rows = Rows(held[0].training, held[-1].validation, held[0].choice)
    resumed, save = (keeping.resumed, keeping.saver(worker)) if keeping else (None, None)
    model = run.train(assignment, built, rows, worker, resumed=resumed, save=save)
    warn_of_bad_rows()  # rows that are read as they are needed show their faults only then
    provenance = dataclasses.replace(model.provenance, warnings=warnings)
    return dataclasses.replace(model, provenance=provenance)


@contextmanager
def _in_validation() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In the validation rows: {error}") from error
