"""Runs a job for the platform: reads its request and inputs from a socket, and answers there."""

import json
import os
import socket
import struct
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import NUMBER, Kind
from hpcc_dl.errors import DeepLearningError, ModelError
from hpcc_dl.models import model as stored
from hpcc_dl.records import packed
from hpcc_dl.records.describe import describe
from hpcc_dl.records.layout import parse
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records
from hpcc_dl.training import devices, legacy
from hpcc_dl.training.settings import EvaluateOptions, FitOptions, ScoreOptions
from hpcc_dl.worker import fitting, reports, scoring

_PART_BYTES = 2**20
_warm: dict[tuple[str, ScoreOptions], scoring.Scorer] = {}  # the last model that was scored with


def serve(line: socket.socket, running_jobs: Callable[[], int]) -> None:
    caller = _Caller(line)
    with suppress(ConnectionError):  # the workunit has ended, and nobody is left to tell
        try:
            request = json.loads(wire.receive(line).payload)
            _take_the_callers_cores(line)
            if request["job"] == "score":
                _score(caller, request, running_jobs)
            else:
                _run(caller, request)
        except DeepLearningError as error:
            caller.say(Kind.ERROR, str(error))
        except Exception:
            caller.say(Kind.ERROR, f"The job failed unexpectedly.\n{traceback.format_exc()}")


def _take_the_callers_cores(line: socket.socket) -> None:
    """Thor pins each worker to some cores, and the supervisor has those of its first caller."""
    (pid,) = struct.unpack_from("i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    with suppress(OSError):  # they are in different containers
        os.sched_setaffinity(0, os.sched_getaffinity(pid))


class _Caller:
    """The platform's process. It is also the `Listener` of training."""

    def __init__(self, line: socket.socket) -> None:
        self.line, self.started = line, time.perf_counter()

    def model(self) -> bytes:
        parts = sorted(
            (NUMBER.unpack_from(part)[0], part[NUMBER.size :]) for part in self._stream()
        )
        if len({number for number, _ in parts}) < len(parts):
            raise ModelError("Expected the rows of one model, received those of several.")
        return b"".join(content for _, content in parts)

    def blocks(self) -> Iterator[packed.Block]:
        for payload in self._stream():
            (first,), (length,) = (
                NUMBER.unpack_from(payload),
                NUMBER.unpack_from(payload, NUMBER.size),
            )
            start = 2 * NUMBER.size
            yield packed.Block(first, payload[start : start + length], payload[start + length :])

    def say(self, kind: Kind, text: str) -> None:
        wire.send(self.line, kind, text.encode(errors="replace"))

    def result(self, found: Any) -> None:
        self.say(Kind.RESULT, reports.for_ecl(found))

    def give(self, model: stored.Model) -> None:
        self.result(reports.overview(model))
        content = stored.to_bytes(model)
        for number, start in enumerate(range(0, len(content), _PART_BYTES), 1):
            wire.send(
                self.line, Kind.PART, NUMBER.pack(number), content[start : start + _PART_BYTES]
            )

    def step(self, done: int, total: int) -> None:
        """A workunit's log has no place for a progress bar."""

    def note(self, text: str) -> None:
        self.say(Kind.NOTE, text)

    def warn(self, text: str) -> None:
        self.say(Kind.WARNING, text)

    def _stream(self) -> Iterator[bytes]:
        while (frame := wire.receive(self.line)).kind != Kind.END:
            yield frame.payload


def _run(caller: _Caller, request: dict[str, Any]) -> None:
    job, options, content = request["job"], request["options"], caller.model()
    validation = packed.read_blocks(list(caller.blocks()))
    given = packed.read_blocks(caller.blocks())
    data = given or Records(Selection(), [])
    if job in ("fit", "train"):
        settings = FitOptions.of(options) if job == "fit" else legacy.fit_options(**options)
        start_from = stored.from_bytes(content) if content else None
        network, workunit = request["network"] or "", request["workunit"] or ""
        caller.give(fitting.fit(network, data, settings, caller, validation, start_from, workunit))
    elif job == "evaluate":
        scorer = scoring.Scorer(stored.from_bytes(content), EvaluateOptions.of(options))
        caller.result(reports.evaluation(scorer.evaluate(data)))
    elif job == "inspect":
        caller.result(reports.overview(stored.from_bytes(content)))
    elif job == "threshold":
        threshold = EvaluateOptions.of(options).threshold
        caller.give(scoring.with_threshold(stored.from_bytes(content), threshold))
    elif job == "summary":
        caller.result({"layers": fitting.preview(request["network"] or "", given)})
    elif job == "describe":
        caller.result({"fields": describe(data)})
    else:
        raise LookupError(job)
    wire.send(caller.line, Kind.END)


def _score(caller: _Caller, request: dict[str, Any], running_jobs: Callable[[], int]) -> None:
    """Answers each group of blocks that an END closes, until an empty one."""
    as_one_hot = request["options"].pop("one_hot", False)
    options, content = ScoreOptions.of(request["options"]), caller.model()
    key = stored.verify(content), options
    if key not in _warm:
        _warm.clear()
        _warm[key] = scoring.Scorer(stored.from_bytes(content), options)
    scorer = _warm[key]
    header, *group = caller.blocks()
    layout = parse(packed.read_header(header)[0])
    while group:
        devices.share_cores(running_jobs())
        scored = scorer.score(packed.join(layout, group), options.bad_rows == "keep")
        prediction, value, confidence, outputs = scored.answers
        if as_one_hot:
            outputs = scorer.one_hot(outputs)
        words = {"predictions": prediction, "problems": list(scored.problems.items())}
        caller.say(Kind.RESULT, json.dumps(words))
        numbers = np.column_stack([value, confidence, outputs]).astype(np.float64)
        wire.send(caller.line, Kind.ANSWERS, numbers.tobytes())
        group = list(caller.blocks())
