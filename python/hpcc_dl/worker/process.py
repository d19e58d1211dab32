"""A job's process, as the supervisor holds it."""

import ctypes
import os
import signal
import socket
import struct
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from hpcc_dl import machine

_PR_SET_NAME = 15


def name_this_process(name: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode())


def process_at(connection: socket.socket) -> int:
    """The id of the process at the other end."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack_from("i", credentials)[0]


class Call(NamedTuple):
    """A job that a platform's process has asked for."""

    caller: socket.socket  # to the supervisor
    line: socket.socket  # to the job's process
    job: str
    model: str | None  # the version to score with
    publisher: int | None  # the id of Roxie's process, for a published query
    arrived: float


class Process:
    """A fork of the supervisor, which runs a job for each socket that it is handed."""

    def __init__(
        self, job: str, serve: Callable[[socket.socket], None], not_its_own: Iterable[socket.socket]
    ) -> None:
        self.job = job
        self.caller: socket.socket | None = None  # the control socket of the job in progress
        self.is_busy = self.is_loading = False  # it is loading until it has once used its model
        self.since = time.monotonic()  # when it last got a caller, or lost one
        self.model: str | None = None
        self.publisher: int | None = None
        # The process writes a byte here after each job, and its end closes when it dies.
        self.channel, theirs = socket.socketpair()
        self.pid = os.fork()
        if self.pid == 0:
            _live(job, serve, theirs, [self.channel, *not_its_own])
        theirs.close()

    def hand(self, call: Call) -> None:
        self.caller, self.is_busy, self.since = call.caller, True, time.monotonic()
        self.is_loading, self.model = call.model != self.model, call.model
        self.publisher = call.publisher or self.publisher
        with call.line, suppress(ConnectionError):  # it has just died, which the channel will show
            socket.send_fds(self.channel, [b"."], [call.line.fileno()])

    def part_from_caller(self) -> None:
        if self.caller:
            self.caller.close()
        self.caller, self.since = None, time.monotonic()

    def end(self) -> str:
        """Kills the process if it still lives, and says how it ended."""
        os.kill(self.pid, signal.SIGKILL)
        self.channel.close()
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        how = (
            f"exited with status {code}"
            if code >= 0
            else f"was killed by signal {-code} ({signal.strsignal(-code)})"
        )
        hint = " The system does that when memory runs out." if code == -signal.SIGKILL else ""
        return f"The {self.job} job's process ({self.pid}) on {socket.gethostname()} {how}.{hint}"


def _live(
    job: str,
    serve: Callable[[socket.socket], None],
    channel: socket.socket,
    not_its_own: list[socket.socket],
) -> NoReturn:
    try:
        machine.die_with_parent()
        name_this_process(f"dl-{job}")
        with suppress(OSError):  # so that the system, short of memory, kills this and not Thor
            Path("/proc/self/oom_score_adj").write_text("1000")
        for inherited in not_its_own:
            inherited.close()
        while descriptors := socket.recv_fds(channel, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as line:
                serve(line)
            channel.sendall(b".")
    finally:
        os._exit(1)
