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
            if self._handle_next() or any(process.caller for process in self._processes):
                last_active = time.monotonic()
            for process in self._processes[:]:
                if not process.caller and time.monotonic() - process.idle_since > _WARM_SECONDS:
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
                handlers[process.caller.fileno()] = partial(self._end, process)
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
                self._process_for(hello["job"], self._serve, [caller, line]).hand(line, caller)
        except (OSError, ValueError, LookupError) as error:
            _part_with(caller, str(error))

    def _process_for(
        self, job: str, serve: Callable[[socket.socket], None], held: list[socket.socket]
    ) -> Process:
        for process in self._processes:
            if process.job == job and not process.caller:
                return process
        for process in self._processes:
            held += [process.channel, process.caller] if process.caller else [process.channel]
        self._processes.append(Process(job, serve, [self._listener, *held]))
        return self._processes[-1]

    def _hear(self, process: Process) -> None:
        has_finished = False
        with suppress(ConnectionError):
            has_finished = bool(process.channel.recv(1))
        if has_finished and process.caller and process.job == _WARM_JOB:
            process.caller.close()
            process.caller, process.idle_since = None, time.monotonic()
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


def _part_with(caller: socket.socket, why: str) -> None:
    with caller, suppress(OSError):
        wire.send(caller, Kind.ERROR, why.encode())
