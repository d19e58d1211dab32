"""What the EMBEDs in ECL/Internal/runtime.ecl call."""

import socket
import time
from collections import deque
from itertools import chain
from typing import Any, Deque, Dict, Iterable, Iterator, List, Tuple

from hpcc_dl.embed import wire
from hpcc_dl.embed.inputs import Pushed, Stage, checked, in_turn
from hpcc_dl.embed.job import TICK_SECONDS, Job
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import WorkerError

Event = Tuple[str, int, str, bytearray]

_NO_EVENT: Event = ("tick", 0, "", bytearray())
# Bound and not listening, these keep the latest jobs' ports from being given to anything else.
_reserved: Deque[socket.socket] = deque()
_MOST_RESERVED = 32


def meeting(rank: int, size: int, host: str) -> List[Tuple[str, int]]:
    """The rendezvous address. Bundles call this before any version check, so its name is fixed."""
    if rank or size == 1:
        return []
    held = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    held.bind((host, 0))
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # which lets the job bind it too
    _reserved.append(held)
    if len(_reserved) > _MOST_RESERVED:
        _reserved.popleft().close()
    return [(host, held.getsockname()[1])]


def run(
    rank: int,
    size: int,
    request: str,
    address: Iterable[Any],
    model: Iterable[Any],
    validation: Iterable[Any],
    data: Iterable[Any],
) -> Iterator[Event]:
    """Runs a job on the first `size` workers."""

    def stages() -> Iterator[Stage]:
        if rank >= size:
            # The inputs are empty here, but the others get their rows only while all are read.
            yield Pushed(chain(address, model, validation, data), lambda _: ())
            return
        job = _Gathered(dict(checked(request), rank=rank), rank, size)
        yield Pushed(address, job.take_address)
        yield job.start()
        yield Pushed(model, job.take_part)
        job.end_input()
        for blocks in (validation, data):
            yield Pushed(blocks, job.take_block)
            job.end_input()
        yield job.events()

    return in_turn(stages(), lambda message: ("error", 0, message, bytearray()))


class _Gathered:
    """A job that answers once it has all its inputs."""

    def __init__(self, request: Dict[str, Any], rank: int, size: int) -> None:
        self._request, self._rank, self._size = request, rank, size
        self._job, self._ticked = Job(request), time.monotonic()

    def take_address(self, row: Any) -> Iterable[Event]:
        self._request["place"] = [self._rank, self._size, row.host, row.port]
        return ()

    def start(self) -> Iterator[Event]:
        return self._job.start(_NO_EVENT)

    def take_part(self, row: Any) -> Iterable[Event]:
        self._job.send_part(row)
        return ()

    def take_block(self, row: Any) -> Iterator[Event]:
        self._job.send_block(row)
        if time.monotonic() - self._ticked > TICK_SECONDS:
            self._ticked = time.monotonic()
            yield _NO_EVENT

    def end_input(self) -> None:
        self._job.send(Kind.END)

    def events(self) -> Iterator[Event]:
        try:
            while True:
                frame = yield from self._job.receive(_NO_EVENT)
                if frame.kind == Kind.END:
                    break
                if frame.kind == Kind.PART:
                    number, content = wire.read_part(frame.payload)
                    yield "part", number, "", bytearray(content)
                else:
                    yield frame.kind.name.lower(), 0, frame.payload.decode(), bytearray()
        except WorkerError as error:
            if self._size == 1:
                raise
            raise WorkerError(f"Worker {self._rank + 1}: {error}") from None
        self._job.finish()
