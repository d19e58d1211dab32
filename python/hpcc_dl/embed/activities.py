"""What the bundle's two EMBEDs call.

No Python code here loops over an input. When something upstream fails, the platform throws a C++
exception out of the input's iterator, and one that passes through a Python frame corrupts the
interpreter and takes Thor down. So `map` and `chain`, which are C, pull each row and push it here.
"""

import json
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from hpcc_dl import __version__
from hpcc_dl.embed.job import TICK_SECONDS, Job, Tick
from hpcc_dl.embed.launch import REINSTALL
from hpcc_dl.embed.wire import NUMBER, Kind
from hpcc_dl.errors import WorkerError

# The layouts of these rows are in ECL/Internal/runtime.ecl.
Event = tuple[str, int, str, bytearray]
Answer = tuple[int, str, float, float, list[float], str]

_NO_EVENT: Event = ("tick", 0, "", bytearray())
_NO_ANSWER: Answer = (0, "", 0.0, 0.0, [], "")
# A group is bounded by its own bytes, by its rows, and by the bytes of its answers.
_GROUP_BYTES, _GROUP_ROWS, _ANSWER_BYTES = 4 * 2**20, 8_192, 16 * 2**20


def run(
    rank: int, request: str, model: Iterable[Any], validation: Iterable[Any], data: Iterable[Any]
) -> Iterator[Event]:
    """Runs a job on the first worker, where ECL has gathered its inputs."""
    if rank != 0:
        # The inputs are empty here, but the first worker gets its rows only while all are read.
        return _pushed(chain(model, validation, data), lambda _: ())
    job = _Gathered(_checked(request))
    return chain(
        job.start(),
        *(_pushed(model, job.take_part), job.end_input()),
        *(_pushed(validation, job.take_block), job.end_input()),
        *(_pushed(data, job.take_block), job.end_input()),
        job.events(),
    )


def score(request: str, model: Iterable[Any], data: Iterable[Any]) -> Iterator[Answer]:
    """Answers for each of this worker's rows, in order."""
    job = _Scoring(_checked(request))
    return chain(_pushed(model, job.take_part), _pushed(data, job.take_block), job.finish())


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
                (number,) = NUMBER.unpack_from(frame.payload)
                yield "part", number, "", bytearray(frame.payload[NUMBER.size :])
            else:
                yield frame.kind.name.lower(), 0, frame.payload.decode(), bytearray()
        self._job.finish()


class _Scoring:
    """A job that answers a group of blocks at a time. A worker with no rows never starts it."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._job: Job | None = None
        self._parts: list[Any] = []
        self._group: list[Any] = []
        self._group_bytes = 0
        self._most_rows = 1  # until the first answers show their size
        self._first = 0  # the ordinal of the group's first row; 0 while it has none
        self._awaited = 0  # and that of the group that the job is working on

    def take_part(self, row: Any) -> Iterable[Answer]:
        self._parts.append(row)
        return ()

    def take_block(self, row: Any) -> Iterator[Answer]:
        self._group.append(row)
        self._group_bytes += len(row.bytes)
        self._first = self._first or row.ordinal
        if self._group_bytes >= _GROUP_BYTES or row.ordinal - self._first >= self._most_rows:
            yield from self._exchange()

    def finish(self) -> Iterator[Answer]:
        if self._first:
            yield from self._exchange()
        if self._job:
            yield from self._exchange()  # an empty group ends the job
            self._job.finish()

    def _exchange(self) -> Iterator[Answer]:
        """Hands the job the next group to work on, while the last one's answers go out."""
        answers: Iterable[Answer] = ()
        if self._job is None:
            self._job = Job(self._request)
            yield from self._job.start(_NO_ANSWER)
            while self._parts:
                self._job.send_part(self._parts.pop())
            self._job.send(Kind.END)
        else:
            words = json.loads((yield from self._job.receive(_NO_ANSWER)).payload)
            numbers = (yield from self._job.receive(_NO_ANSWER)).payload
            answers = _answers(self._awaited, words, numbers)
            fitting = _ANSWER_BYTES * len(words["predictions"]) // len(numbers)
            self._most_rows = min(_GROUP_ROWS, max(1, fitting))
        for block in self._group:
            self._job.send_block(block)
        self._job.send(Kind.END)
        self._awaited, self._first, self._group, self._group_bytes = self._first, 0, [], 0
        yield from answers


def _pushed(rows: Iterable[Any], take: Callable[[Any], Iterable[Tick]]) -> Iterator[Tick]:
    return chain.from_iterable(map(take, rows))


def _checked(text: str) -> dict[str, Any]:
    request: dict[str, Any] = json.loads(text)
    if request["version"] != __version__:
        raise WorkerError(
            f"The DeepLearning bundle is version {request['version']}, and its runtime on this "
            f"node is version {__version__}. {REINSTALL}"
        )
    return request


def _answers(first: int, words: dict[str, Any], numbers: bytes) -> Iterator[Answer]:
    predictions, problems = words["predictions"], dict(words["problems"])
    values = array("d", numbers)
    width = len(values) // len(predictions)
    for index, prediction in enumerate(predictions):
        if index in problems:
            yield first + index, "", 0.0, 0.0, [], problems[index]
        else:
            value, confidence, *outputs = values[index * width : (index + 1) * width]
            yield first + index, prediction, value, confidence, outputs, ""
