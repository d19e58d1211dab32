"""The jobs that build a network: fit, and its preview."""

from contextlib import nullcontext
from dataclasses import replace

import torch

from hpcc_dl import devices
from hpcc_dl.cluster import sharding, spawn, world_size
from hpcc_dl.cluster.checkpointing import Checkpointing
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.cluster.replication import latest
from hpcc_dl.cluster.spawn import Workers
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.data import store
from hpcc_dl.data.streaming import size_of
from hpcc_dl.jobs.training_job import TrainingJob
from hpcc_dl.models.model import Model
from hpcc_dl.networks import build, description, frameworks, keras_network
from hpcc_dl.networks.interface import LayerSummary
from hpcc_dl.progress import Listener, only_first
from hpcc_dl.records.source import Records
from hpcc_dl.training.series import statistics as series_statistics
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
    job = TrainingJob(network_text, data, options, validation, start_from, workunit)
    options, checkpointing = job.options, None

    # First the processes that hold the rows agree on what to train, and where. Each offers its
    # cores and GPUs, and is given a slot for each worker that it is to run: none, one or several.
    with spawn.connected(world, options, listener) as comm:
        reporter = only_first(listener, comm.rank)
        saved = latest(options.checkpoint, comm, reporter) if options.checkpoint else None
        pools_targets = saved is not None and saved.state.pools_targets
        spec = job.fit_preprocessing(reporter, comm, pools_targets=pools_targets)
        if options.checkpoint:
            checkpointing = Checkpointing(spec, saved, data, job.chunks, comm, reporter)
            spec = replace(checkpointing.spec, for_gpu=(checkpointing.resumed or spec).for_gpu)

        offers = spawn.offers(comm)
        slots = world_size.slots(spec, offers, size_of(job.chunks[0]), comm, reporter)
        workers = Workers.of(offers, slots, comm)
        if workers.moves_rows:
            for rows in job.received:
                rows.take(sharding.redistribute(rows.chunks, workers.slots, comm))
        if checkpointing:
            checkpointing.connect(comm, writer=workers.slots[0].process)

    # Then each worker trains on its own shard.
    def work(worker: Worker) -> Model:
        if len(workers.ranks) > 1:
            for rows in job.received:
                rows.take(sharding.own(rows.chunks, worker.comm.rank, worker.comm.size))
        if checkpointing:
            return job.train(spec, worker, checkpointing.resumed, checkpointing.saver(worker))
        return job.train(spec, worker)

    with checkpointing.running() if checkpointing else nullcontext():
        return workers.run(work, options, listener)


def preview(network_text: str, data: Records | None) -> list[LayerSummary]:
    """The layers that `fit` would build. A network that states its own sizes needs no data."""
    blueprint = description.read(network_text)
    if data is None:
        return keras_network.summary(build.alone(blueprint))
    options = FitOptions(backend=frameworks.needed_backend(blueprint))
    chunks = store.receive(data, options)
    compute = series_statistics.compute_statistics if data.selection.time else compute_statistics
    found = compute(chunks, data.selection, options, blueprint, None, SINGLE_PROCESS)
    return RunSpec(network_text, options, found).build(torch.device("cpu")).network.layers
