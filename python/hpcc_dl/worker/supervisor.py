"""Imports the frameworks once, and forks a process for each job. It never touches a GPU."""

import gc
import json
import mmap
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hpcc_dl import __version__
from hpcc_dl.embed import launch, wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.worker.process import Process, name_this_process

_WARM_JOB = "score"
_WARM_SECONDS = 60.0
_PUBLISHED_SECONDS = 24 * 3600.0  # nothing tells when a query has been withdrawn
_LOADING_SECONDS = 600.0
_HELLO_SECONDS = 5.0


class Supervisor:
    def __init__(self, listener: socket.socket, path: Path) -> None:
        self._listener, self._path = listener, path
        self._idle_seconds = float(os.environ.get("HPCC_DL_IDLE_SECONDS", "600"))
        self._processes: list[Process] = []
        self._busy = mmap.mmap(-1, 1)  # how many jobs are running, for them all to read
        self._serve: Callable[[socket.socket], None] | None = None
        self._fault = ""

    def serve(self) -> None:
        """Returns once no job has come for a while."""
        name_this_process("dl-supervisor")
        self._import_jobs()
        last_active = time.monotonic()
        while True:
            if self._handle_next() or any(p.caller or p.publisher for p in self._processes):
                last_active = time.monotonic()
            for process in expired(self._processes):
                self._end(process)
            is_idle = time.monotonic() - last_active > self._idle_seconds
            if (is_idle or self._fault) and self._withdraw():
                return

    def _import_jobs(self) -> None:
        try:
            from hpcc_dl.worker import serving
        except Exception as error:  # whatever it is, the callers who are waiting must be told
            self._fault = f"The DeepLearning runtime cannot start: {error!r}. {launch.REINSTALL}"
            return
        self._serve = partial(serving.serve, running_jobs=lambda: self._busy[0])
        gc.freeze()  # or each fork's first collection would copy every page of every module

    def _handle_next(self) -> bool:
        """Waits a moment for something to happen, and says whether it did."""
        handlers: dict[int, Callable[[], None]] = {self._listener.fileno(): self._accept}
        for process in self._processes:
            handlers[process.channel.fileno()] = partial(self._hear, process)
            if process.caller:  # it sends nothing after its hello, so this means that it has gone
                handlers[process.caller.fileno()] = partial(self._abandoned, process)
        ready = wire.readable(handlers, seconds=0.5)
        if ready:
            # One at a time, as handlers close sockets. New callers are last, to find warm jobs.
            handlers[max(ready, key=lambda descriptor: descriptor != self._listener.fileno())]()
        self._count_jobs()
        return bool(ready)

    def _accept(self) -> None:
        caller, _ = self._listener.accept()
        try:
            caller.settimeout(_HELLO_SECONDS)
            message, (descriptor,), _, _ = socket.recv_fds(caller, 4096, 1)
            with socket.socket(fileno=descriptor) as line:
                hello = json.loads(wire.decode(message).payload)
                if self._serve is None:
                    raise OSError(self._fault)
                wire.send(caller, Kind.HELLO, json.dumps({"version": __version__}).encode())
                if hello["version"] != __version__:
                    raise OSError("The versions differ.")
                job, model = hello["job"], hello["model"]
                process = self._free(job, model) or self._fork(job, self._serve, [caller, line])
                process.hand(line, caller, model, hello["is_published"])
        except (OSError, ValueError, LookupError) as error:
            _part_with(caller, str(error))

    def _free(self, job: str, model: str | None) -> Process | None:
        """The one that last had this model, so that those which a burst has left can expire."""
        free = [p for p in self._processes if p.job == job and not p.caller]
        if own := [process for process in free if process.model == model]:
            return max(own, key=lambda process: (not process.unfinished, process.last_used))
        return next((process for process in free if not process.publisher), None)

    def _fork(
        self, job: str, serve: Callable[[socket.socket], None], held: list[socket.socket]
    ) -> Process:
        for process in self._processes:
            held += [process.channel, process.caller] if process.caller else [process.channel]
        self._processes.append(Process(job, serve, [self._listener, *held]))
        return self._processes[-1]

    def _hear(self, process: Process) -> None:
        has_finished = False
        with suppress(ConnectionError):
            has_finished = bool(process.channel.recv(1))
        if not has_finished or process.job != _WARM_JOB:
            self._end(process)
            return
        process.unfinished -= 1
        if not process.unfinished:
            process.loading_since = None
            process.part_from_caller()

    def _abandoned(self, process: Process) -> None:
        """A model must come to be loaded even if that takes longer than a request may wait."""
        since = process.loading_since
        if process.publisher and since and time.monotonic() - since < _LOADING_SECONDS:
            process.part_from_caller()
        else:
            self._end(process)

    def _end(self, process: Process) -> None:
        self._processes.remove(process)
        how = process.end()
        if process.caller:
            _part_with(process.caller, how)

    def _count_jobs(self) -> None:
        self._busy[0] = min(255, sum(process.caller is not None for process in self._processes))

    def _withdraw(self) -> bool:
        """Removes the socket, unless a caller has just reached it."""
        with suppress(FileNotFoundError), launch.locked(self._path.parent):
            if wire.readable([self._listener.fileno()], seconds=0):
                return False
            self._path.unlink()
        return True


def expired(processes: list[Process]) -> list[Process]:
    """Those that have been idle too long. Each published model keeps one for longer."""

    def has_expired(process: Process) -> bool:
        idle = time.monotonic() - process.last_used
        if process.caller or idle < _WARM_SECONDS:
            return False
        is_served = process.publisher and Path(f"/proc/{process.publisher}").exists()
        latest = max(other.last_used for other in processes if other.model == process.model)
        return not (is_served and process.last_used == latest and idle < _PUBLISHED_SECONDS)

    return list(filter(has_expired, processes))


def _part_with(caller: socket.socket, why: str) -> None:
    with caller, suppress(OSError):
        wire.send(caller, Kind.ERROR, why.encode())
