"""Brings processes together as a group, and parts them so that all report the same fault."""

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

from hpcc_dl.cluster.heartbeat import Watch
from hpcc_dl.cluster.process_group import BrokenLink, Group
from hpcc_dl.errors import DeepLearningError, WorkerError

_POLL_SECONDS = 0.01
_PARTING_SECONDS = 5.0

Result = TypeVar("Result")


@dataclass(frozen=True)
class Place:
    """One process's invitation."""

    rank: int
    size: int
    host: str  # of the first process, on the cluster's interface
    port: int
    door: socket.socket | None = None  # bound to that address, for the process that hosts
    label: str = ""  # keeps apart the meetings that use one store
    name: str = ""  # for messages


def open_door(host: str, port: int = 0) -> socket.socket:
    """Listens on one interface alone, which torch's own store would not."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise WorkerError(
            f"Cannot listen for the other workers on {host}:{port}: {error}"
        ) from None


@contextmanager
def joined(place: Place, timeout: float, abandon: Callable[[str], NoReturn]) -> Iterator[Group]:
    """`abandon` reports a fault and ends the process. It is called from another thread."""
    name = place.name or f"Worker {place.rank + 1} on {socket.gethostname()}"
    try:
        server, address = _within(timeout, lambda: _reach(place, name, timeout))
        store = PrefixStore(place.label, server)
        hosts, names = _within(timeout, lambda: _roll_call(store, place, name, timeout))
    except TimeoutError:
        raise WorkerError(f"Worker 1 has not answered {name} for {timeout:g} s.") from None
    watch = Watch(store, place.rank, names, timeout, abandon)
    group = Group(store, place.rank, hosts, names, address, watch)
    try:
        group.open(timeout)
        yield group
        group.exchange(None)
        watch.stop()
        # A worker that closed its connections now could cut short what another is still reading.
        _part(store, "finished", place.size, timeout)
    except BrokenLink:
        watch.post(fault := watch.inquest())
        raise WorkerError(fault) from None
    except DeepLearningError as error:
        watch.post(str(error))
        raise
    except BaseException:
        watch.post(f"{name} failed unexpectedly.\n{traceback.format_exc()}")
        raise
    finally:
        watch.stop()
        group.close()
        # The host stays until the others have read the store for the last time.
        _part(store, "gone", place.size if place.door else 0, _PARTING_SECONDS)
        del group.store, group.watch


def _reach(place: Place, name: str, timeout: float) -> tuple[Store, str]:
    """Gives the store, and this node's address on the way to it."""
    until, patience = time.monotonic() + timeout, timedelta(seconds=timeout)
    if place.door:
        address, door = place.door.getsockname()[0], place.door.detach()
        try:
            store = TCPStore(address, place.port, None, True, patience, False, False, door)
        except RuntimeError as error:
            raise WorkerError(f"{name} cannot reach its own address, {address}: {error}") from None
        return store, address
    while True:  # torch would retry too, but only after half a second
        try:
            with socket.create_connection((place.host, place.port), timeout) as knock:
                address = knock.getsockname()[0]
            return TCPStore(place.host, place.port, timeout=patience), address
        except (OSError, RuntimeError) as error:
            if time.monotonic() > until:
                raise WorkerError(
                    f"{name} could not reach Worker 1 at {place.host}:{place.port} within "
                    f"{timeout:g} s: {error}"
                ) from None
            time.sleep(_POLL_SECONDS)


def _roll_call(store: Store, place: Place, name: str, timeout: float) -> list[list[str]]:
    keys = [f"member/{rank}" for rank in range(place.size)]
    try:
        store.set(keys[place.rank], json.dumps([socket.gethostname(), name]))
        if _count_in(store, "joined", place.size, timeout):
            return list(map(list, zip(*map(json.loads, store.multi_get(keys)), strict=True)))
        missing = [str(rank) for rank, key in enumerate(keys, 1) if not store.check([key])]
    except RuntimeError:
        raise WorkerError("Worker 1 stopped before all the workers had joined.") from None
    raise WorkerError(
        f"Worker {', '.join(missing)} of {place.size} did not join within {timeout:g} s. Can it "
        f"reach {place.host}:{place.port}? model.doctor() tells."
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


def _part(store: Store, key: str, wanted: int, seconds: float) -> None:
    with suppress(TimeoutError):
        _within(seconds, lambda: _count_in(store, key, wanted, seconds))


def _within(seconds: float, work: Callable[[], Result]) -> Result:
    """For work on the store that no watch covers. A call to a frozen host would never return."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    thread.join(seconds + _PARTING_SECONDS)
    return future.result(timeout=0)
