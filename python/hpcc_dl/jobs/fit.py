"""The jobs that build a network: fit, and its preview."""

from contextlib import nullcontext

import torch

from hpcc_dl import devices
from hpcc_dl.cluster import sharding, spawn, world_size
from hpcc_dl.cluster.checkpointing import Keeping
from hpcc_dl.cluster.rendezvous import Place
from hpcc_dl.cluster.spawn import Crew
from hpcc_dl.communicator import ALONE
from hpcc_dl.config import FitOptions
from hpcc_dl.data import store
from hpcc_dl.jobs import prepare
from hpcc_dl.models.model import Model, with_provenance
from hpcc_dl.networks import build, description, frameworks, keras_network
from hpcc_dl.networks.interface import LayerSummary
from hpcc_dl.progress import Listener, Silence
from hpcc_dl.records.source import Records
from hpcc_dl.training import trainer
from hpcc_dl.training.statistics import survey
from hpcc_dl.training.trainer import Assignment, Worker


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
    options, start_from = prepare.checked(network_text, options, validation is not None, start_from)
    parts = prepare.received(data, validation, options)

    with spawn.assembled(place, options, listener) as team:
        first = Silence(listener.abandon) if team.rank else listener
        found = prepare.surveyed(network_text, parts, options, start_from, team, first)
        assignment = Assignment(network_text, options, found, start_from, data.layout, workunit)
        keeping = None
        if options.checkpoint:
            keeping = Keeping(assignment, data, [part.chunks for part in parts], team, first)
            assignment = keeping.assignment
        offers, size = spawn.offers(team), sum(chunk.columns.nbytes for chunk in parts[0].chunks)
        workers = Crew.of(offers, world_size.seats(assignment, offers, size, team, first), team)
        for part in parts if workers.moves_rows else []:
            part.take(sharding.dealt(part.chunks, workers.seats, team), options)
        if keeping:
            keeping.link(team, writer=workers.seats[0].process)

    def work(worker: Worker) -> Model:
        for part in parts if len(workers.ranks) > 1 else []:
            part.take(sharding.own(part.chunks, worker.team.rank, len(workers.seats)), options)
        built = assignment.build(worker.device)
        held = prepare.Holding(parts, assignment.survey, options, worker)
        resumed, save = (keeping.resumed, keeping.saver(worker)) if keeping else (None, None)
        model = trainer.train(assignment, built, held.rows, worker, resumed=resumed, save=save)
        return with_provenance(model, warnings=held.warnings())

    with keeping.running() if keeping else nullcontext():
        return workers.run(work, options, listener)


def preview(network_text: str, data: Records | None) -> list[LayerSummary]:
    """The layers that `fit` would build. A network that states its own sizes needs no data."""
    blueprint = description.read(network_text)
    if data is None:
        return keras_network.summary(build.alone(blueprint))
    options = FitOptions(backend=frameworks.needed_backend(blueprint))
    found = survey(store.receive(data, options), data.selection, options, blueprint, None, ALONE)
    return Assignment(network_text, options, found).build(torch.device("cpu")).network.layers
