"""What the EMBED in ECL/Internal/scoring.ecl calls."""

import json
import math
from array import array
from itertools import chain, islice
from typing import Any, Dict, Generator, Iterable, Iterator, List, Tuple

from hpcc_dl.embed import served
from hpcc_dl.embed.inputs import Pushed, Stage, checked, in_turn
from hpcc_dl.embed.job import Job
from hpcc_dl.embed.served import VERSION_BYTES
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import OptionError

Answer = Tuple[int, str, float, float, List[float], str, str]

_NO_ANSWER: Answer = (0, "", 0.0, 0.0, [], "", "")
# A group is bounded by its own bytes, by its rows, and by the bytes of its answers.
_GROUP_BYTES, _GROUP_ROWS, _ANSWER_BYTES = 4 * 2**20, 8_192, 16 * 2**20


def score(request: str, model: Iterable[Any], data: Iterable[Any]) -> Iterator[Answer]:
    """Answers for each of this worker's rows, in order.

    The model's parts come last first, after any part 0. Its version is at its end, and the rest is
    never read if a process has that version loaded. A served model's only part is its version.
    """

    def stages() -> Iterator[Stage]:
        yield from _Scoring(checked(request)).stages(iter(model), iter(data))

    return in_turn(stages(), lambda message: (0, "", 0.0, 0.0, [], message, ""))


class _Scoring:
    """A job that answers a group of blocks at a time. A worker with no rows never starts it."""

    _job: Job

    def __init__(self, request: Dict[str, Any]) -> None:
        self._request, options = request, request["options"]
        self._seconds = options.pop("seconds", None)
        self._is_published = bool(options.pop("published", False))
        if self._seconds is not None and not 0 < self._seconds < math.inf:
            raise OptionError(f"seconds: expected a number above 0, received {self._seconds}.")
        self._parts: List[Any] = []
        self._is_loaded = False
        self._group: List[Any] = []
        self._group_bytes = 0
        self._most_rows = 1  # until the first answers show their size
        self._first = 0  # the ordinal of the group's first row; 0 while it has none
        self._awaited = 0  # and that of the group that the job is working on

    def stages(self, model: Iterator[Any], data: Iterator[Any]) -> Iterator[Stage]:
        read = -1
        while read < len(self._parts) and len(self._version()) < VERSION_BYTES:
            read = len(self._parts)
            yield Pushed(islice(model, 1), self._keep_part)
        if self._request["options"].get("wanted") == "overview":
            yield Pushed(model, self._keep_part)
            yield from self._with_model(model)
            yield self._overview()
            return
        yield Pushed(islice(data, 2), self._keep_block)  # the header, and the first rows
        if self._first:
            yield from self._with_model(model)
            yield Pushed(data, self._take_block)
            yield self._finish()

    def _with_model(self, unread: Iterator[Any]) -> Iterator[Stage]:
        yield self._start()
        if not self._is_loaded:
            permission = [row for row in self._parts if not row.part]
            kept = served.parts(self._version())
            rows = chain(permission, kept) if kept else chain(self._parts, unread)
            yield Pushed(rows, self._send_part)
            self._job.send(Kind.END)

    def _keep_part(self, row: Any) -> Iterable[Answer]:
        self._parts.append(row)
        return ()

    def _send_part(self, row: Any) -> Iterable[Answer]:
        self._job.send_part(row)
        return ()

    def _version(self) -> bytes:
        ends = (row.bytes[-VERSION_BYTES:] for row in reversed(self._parts))
        return b"".join(ends)[-VERSION_BYTES:]

    def _start(self) -> Iterator[Answer]:
        claim = {
            "model": self._version().decode("latin-1"),
            "allows_code": any(row.part == 0 for row in self._parts),
            "is_published": self._is_published,
        }
        self._job = Job({**self._request, **claim}, self._seconds)
        yield from self._job.start(_NO_ANSWER)
        self._is_loaded = json.loads((yield from self._job.receive(_NO_ANSWER)).payload)[
            "is_loaded"
        ]

    def _overview(self) -> Iterator[Answer]:
        text = (yield from self._job.receive(_NO_ANSWER)).payload.decode()
        self._job.finish()
        served.keep(self._version(), self._parts, text)
        yield 1, "", 0.0, 0.0, [], "", self._version().decode()

    def _keep_block(self, row: Any) -> Iterable[Answer]:
        self._group.append(row)
        self._group_bytes += len(row.bytes)
        self._first = self._first or row.ordinal
        return ()

    def _take_block(self, row: Any) -> Iterator[Answer]:
        self._keep_block(row)
        if self._group_bytes >= _GROUP_BYTES or row.ordinal - self._first >= self._most_rows:
            yield from (yield from self._exchange())

    def _finish(self) -> Iterator[Answer]:
        if self._first:
            yield from (yield from self._exchange())
        last = yield from self._exchange()  # an empty group ends the job
        self._job.finish()  # first, as a query that takes one row reads no further
        yield from last

    def _exchange(self) -> Generator[Answer, None, Iterable[Answer]]:
        """Hands the job the next group to work on, and returns the last one's answers."""
        answers: Iterable[Answer] = ()
        if self._awaited:
            text = (yield from self._job.receive(_NO_ANSWER)).payload
            numbers = (yield from self._job.receive(_NO_ANSWER)).payload
            words = json.loads(text)
            answers = _answers(self._awaited, words, numbers)
            fitting = _ANSWER_BYTES * len(words["predictions"]) // (len(text) + len(numbers))
            self._most_rows = min(_GROUP_ROWS, max(1, fitting))
        for block in self._group:
            self._job.send_block(block)
        self._job.send(Kind.END)
        self._awaited, self._first, self._group, self._group_bytes = self._first, 0, [], 0
        return answers


def _answers(first: int, words: Dict[str, Any], numbers: bytes) -> Iterator[Answer]:
    predictions, problems = words["predictions"], dict(words["problems"])
    details = words["details"] or [""] * len(predictions)
    values = array("d", numbers)
    width = len(values) // len(predictions)
    for index, prediction in enumerate(predictions):
        if index in problems:
            yield first + index, "", 0.0, 0.0, [], problems[index], ""
        else:
            value, confidence, *outputs = values[index * width : (index + 1) * width]
            yield first + index, prediction, value, confidence, outputs, "", details[index]
