"""What the bundle's two EMBEDs call."""

import json
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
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
_GROUP_BYTES, _GROUP_ROWS = 4 * 2**20, 8_192


def run(
    rank: int,
    request_text: str,
    model: Iterable[Any],
    validation: Iterable[Any],
    data: Iterable[Any],
) -> Iterator[Event]:
    """Runs a job on the first worker, where ECL has gathered its inputs."""
    if rank != 0:
        # The inputs are empty here, but the first worker gets its rows only while all are read.
        for _ in chain(model, validation, data):
            pass
        return
    request = _checked(request_text)
    with closing(Job(request["job"])) as job:
        yield from job.start(request, _NO_EVENT)
        job.send_model(model)
        for blocks in (validation, data):
            yield from _send_blocks(job, blocks, _NO_EVENT)
        while (frame := (yield from job.receive(_NO_EVENT))).kind != Kind.END:
            if frame.kind == Kind.PART:
                (number,) = NUMBER.unpack_from(frame.payload)
                yield "part", number, "", bytearray(frame.payload[NUMBER.size :])
            else:
                yield frame.kind.name.lower(), 0, frame.payload.decode(), bytearray()
        job.finish()


def score(request_text: str, model: Iterable[Any], data: Iterable[Any]) -> Iterator[Answer]:
    """Answers for each of this worker's rows, in order."""
    request, parts, blocks = _checked(request_text), list(model), iter(data)
    header = next(blocks, None)
    groups = _groups(block for block in blocks if block.ordinal != 0)
    group = next(groups, None)
    if group is None:
        return
    with closing(Job(request["job"])) as job:
        yield from job.start(request, _NO_ANSWER)
        job.send_model(parts)
        job.send_block(header)
        yield from _send_blocks(job, group, _NO_ANSWER)
        while group is not None:
            first, group = group[0].ordinal, next(groups, None)
            words = json.loads((yield from job.receive(_NO_ANSWER)).payload)
            numbers = (yield from job.receive(_NO_ANSWER)).payload
            # The job works on the next group while these rows go to the platform.
            yield from _send_blocks(job, group or [], _NO_ANSWER)
            yield from _answers(first, words, numbers)
        job.finish()


def _checked(request_text: str) -> dict[str, Any]:
    request: dict[str, Any] = json.loads(request_text)
    if request["version"] != __version__:
        raise WorkerError(
            f"The DeepLearning bundle is version {request['version']}, and its runtime on this "
            f"node is version {__version__}. {REINSTALL}"
        )
    return request


def _send_blocks(job: Job, blocks: Iterable[Any], tick: Tick) -> Iterator[Tick]:
    ticked = time.monotonic()
    for block in blocks:
        job.send_block(block)
        if time.monotonic() - ticked > TICK_SECONDS:
            yield tick
            ticked = time.monotonic()
    job.send(Kind.END)


def _groups(blocks: Iterable[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for block in blocks:
        group.append(block)
        size += len(block.bytes)
        if size >= _GROUP_BYTES or block.ordinal - group[0].ordinal >= _GROUP_ROWS:
            yield group
            group, size = [], 0
    if group:
        yield group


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
