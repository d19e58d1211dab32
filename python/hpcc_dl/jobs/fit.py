"""The jobs that build a network: fit, and its preview."""

from contextlib import nullcontext

import torch

from hpcc_dl import devices
from hpcc_dl.cluster import sharding, spawn, world_size
from hpcc_dl.cluster.checkpointing import Checkpointing
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.cluster.spawn import Workers
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.data import store
from hpcc_dl.jobs import prepare
from hpcc_dl.models.model import Model, with_provenance
from hpcc_dl.networks import build, description, frameworks, keras_network
from hpcc_dl.networks.interface import LayerSummary
from hpcc_dl.progress import Listener, SilentListener
from hpcc_dl.records.source import Records
from hpcc_dl.training import trainer
from hpcc_dl.training.statistics import compute_statistics
from hpcc_dl.training.trainer import RunSpec, Worker


def fit(
    network_text: str,
    data: Records,
    options: FitOptions,
    listener: Listener,
    validation: Records | None = None,
    start_from: Model | None = None,
    workunit: str = "",
    world: World | None = None,
) -> Model | None:
    """Each process of a job calls this with its own rows. One of them is given the model."""
    devices.ready()
    options, start_from = prepare.checked(network_text, options, validation is not None, start_from)
    parts = prepare.received(data, validation, options)

    with spawn.connected(world, options, listener) as comm:
        first = SilentListener(listener.abandon) if comm.rank else listener
        found = prepare.surveyed(network_text, parts, options, start_from, comm, first)
        spec = RunSpec(network_text, options, found, start_from, data.layout, workunit)
        checkpointing = None
        if options.checkpoint:
            checkpointing = Checkpointing(spec, data, [part.chunks for part in parts], comm, first)
            spec = checkpointing.spec
        offers, size = spawn.offers(comm), sum(chunk.columns.nbytes for chunk in parts[0].chunks)
        workers = Workers.of(offers, world_size.slots(spec, offers, size, comm, first), comm)
        for part in parts if workers.moves_rows else []:
            part.take(sharding.redistribute(part.chunks, workers.slots, comm), options)
        if checkpointing:
            checkpointing.link(comm, writer=workers.slots[0].process)

    def work(worker: Worker) -> Model:
        for part in parts if len(workers.ranks) > 1 else []:
            part.take(sharding.own(part.chunks, worker.comm.rank, len(workers.slots)), options)
        built = spec.build(worker.device)
        held = prepare.DataStore(parts, spec.statistics, options, worker)
        resumed, save = (
            (checkpointing.resumed, checkpointing.saver(worker)) if checkpointing else (None, None)
        )
        model = trainer.train(spec, built, held.rows, worker, resumed=resumed, save=save)
        return with_provenance(model, warnings=held.warnings())

    with checkpointing.running() if checkpointing else nullcontext():
        return workers.run(work, options, listener)


def preview(network_text: str, data: Records | None) -> list[LayerSummary]:
    """The layers that `fit` would build. A network that states its own sizes needs no data."""
    blueprint = description.read(network_text)
    if data is None:
        return keras_network.summary(build.alone(blueprint))
    options = FitOptions(backend=frameworks.needed_backend(blueprint))
    found = compute_statistics(
        store.receive(data, options), data.selection, options, blueprint, None, SINGLE_PROCESS
    )
    return RunSpec(network_text, options, found).build(torch.device("cpu")).network.layers
