"""Chooses how many workers train. Unless the user says, it goes by the size of the network."""

import math
from collections.abc import Sequence

import torch

from hpcc_dl.cluster import placement
from hpcc_dl.cluster.placement import Load, Offer, Slot
from hpcc_dl.communicator import Communicator
from hpcc_dl.networks.frameworks import TENSORFLOW
from hpcc_dl.networks.interface import operations_a_row
from hpcc_dl.progress import Listener
from hpcc_dl.training.trainer import RunSpec


def slots(
    spec: RunSpec, offers: Sequence[Offer], data_bytes: int, comm: Communicator, listener: Listener
) -> list[Slot]:
    """Every process calls this together."""
    options = spec.options
    most = placement.most(offers, options.device)
    workers = options.workers or (1 if options.backend == TENSORFLOW else most)
    if not options.workers and workers > 1:
        data_bytes = sum(comm.all_gather(data_bytes))
        if comm.rank == 0:
            workers = placement.worth_using(offers, options.device, _load(spec, data_bytes))
        workers = comm.all_gather(workers)[0]
        if workers < most:
            listener.note(
                f"Using {workers} of {most} workers, as more would be no faster for this network "
                "and data. The option workers overrules that."
            )
    return placement.slots(offers, options.device, workers)


def _load(spec: RunSpec, data_bytes: int) -> Load:
    network, rows = spec.build(torch.device("cpu")).network, spec.statistics.training_rows
    options = spec.settled(rows, is_validated=True)
    batch_size = min(rows, options.batch_size or 1)
    weight_bytes = sum(weight.nbytes for weight in network.parameters())
    is_periodic = options.strategy in ("local", "elastic")
    return Load(
        operations=batch_size * operations_a_row(network.layers),
        weight_bytes=weight_bytes / 2 if options.compress else weight_bytes,
        data_bytes=data_bytes,
        steps=(options.epochs or 1) * math.ceil(rows / batch_size),
        steps_an_exchange=options.steps_between_syncs if is_periodic else 1,
    )
