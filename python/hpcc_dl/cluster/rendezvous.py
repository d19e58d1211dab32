"""The rendezvous: processes find each other at one address, and form a process group."""

import json
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import NoReturn, TypeVar

from torch.distributed import PrefixStore, Store, TCPStore

from hpcc_dl import pod
from hpcc_dl.cluster.heartbeat import Heartbeat
from hpcc_dl.cluster.process_group import BrokenLink, ProcessGroup
from hpcc_dl.errors import DeepLearningError, WorkerError

_POLL_SECONDS = 0.01
_LEAVING_SECONDS = 5.0

Result = TypeVar("Result")


@dataclass(frozen=True)
class World:
    """Which of how many processes this one is, and where they find each other."""

    rank: int
    size: int
    host: str  # of the first process, on the cluster's interface
    port: int
    server_socket: socket.socket | None = None  # bound to that address, for the process that hosts
    label: str = ""  # keeps apart the groups that use one store
    name: str = ""  # for messages


def listen(host: str, port: int = 0) -> socket.socket:
    """Listens on one interface alone, which torch's own store would not."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise WorkerError(
            f"Cannot listen for the other workers on {host}:{port}: {error}"
        ) from None


@contextmanager
def joined(
    world: World, timeout: float, abandon: Callable[[str], NoReturn]
) -> Iterator[ProcessGroup]:
    """The group, for the length of a `with` block. If one process fails, all report its fault.

    `abandon` reports a fault and ends the process. It is called from another thread.
    """
    name = world.name or f"Worker {world.rank + 1} on {socket.gethostname()}"
    try:
        server, address = _within(timeout, lambda: _reach(world, name, timeout))
        store = PrefixStore(world.label, server)
        hosts, names = _within(timeout, lambda: _register(store, world, name, timeout))
    except TimeoutError:
        raise WorkerError(f"Worker 1 has not answered {name} for {timeout:g} s.") from None
    heartbeat = Heartbeat(store, world.rank, names, timeout, abandon)
    group = ProcessGroup(store, world.rank, hosts, names, address, heartbeat)
    try:
        group.open(timeout)
        yield group
        group.all_gather(None)
        heartbeat.stop()
        # A worker that closed its connections now could cut short what another is still reading.
        _barrier(store, "finished", world.size, timeout)
    except BrokenLink:
        heartbeat.post(fault := heartbeat.diagnose())
        raise WorkerError(fault) from None
    except DeepLearningError as error:
        heartbeat.post(str(error))
        raise
    except BaseException:
        heartbeat.post(f"{name} failed unexpectedly.\n{traceback.format_exc()}")
        raise
    finally:
        heartbeat.stop()
        group.close()
        # The host stays until the others have read the store for the last time.
        _barrier(store, "gone", world.size if world.server_socket else 0, _LEAVING_SECONDS)
        del group.store, group.heartbeat


def _reach(world: World, name: str, timeout: float) -> tuple[Store, str]:
    """Gives the store, and this node's address on the way to it."""
    until, patience = time.monotonic() + timeout, timedelta(seconds=timeout)
    if world.server_socket:
        address, server_socket = world.server_socket.getsockname()[0], world.server_socket.detach()
        try:
            store = TCPStore(address, world.port, None, True, patience, False, False, server_socket)
        except RuntimeError as error:
            raise WorkerError(f"{name} cannot reach its own address, {address}: {error}") from None
        return store, address
    while True:  # torch would retry too, but only after half a second
        try:
            with socket.create_connection((world.host, world.port), timeout) as probe:
                address = probe.getsockname()[0]
            return TCPStore(world.host, world.port, timeout=patience), address
        except (OSError, RuntimeError) as error:
            if time.monotonic() > until:
                raise WorkerError(
                    f"{name} could not reach Worker 1 at {world.host}:{world.port} within "
                    f"{timeout:g} s: {error}"
                ) from None
            time.sleep(_POLL_SECONDS)


def _register(store: Store, world: World, name: str, timeout: float) -> list[list[str]]:
    keys = [f"member/{rank}" for rank in range(world.size)]
    try:
        store.set(keys[world.rank], json.dumps([pod.container(), name]))
        if _count_in(store, "joined", world.size, timeout):
            return list(map(list, zip(*map(json.loads, store.multi_get(keys)), strict=True)))
        missing = [str(rank) for rank, key in enumerate(keys, 1) if not store.check([key])]
    except RuntimeError:
        raise WorkerError("Worker 1 stopped before all the workers had joined.") from None
    raise WorkerError(
        f"Worker {', '.join(missing)} of {world.size} did not join within {timeout:g} s. Can it "
        f"reach {world.host}:{world.port}? model.doctor() tells."
    )


def _count_in(store: Store, key: str, wanted: int, seconds: float) -> bool:
    """Adds this process to a count, and waits for that to reach `wanted`."""
    until = time.monotonic() + seconds
    with suppress(RuntimeError):  # the host has gone
        count = store.add(key, 1)
        while count < wanted and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)
            count = store.add(key, 0)
        return count >= wanted
    return False


def _barrier(store: Store, key: str, wanted: int, seconds: float) -> None:
    with suppress(TimeoutError):
        _within(seconds, lambda: _count_in(store, key, wanted, seconds))


def _within(seconds: float, work: Callable[[], Result]) -> Result:
    """For work on the store that no heartbeat covers. A call to a frozen host never returns."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    thread.join(seconds + _LEAVING_SECONDS)
    return future.result(timeout=0)
