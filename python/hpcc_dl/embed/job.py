"""The platform's end of one job."""

import json
import math
import socket
import struct
import time
import weakref
from contextlib import suppress
from typing import Any, Dict, Generator, Iterator, NoReturn, Optional, TypeVar

from hpcc_dl import __version__
from hpcc_dl.embed import launch, wire
from hpcc_dl.embed.aborts import AbortWatch
from hpcc_dl.embed.wire import Frame, Kind
from hpcc_dl.errors import DeepLearningError, WorkerError

TICK_SECONDS = 1.0
_LEAVING_SECONDS = 5.0

Tick = TypeVar("Tick")


class Job:
    """Holds two sockets: one to the job's process, and one to the supervisor.

    The supervisor kills the process when its socket closes, and tells why the process died.
    The platform notices an abort only between rows, so every wait yields `tick` each second.
    """

    def __init__(self, request: Dict[str, Any], seconds: Optional[float] = None) -> None:
        """The job fails after `seconds`."""
        self._request, self._abort, self._seconds = request, AbortWatch(), seconds
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._control = launch.connect()
        self._line, theirs = socket.socketpair()
        # The platform ends an activity by dropping its iterator, and with it this object.
        for connection in (self._line, self._control):
            weakref.finalize(self, connection.close)
        if seconds:  # for a process that stalls in the middle of a frame
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                limit = struct.pack("ll", math.ceil(seconds), 0)
                self._line.setsockopt(socket.SOL_SOCKET, option, limit)
        hello = {name: request.get(name) for name in ("job", "model", "is_published")}
        text = json.dumps(dict(hello, version=__version__)).encode()
        with theirs:
            passed = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", theirs.fileno()))
            self._control.sendmsg([wire.encode(Kind.HELLO, text)], [passed])

    def start(self, tick: Tick) -> Iterator[Tick]:
        yield from self._waiting(self._control, tick)
        version = json.loads(self._from_supervisor())["version"]
        if version != __version__:
            raise WorkerError(
                f"This process has loaded version {__version__} of the DeepLearning runtime, and "
                f"version {version} has since been installed. Restart Thor and Roxie."
            )
        self.send(Kind.REQUEST, json.dumps(self._request).encode())

    def send(self, kind: Kind, *pieces: bytes) -> None:
        self._abort.check()
        try:
            wire.send(self._line, kind, *pieces)
        except BlockingIOError:
            self._time_out()
        except ConnectionError:
            while True:  # until the job's last frame raises its error
                self._read()

    def send_part(self, row: Any) -> None:
        self.send(Kind.PART, *wire.part(row.part, row.bytes))

    def send_block(self, row: Any) -> None:
        self.send(Kind.BLOCK, *wire.block(row.ordinal, row.sizes, row.bytes))

    def receive(self, tick: Tick) -> Generator[Tick, None, Frame]:
        yield from self._waiting(self._line, tick)
        return self._read()

    def finish(self) -> None:
        """Lets the process end the job itself, and so stay warm if it scores."""
        self._line.close()
        wire.readable([self._control.fileno()], _LEAVING_SECONDS)

    def _waiting(self, connection: socket.socket, tick: Tick) -> Iterator[Tick]:
        while time.monotonic() < self._deadline:
            self._abort.check()
            left = max(0.0, self._deadline - time.monotonic())
            if wire.readable([connection.fileno()], min(TICK_SECONDS, left)):
                return
            yield tick
        self._time_out()

    def _time_out(self) -> NoReturn:
        self._control.close()
        self._line.close()
        raise WorkerError(f"The model gave no answer within the limit of {self._seconds:g} s.")

    def _read(self) -> Frame:
        try:
            frame = wire.receive(self._line)
        except BlockingIOError:
            self._time_out()
        except ConnectionError:
            raise WorkerError(self._from_supervisor().decode()) from None
        if frame.kind == Kind.ERROR:
            if "model" in self._request:
                self.finish()  # or one bad request would cost the next its loaded model
            raise DeepLearningError(frame.payload.decode())
        return frame

    def _from_supervisor(self) -> bytes:
        with suppress(ConnectionError):
            frame = wire.receive(self._control)
            if frame.kind == Kind.ERROR:
                raise WorkerError(frame.payload.decode())
            return frame.payload
        raise WorkerError("The DeepLearning supervisor was stopped, and the job with it.")
