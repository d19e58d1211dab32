"""What the EMBED in ECL/Internal/runtime.ecl calls."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from hpcc_dl.embed import wire
from hpcc_dl.embed.inputs import checked, pushed
from hpcc_dl.embed.job import TICK_SECONDS, Job
from hpcc_dl.embed.wire import Kind

Event = tuple[str, int, str, bytearray]

_NO_EVENT: Event = ("tick", 0, "", bytearray())


def run(
    rank: int, request: str, model: Iterable[Any], validation: Iterable[Any], data: Iterable[Any]
) -> Iterator[Event]:
    """Runs a job on the first worker, where ECL has gathered its inputs."""
    if rank != 0:
        # The inputs are empty here, but the first worker gets its rows only while all are read.
        return pushed(chain(model, validation, data), lambda _: ())
    job = _Gathered(checked(request))
    return chain(
        job.start(),
        *(pushed(model, job.take_part), job.end_input()),
        *(pushed(validation, job.take_block), job.end_input()),
        *(pushed(data, job.take_block), job.end_input()),
        job.events(),
    )


class _Gathered:
    """A job that answers once it has all its inputs."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._job, self._ticked = Job(request), time.monotonic()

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

    def end_input(self) -> Iterator[Event]:
        yield from ()  # so that it happens in its turn
        self._job.send(Kind.END)

    def events(self) -> Iterator[Event]:
        while (frame := (yield from self._job.receive(_NO_EVENT))).kind != Kind.END:
            if frame.kind == Kind.PART:
                number, content = wire.read_part(frame.payload)
                yield "part", number, "", bytearray(content)
            else:
                yield frame.kind.name.lower(), 0, frame.payload.decode(), bytearray()
        self._job.finish()
