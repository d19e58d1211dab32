"""A `Communicator` over torch.distributed. It carries tensors, JSON and bytes, never a pickle."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.distributed import PrefixStore, ProcessGroupGloo, Store, Work

from hpcc_dl.cluster.heartbeat import Heartbeat
from hpcc_dl.communicator import Communicator

# It is the heartbeat that decides when a wait has been too long.
FOR_EVER = timedelta(days=365)
_SIOCGIFADDR = 0x8915


class BrokenLink(Exception):
    """A connection to another worker has closed, or never opened."""


def connect(store: Store, rank: int, size: int, address: str, timeout: float) -> Any:
    """Opens gloo's connections, which listen on `address` alone."""
    options: Any = ProcessGroupGloo._Options()  # type: ignore[attr-defined]
    with _starting_patient_threads():
        options._devices = [ProcessGroupGloo.create_device(hostname=address)]
    options._timeout = timedelta(seconds=timeout)
    gloo = ProcessGroupGloo(store, rank, size, options)
    gloo.set_timeout(FOR_EVER)
    return gloo


@contextmanager
def _starting_patient_threads() -> Iterator[None]:
    """Threads that start inside this never take a core from another thread as they wake.

    gloo's socket thread would take it from the one that holds a socket's lock, and then spin on
    that lock for its whole time slice. With no core to spare, that doubled a step.
    """
    is_usual = os.sched_getscheduler(0) == os.SCHED_OTHER

    def adopt(policy: int) -> None:
        with suppress(OSError):  # a sandbox may forbid it
            if is_usual:
                os.sched_setscheduler(0, policy, os.sched_param(0))

    adopt(os.SCHED_BATCH)
    try:
        yield
    finally:
        adopt(os.SCHED_OTHER)


class ProcessGroup(Communicator):
    def __init__(
        self,
        store: Store,
        rank: int,
        hosts: list[str],
        names: list[str],
        address: str,
        heartbeat: Heartbeat,
    ) -> None:
        self.store, self.address, self.heartbeat = store, address, heartbeat
        self.rank, self.hosts, self.names = rank, hosts, names
        self.size = len(hosts)
        self.home = torch.device("cpu")  # where tensors must be to be summed
        self._gloo: Any = None
        self._reducer: Any = None

    def open(self, timeout: float) -> None:
        self._gloo = self._reducer = self.link("gloo", self.rank, self.size, timeout)

    def link(self, label: str, rank: int, size: int, timeout: float) -> Any:
        """Connects the `size` processes that call this with one label."""
        with _linked(), self.heartbeat.connecting():
            return connect(self._own_store(label), rank, size, self.address, timeout)

    def _own_store(self, label: str) -> Store:
        """A connection serves one call at a time, so a wait on ours would stop the heartbeat."""
        return PrefixStore(label, self.store.clone())  # type: ignore[attr-defined]

    def use_nccl(self, device: torch.device) -> None:
        """For when every worker has a GPU to itself."""
        if interface := _interface_of(self.address):
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        options: Any = distributed.ProcessGroupNCCL.Options()
        options._timeout = FOR_EVER
        with _linked():
            store = self._own_store("nccl")
        self._reducer = distributed.ProcessGroupNCCL(store, self.rank, self.size, options)
        self.home = device

    def close(self) -> None:
        self._gloo = self._reducer = None

    def start_all_reduce(self, values: Tensor) -> Work:
        """Starts to replace the values by their sum over the workers. Pass the result to `wait`."""
        work: Work = self._reducer.allreduce([values])
        return work

    def wait(self, work: Work) -> None:
        with self.waiting():
            work.wait()
            if self.home.type == "cuda":  # where it is only the stream that has been told to wait
                torch.cuda.current_stream().synchronize()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        started = time.perf_counter()
        with self.heartbeat.waiting(), _linked():
            yield
        self.waited += time.perf_counter() - started

    def send(self, values: Tensor, to: int) -> None:
        """Any thread may call this and `receive`."""
        with _linked():
            self._gloo.send([values], to, 0).wait(FOR_EVER)

    def receive(self, values: Tensor, sender: int) -> None:
        with _linked():
            self._gloo.recv([values], sender, 0).wait(FOR_EVER)

    def all_to_all(self, contents: Sequence[bytes]) -> list[bytes]:
        sizes = torch.tensor([len(content) for content in contents])
        coming = torch.empty_like(sizes)
        self.wait(self._gloo.alltoall_base(coming, sizes, [], []))
        received, counts = torch.empty(int(coming.sum()), dtype=torch.uint8), coming.tolist()
        sent = as_tensor(b"".join(contents))
        self.wait(self._gloo.alltoall_base(received, sent, counts, sizes.tolist()))
        return [part.numpy().tobytes() for part in received.split(counts)]

    def broadcast(self, content: bytes, by: int = 0) -> bytes:
        size = torch.tensor([len(content)])
        self.wait(self._gloo.broadcast(size, by))
        values = as_tensor(content if self.rank == by else bytes(int(size)))
        self.wait(self._gloo.broadcast(values, by))
        return values.numpy().tobytes()


def as_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def _interface_of(address: str) -> str | None:
    with socket.socket() as asking:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no IPv4 address
                answer = fcntl.ioctl(asking, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None


@contextmanager
def _linked() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BrokenLink(str(error)) from error
