"""A run's checkpoints: resuming from the latest, and saving new ones on two workers."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from hpcc_dl.cluster import replication
from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.communicator import Communicator
from hpcc_dl.data.fingerprint import fingerprint
from hpcc_dl.networks import keras_json
from hpcc_dl.progress import Listener
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.training import checkpoints
from hpcc_dl.training.checkpoints import Checkpoint, Identity
from hpcc_dl.training.checkpoints.folder import CheckpointFolder
from hpcc_dl.training.state import State
from hpcc_dl.training.trainer import RunSpec, Worker


class Checkpointing:
    """Every process makes one, and calls `connect`, together with the others."""

    def __init__(
        self,
        spec: RunSpec,
        found: Checkpoint | None,
        data: Records,
        chunks: list[list[Chunk]],
        comm: Communicator,
        listener: Listener,
    ) -> None:
        """`chunks` has this process's training rows, and any that were given to validate on."""
        name = spec.options.checkpoint or ""
        self._folder, self._is_writer = CheckpointFolder.named(name), False
        self._replicator: replication.Replicator | None = None
        self.resumed: State | None = None
        if found:
            # Encoders that are fitted to a sample could differ on another number of workers.
            spec, self.resumed = spec.with_preprocessing(found.preprocessing), found.state
        self.spec, self._identity = spec, identity(spec, data, chunks, comm)
        if spec.blueprint.has("members"):  # for which to name adam is to ask for another run
            self._identity.options["optimizer"] = spec.options.optimizer
        if found:
            self._identity.check(found.identity, name)
            listener.note(f'Resuming from the checkpoint "{name}", at step {found.state.steps:,}')

    def connect(self, comm: Communicator, writer: int) -> None:
        self._is_writer = comm.rank == writer
        if isinstance(comm, ProcessGroup):
            self._replicator = replication.Replicator(comm, writer, self.spec.options.timeout)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._is_writer:
                stack.enter_context(self._folder.reserved())
            if self._replicator:
                stack.enter_context(self._replicator.running(self._folder))
            yield

    def saver(self, worker: Worker) -> Callable[[State], None]:
        def save(state: State) -> None:
            if worker.comm.rank:
                return
            preprocessing = self.spec.statistics.preprocessing
            content = checkpoints.to_bytes(Checkpoint(self._identity, preprocessing, state))
            self._folder.write(state.steps, content)
            if self._replicator:
                comm = worker.comm
                with comm.heartbeat.waiting() if isinstance(comm, ProcessGroup) else nullcontext():
                    self._replicator.copy(state.steps, content)

        return save


def identity(
    spec: RunSpec, data: Records, chunks: list[list[Chunk]], comm: Communicator
) -> Identity:
    prints = zip(*comm.all_gather(list(map(fingerprint, chunks))), strict=True)
    said = {key: value for key, value in dataclasses.asdict(data.selection).items() if value}
    earlier = spec.start_from.member.weights if spec.start_from else {}
    start = [zlib.crc32(earlier[name].tobytes()) for name in sorted(earlier)]
    network = [keras_json.essence(spec.description), start]
    rows = json.dumps([[sum(shares) % 2**64 for shares in prints], said], sort_keys=True)
    return Identity.of(rows, json.dumps(network, sort_keys=True), spec.options)
