"""A run's checkpoints: resuming from the latest, and saving new ones on two workers."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from hpcc_dl.cluster import replication
from hpcc_dl.cluster.process_group import Group
from hpcc_dl.communicator import Team
from hpcc_dl.data.fingerprint import fingerprint
from hpcc_dl.networks import keras_json
from hpcc_dl.progress import Listener
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.training import checkpoints
from hpcc_dl.training.checkpoint_folder import Shelf
from hpcc_dl.training.checkpoints import Checkpoint, Identity
from hpcc_dl.training.state import State
from hpcc_dl.training.trainer import Assignment, Worker


class Keeping:
    """Every process makes one, and calls `link`, together with the others."""

    def __init__(
        self,
        assignment: Assignment,
        data: Records,
        chunks: list[list[Chunk]],
        team: Team,
        listener: Listener,
    ) -> None:
        """`chunks` has this process's training rows, and any that were given to validate on."""
        name = assignment.options.checkpoint or ""
        self._shelf, self._is_writer = Shelf.named(name), False
        self._copier: replication.Copier | None = None
        self._identity = identity(assignment, data, chunks, team)
        self.assignment = assignment
        self.resumed: State | None = None
        if found := replication.latest(self._shelf, team, listener):
            self._identity.check(found.identity, name)
            # Encoders that are fitted to a sample could differ on another number of workers.
            survey = dataclasses.replace(assignment.survey, preprocessing=found.preprocessing)
            self.assignment = dataclasses.replace(assignment, survey=survey)
            self.resumed = found.state
            listener.note(f'Resuming from the checkpoint "{name}", at step {found.state.steps:,}')

    def link(self, team: Team, writer: int) -> None:
        self._is_writer = team.rank == writer
        if isinstance(team, Group):
            self._copier = replication.Copier(team, writer, self.assignment.options.timeout)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._is_writer:
                stack.enter_context(self._shelf.reserved())
            if self._copier:
                stack.enter_context(self._copier.running(self._shelf))
            yield

    def saver(self, worker: Worker) -> Callable[[State], None]:
        def save(state: State) -> None:
            if worker.team.rank:
                return
            preprocessing = self.assignment.survey.preprocessing
            content = checkpoints.to_bytes(Checkpoint(self._identity, preprocessing, state))
            self._shelf.write(state.steps, content)
            if self._copier:
                team = worker.team
                with team.watch.waiting() if isinstance(team, Group) else nullcontext():
                    self._copier.copy(state.steps, content)

        return save


def identity(
    assignment: Assignment, data: Records, chunks: list[list[Chunk]], team: Team
) -> Identity:
    prints = zip(*team.exchange(list(map(fingerprint, chunks))), strict=True)
    said = {key: value for key, value in dataclasses.asdict(data.selection).items() if value}
    earlier = assignment.start_from.member.weights if assignment.start_from else {}
    start = [zlib.crc32(earlier[name].tobytes()) for name in sorted(earlier)]
    network = [keras_json.essence(assignment.description), start]
    rows = json.dumps([[sum(shares) % 2**64 for shares in prints], said], sort_keys=True)
    return Identity.of(rows, json.dumps(network, sort_keys=True), assignment.options)
