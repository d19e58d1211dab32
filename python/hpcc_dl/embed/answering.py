"""What the EMBED in ECL/Internal/scoring.ecl calls."""

import json
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from hpcc_dl.embed.inputs import checked, pushed
from hpcc_dl.embed.job import Job
from hpcc_dl.embed.wire import Kind

Answer = tuple[int, str, float, float, list[float], str]

_NO_ANSWER: Answer = (0, "", 0.0, 0.0, [], "")
# A group is bounded by its own bytes, by its rows, and by the bytes of its answers.
_GROUP_BYTES, _GROUP_ROWS, _ANSWER_BYTES = 4 * 2**20, 8_192, 16 * 2**20


def score(request: str, model: Iterable[Any], data: Iterable[Any]) -> Iterator[Answer]:
    """Answers for each of this worker's rows, in order."""
    job = _Scoring(checked(request))
    return chain(pushed(model, job.take_part), pushed(data, job.take_block), job.finish())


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
