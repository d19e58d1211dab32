"""The platform's process, as a job sees it."""

import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, NoReturn

from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import ModelError
from hpcc_dl.jobs import results
from hpcc_dl.models import model as stored
from hpcc_dl.records.columns import Array
from hpcc_dl.records.ecl import packed

_PARTS_A_MODEL = 2**24  # where a job takes several, each one's parts start at a multiple of this
_ROWS_A_PART = 4_096
_LEAVE = 0  # the number of the empty part that lets a model's source run


class SentModel(NamedTuple):
    content: bytes
    allows_code: bool

    def open(self) -> stored.Model:
        return stored.from_bytes(self.content, self.allows_code)


class Caller:
    """It is also the `Listener` of training."""

    def __init__(self, line: socket.socket) -> None:
        self.line, self.started = line, time.perf_counter()
        self._saying = threading.Lock()

    def model(self) -> SentModel:
        return _joined(sorted(map(wire.read_part, self._stream())))

    def models(self) -> list[SentModel]:
        parts = sorted(map(wire.read_part, self._stream()))
        return [
            _joined([(number % _PARTS_A_MODEL, content) for number, content in own])
            for _, own in groupby(parts, lambda part: part[0] // _PARTS_A_MODEL)
        ]

    def blocks(self) -> Iterator[packed.Block]:
        return (packed.Block(*wire.read_block(payload)) for payload in self._stream())

    def say(self, kind: Kind, text: str) -> None:
        with self._saying:
            wire.send(self.line, kind, text.encode(errors="replace"))

    def result(self, found: Any) -> None:
        self.say(Kind.RESULT, results.for_ecl(found))

    def give(self, model: stored.Model) -> None:
        content = stored.to_bytes(model)
        self.result(results.overview(model) | {"version": stored.version(content)})
        for number, piece in stored.parts(content):
            wire.send(self.line, Kind.PART, *wire.part(number, piece))
        if model.carries_code:  # which has just run, by the caller's leave
            wire.send(self.line, Kind.PART, *wire.part(_LEAVE, b""))

    def give_rows(self, arrays: Iterable[Array]) -> None:
        """Rows of a fixed size, which ECL cuts out of each part."""
        for rows in arrays:
            for start in range(0, len(rows), _ROWS_A_PART):
                piece = rows[start : start + _ROWS_A_PART].tobytes()
                wire.send(self.line, Kind.PART, *wire.part(1, piece))

    def step(self, done: int, total: int) -> None:
        """A workunit's log has no place for a progress bar."""

    def note(self, text: str) -> None:
        self.say(Kind.NOTE, text)

    def detail(self, text: str) -> None:
        """A line for every epoch would bury the warnings."""

    def warn(self, text: str) -> None:
        self.say(Kind.WARNING, text)

    def abandon(self, fault: str) -> NoReturn:
        try:
            self.say(Kind.ERROR, fault)
        finally:
            os._exit(1)

    def _stream(self) -> Iterator[bytes]:
        while (frame := wire.receive(self.line)).kind != Kind.END:
            yield frame.payload


def _joined(parts: list[tuple[int, bytes]]) -> SentModel:
    numbers = [number for number, _ in parts if number != _LEAVE]
    if len(set(numbers)) < len(numbers):
        raise ModelError("Expected the rows of one model, received those of several.")
    return SentModel(b"".join(content for _, content in parts), len(numbers) < len(parts))
