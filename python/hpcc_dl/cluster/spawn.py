"""Turns the processes that hold the rows into the workers that train on them.

A job starts with one process for each Thor worker, or for each that torchrun launched. A process
trains once for each slot that placement gives it: not at all, by itself, or in forks as well.
"""

import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, TypeVar

from hpcc_dl import devices, gpus, machine, pod
from hpcc_dl.cluster import placement, rendezvous
from hpcc_dl.cluster.heartbeat import Heartbeat
from hpcc_dl.cluster.placement import Offer, Slot
from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.cluster.strategies import STRATEGIES
from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data.loader import Pending, Wrapper
from hpcc_dl.progress import Listener, SilentListener, only_first
from hpcc_dl.records.columns import Array
from hpcc_dl.training.trainer import Worker

Result = TypeVar("Result")


@contextmanager
def connected(
    world: World | None, options: FitOptions, listener: Listener
) -> Iterator[Communicator]:
    """The communicator of all the processes that a job was started on."""
    if options.device != "cpu" and (obstacle := devices.obstacle()):
        listener.warn(f"No GPU is used on {socket.gethostname()}. {obstacle}")
    if world is None:
        yield SINGLE_PROCESS
    else:
        with rendezvous.joined(world, options.timeout, listener.abandon) as group:
            yield group


def offers(comm: Communicator) -> list[Offer]:
    # Counting GPUs does not start CUDA, so the process can still fork.
    cards, cores = list(map(gpus.identity, range(devices.gpu_count()))), os.sched_getaffinity(0)
    own = [socket.gethostname(), sorted(cores), cards, pod.container(), machine.quota()]
    return [Offer(*offer) for offer in comm.all_gather(own)]


@dataclass(frozen=True)
class Workers:
    """The workers, as one process sees them."""

    offers: Sequence[Offer]
    slots: Sequence[Slot]
    process: int
    world: World  # their rendezvous

    @classmethod
    def of(cls, offers: Sequence[Offer], slots: Sequence[Slot], comm: Communicator) -> "Workers":
        """Every process calls this together."""
        slots = sorted(slots, key=lambda slot: slot.process)
        first, server_socket, address = slots[0].process, None, ("", 0)
        if comm.rank == first and len(slots) > 1:
            own = comm.address if isinstance(comm, ProcessGroup) else "127.0.0.1"
            server_socket = rendezvous.listen(own)
            address = server_socket.getsockname()[:2]
        host, port = comm.all_gather(address)[first]
        return cls(offers, slots, comm.rank, World(0, len(slots), host, port, server_socket))

    @property
    def ranks(self) -> list[int]:
        """Of this process's slots."""
        return [rank for rank, slot in enumerate(self.slots) if slot.process == self.process]

    @property
    def moves_rows(self) -> bool:
        processes = [slot.process for slot in self.slots]
        return len(self.offers) > 1 and processes != list(range(len(self.offers)))

    def run(
        self, work: Callable[[Worker], Result], options: FitOptions, listener: Listener
    ) -> Result | None:
        """Works in each of this process's slots. Gives the first worker's result, if it is here."""
        if not self.ranks:
            return None
        first, *others = self.ranks
        children = [self._forked(rank, work, options) for rank in others]
        try:
            with self._in_slot(first, options, listener) as worker:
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
            if self.world.server_socket:
                self.world.server_socket.close()
            with self._in_slot(rank, options, SilentListener(_exit)) as worker:
                work(worker)
        finally:
            _exit("")  # any fault has been posted for the others to report

    @contextmanager
    def _in_slot(self, rank: int, options: FitOptions, listener: Listener) -> Iterator[Worker]:
        slot = self.slots[rank]
        choices = placement.gpu_choices(self.offers, self.slots, slot)
        sharing = placement.in_its_container(self.offers, self.slots, slot)
        with devices.taken(choices, slot.cores, sharing) as device:
            if len(self.slots) == 1:
                yield Worker(device, listener)
                return
            name = f"Worker {self.process + 1} on {self.offers[slot.process].host}"
            if len(self.ranks) > 1:
                name += f" (its process {self.ranks.index(rank) + 1}, with the {device})"
            server_socket = None if rank else self.world.server_socket
            world = replace(self.world, rank=rank, server_socket=server_socket, name=name)
            with rendezvous.joined(world, options.timeout, listener.abandon) as group:
                if placement.each_has_own_gpu(self.offers, self.slots):
                    group.use_nccl(device)
                yield Worker(
                    device,
                    only_first(listener, rank),
                    group,
                    partial(STRATEGIES[options.strategy], group),
                    partial(_Monitored, heartbeat=group.heartbeat),
                )


def for_independent_runs(options: FitOptions, runs: int, comm: Communicator) -> Workers:
    """For runs that need nothing of each other, such as trials, and so are worth every worker."""
    found = offers(comm)
    workers = min(runs, options.workers or placement.most(found, options.device))
    return Workers.of(found, placement.slots(found, options.device, workers), comm)


def _exit(_: str) -> NoReturn:
    os._exit(1)


@dataclass(frozen=True)
class _Monitored(Wrapper):
    """A loader that tells the heartbeat of each batch. While it is being read, more are due."""

    heartbeat: Heartbeat

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        try:
            self.heartbeat.progress()
            for batch in self.loader.batches(plan, epoch):
                self.heartbeat.progress()
                yield batch
        finally:
            self.heartbeat.progress(is_due_again=False)
