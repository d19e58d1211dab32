"""Turns the processes that hold the rows into the workers that train on them."""

import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, TypeVar

from hpcc_dl import devices, machine
from hpcc_dl.cluster import placement, rendezvous
from hpcc_dl.cluster.heartbeat import Watch
from hpcc_dl.cluster.placement import Offer, Seat
from hpcc_dl.cluster.process_group import Group
from hpcc_dl.cluster.rendezvous import Place
from hpcc_dl.cluster.strategies import STRATEGIES
from hpcc_dl.communicator import ALONE, Team
from hpcc_dl.config import FitOptions
from hpcc_dl.data.loader import Batch, Wrapper
from hpcc_dl.progress import Listener, Silence
from hpcc_dl.records.columns import Array
from hpcc_dl.training.trainer import Worker

Result = TypeVar("Result")


@contextmanager
def assembled(place: Place | None, options: FitOptions, listener: Listener) -> Iterator[Team]:
    """The team of all the processes that a job was started on."""
    if options.device != "cpu" and (obstacle := devices.obstacle()):
        listener.warn(f"No GPU is used on {socket.gethostname()}. {obstacle}")
    if place is None:
        yield ALONE
    else:
        with rendezvous.joined(place, options.timeout, listener.abandon) as group:
            yield group


def offers(team: Team) -> list[Offer]:
    # Counting GPUs does not start CUDA, so the process can still fork.
    gpus, visible = devices.gpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    own = [socket.gethostname(), sorted(os.sched_getaffinity(0)), gpus, visible]
    return [Offer(*offer) for offer in team.exchange(own)]


@dataclass(frozen=True)
class Crew:
    """The workers, as one process sees them."""

    offers: Sequence[Offer]
    seats: Sequence[Seat]
    process: int
    place: Place  # where they meet

    @classmethod
    def of(cls, offers: Sequence[Offer], seats: Sequence[Seat], team: Team) -> "Crew":
        """Every process calls this together."""
        seats = sorted(seats, key=lambda seat: seat.process)
        door = None
        if team.rank == seats[0].process and len(seats) > 1:
            door = rendezvous.open_door(team.address if isinstance(team, Group) else "127.0.0.1")
        host, port = team.exchange(door.getsockname()[:2] if door else ("", 0))[seats[0].process]
        return cls(offers, seats, team.rank, Place(0, len(seats), host, port, door))

    @property
    def ranks(self) -> list[int]:
        """Of this process's seats."""
        return [rank for rank, seat in enumerate(self.seats) if seat.process == self.process]

    @property
    def moves_rows(self) -> bool:
        processes = [seat.process for seat in self.seats]
        return len(self.offers) > 1 and processes != list(range(len(self.offers)))

    def run(
        self, work: Callable[[Worker], Result], options: FitOptions, listener: Listener
    ) -> Result | None:
        """Works in each of this process's seats. Gives the first worker's result, if it is here."""
        if not self.ranks:
            return None
        first, *others = self.ranks
        children = [self._forked(rank, work, options) for rank in others]
        try:
            with self._seated(first, options, listener) as worker:
                result = work(worker)
        finally:
            for child in children:  # each has left the group by now, or has hung
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
        return None if first else result

    def _forked(self, rank: int, work: Callable[[Worker], object], options: FitOptions) -> int:
        if child := os.fork():
            return child
        try:
            machine.die_with_parent()
            if self.place.door:
                self.place.door.close()
            with self._seated(rank, options, Silence(_exit)) as worker:
                work(worker)
        finally:
            _exit("")  # any fault has been posted for the others to report

    @contextmanager
    def _seated(self, rank: int, options: FitOptions, listener: Listener) -> Iterator[Worker]:
        seat, hosts = self.seats[rank], [self.offers[seat.process].host for seat in self.seats]
        with devices.taken(seat.gpu, seat.cores, hosts.count(hosts[rank])) as device:
            if len(self.seats) == 1:
                yield Worker(device, listener)
                return
            name = f"Worker {self.process + 1} on {hosts[rank]}"
            if len(self.ranks) > 1:
                name += f" (its process {self.ranks.index(rank) + 1}, with the {device})"
            door = None if rank else self.place.door
            place = replace(self.place, rank=rank, door=door, name=name)
            with rendezvous.joined(place, options.timeout, listener.abandon) as group:
                if placement.each_has_own_gpu(self.offers, self.seats):
                    group.use_nccl(device)
                yield Worker(
                    device,
                    Silence(listener.abandon) if rank else listener,
                    group,
                    partial(STRATEGIES[options.strategy], group),
                    partial(_Watched, watch=group.watch),
                )


def side_by_side(options: FitOptions, tasks: int, team: Team) -> Crew:
    """For tasks that need nothing of each other, and so are worth every worker."""
    found = offers(team)
    workers = min(tasks, options.workers or placement.most(found, options.device))
    return Crew.of(found, placement.seats(found, options.device, workers), team)


def _exit(_: str) -> NoReturn:
    os._exit(1)


@dataclass(frozen=True)
class _Watched(Wrapper):
    """A source that tells the watch of each batch. While it is being read, more are due."""

    watch: Watch

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Batch]:
        try:
            self.watch.progress()
            for batch in self.source.batches(plan, epoch):
                self.watch.progress()
                yield batch
        finally:
            self.watch.progress(is_due_again=False)
