"""A job's process, as the supervisor holds it."""

import ctypes
import os
import signal
import socket
import struct
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO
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


class Work(NamedTuple):
    """What a process runs. The supervisor imports these only once it is listening."""

    take_cores: Callable[[socket.socket], None]
    serve: Callable[[socket.socket], list[int]]
    load_copy: Callable[[int], None]


class Process:
    """A fork of the supervisor, which runs a job for each socket that it is handed."""

    def __init__(
        self,
        job: str,
        work: Work,
        not_its_own: Iterable[socket.socket | FileIO],
        like: "Process | None" = None,
    ) -> None:
        """A spare is `like` another process, and loads that one's model before it takes a job."""
        self.job = job
        self.caller: socket.socket | None = None  # the control socket of the job in progress
        self.is_busy = self.is_loading = bool(like)  # it is loading until it has used its model
        self.since = time.monotonic()  # when it last got a caller, or lost one
        self.model: str | None = like.model if like else None
        self.publisher: int | None = like.publisher if like else None
        self.copy: FileIO | None = like.copy if like else None  # of a published model
        # The process writes a byte here after each job, and its end closes when it dies.
        self.channel, theirs = socket.socketpair()
        self.pid = os.fork()
        if self.pid == 0:
            _live(job, work, theirs, [self.channel, *not_its_own], self.copy)
        theirs.close()

    def hand(self, call: Call) -> None:
        self.is_loading = not self.is_for(call)
        self.caller, self.is_busy, self.since = call.caller, True, time.monotonic()
        self.model, self.publisher = call.model, call.publisher
        with call.line, suppress(ConnectionError):  # it has just died, which the channel will show
            socket.send_fds(self.channel, [b"."], [call.line.fileno()])

    def is_for(self, call: Call) -> bool:
        """A workunit never takes a published query's process, where it could stay for hours."""
        return self.model == call.model and bool(self.publisher) == bool(call.publisher)

    def has_finished(self) -> bool:
        """Reads the channel. If it has not, it has died."""
        with suppress(ConnectionError):
            word, copies, _, _ = socket.recv_fds(self.channel, 1, 1)
            self.copy = FileIO(copies[0]) if copies else self.copy
            return bool(word)
        return False

    def part_from_caller(self) -> None:
        if self.caller:
            self.caller.close()
        self.caller, self.since = None, time.monotonic()

    def resident_pages(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_bytes().split()[1])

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
    work: Work,
    channel: socket.socket,
    not_its_own: list[socket.socket | FileIO],
    copy: FileIO | None,
) -> NoReturn:
    try:
        machine.die_with_parent()
        name_this_process(f"dl-{job}")
        with suppress(OSError):  # so that the system, short of memory, kills this and not Thor
            Path("/proc/self/oom_score_adj").write_text("1000")
        for inherited in not_its_own:
            if inherited is not copy:
                inherited.close()
        if copy:
            with copy:
                work.load_copy(copy.fileno())
            channel.sendall(b".")
        while descriptors := socket.recv_fds(channel, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as line:
                work.take_cores(line)
                copies = work.serve(line)
            socket.send_fds(channel, [b"."], copies)
            for sent in copies:
                os.close(sent)
    finally:
        os._exit(1)
