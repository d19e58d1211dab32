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
from typing import NoReturn

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15


def name_this_process(name: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode())


class Process:
    """A fork of the supervisor, which runs a job for each socket that it is handed."""

    def __init__(
        self, job: str, serve: Callable[[socket.socket], None], not_its_own: Iterable[socket.socket]
    ) -> None:
        self.job = job
        self.caller: socket.socket | None = None  # the control socket of the job in progress
        self.unfinished = 0  # more than one where a caller has left a model loading
        self.last_used = time.monotonic()
        self.model: str | None = None  # the version that it has loaded, or is loading
        self.loading_since: float | None = None
        self.publisher: int | None = None  # the id of the Roxie whose query has that model
        # The process writes a byte here after each job, and its end closes when it dies.
        self.channel, theirs = socket.socketpair()
        self.pid = os.fork()
        if self.pid == 0:
            _live(job, serve, theirs, [self.channel, *not_its_own])
        theirs.close()

    def hand(
        self, line: socket.socket, caller: socket.socket, model: str | None, is_published: bool
    ) -> None:
        self.caller, self.last_used = caller, time.monotonic()
        self.unfinished += 1
        if model != self.model:
            self.model, self.loading_since = model, time.monotonic()
        if is_published:
            credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            (self.publisher,) = struct.unpack_from("i", credentials)
        with suppress(ConnectionError):  # it has just died, which the channel will show
            socket.send_fds(self.channel, [b"."], [line.fileno()])

    def part_from_caller(self) -> None:
        if self.caller:
            self.caller.close()
        self.caller, self.last_used = None, time.monotonic()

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
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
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
