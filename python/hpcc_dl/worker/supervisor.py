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
from io import FileIO
from pathlib import Path

from hpcc_dl import __version__, machine, pod
from hpcc_dl.embed import launch, wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.worker import pool
from hpcc_dl.worker.process import Call, Process, Work, name_this_process, process_at

_WARM_JOB = "score"
_HELLO_SECONDS = 5.0
_WATCH_SECONDS = 0.02  # a job would need 10 GB/s to use up a pod's spare 200 MB between looks
_NEAR_THE_LIMIT = (
    "The {job} job on {host} was ended, as its container was about to run out of memory, which "
    "would stop the platform's process too. Use a smaller batch or network, or give the container "
    "more memory in the Helm chart's values."
)


class Supervisor:
    def __init__(self, listener: socket.socket, path: Path) -> None:
        self._listener, self._path = listener, path
        self._idle_seconds = float(os.environ.get("HPCC_DL_IDLE_SECONDS", "600"))
        self._processes: list[Process] = []
        self._waiting: list[Call] = []
        self._busy = mmap.mmap(-1, 1)  # how many jobs are running, for them all to read
        self._work: Work | None = None
        self._fault = ""

    def serve(self) -> None:
        """Returns once no job has come for a while."""
        name_this_process("dl-supervisor")
        self._import_jobs()
        last_active = time.monotonic()
        while True:
            if self._handle_next() or any(p.caller or p.publisher for p in self._processes):
                last_active = time.monotonic()
            for process in pool.expired(self._processes):
                self._end(process)
            if self._is_watching():
                self._keep_under_the_limit()
            self._hand_out()
            self._busy[0] = min(255, sum(process.is_busy for process in self._processes))
            is_idle = time.monotonic() - last_active > self._idle_seconds
            if (is_idle or self._fault) and self._withdraw():
                return

    def _import_jobs(self) -> None:
        try:
            from hpcc_dl.worker import cores, dispatch, scoring
        except Exception as error:  # whatever it is, the callers who are waiting must be told
            self._fault = f"The DeepLearning runtime cannot start: {error!r}. {launch.REINSTALL}"
            return
        serve = partial(dispatch.serve, running_jobs=lambda: self._busy[0])
        self._work = Work(cores.take_the_callers, serve, scoring.load_copy)
        gc.freeze()  # or each fork's first collection would copy every page of every module

    def _handle_next(self) -> bool:
        """Waits a moment for something to happen, and says whether it did."""
        handlers: dict[int, Callable[[], None]] = {self._listener.fileno(): self._accept}
        for process in self._processes:
            handlers[process.channel.fileno()] = partial(self._hear, process)
            if process.caller:  # it sends nothing after its hello, so this means that it has gone
                handlers[process.caller.fileno()] = partial(self._abandoned, process)
        ready = wire.readable(handlers, _WATCH_SECONDS if self._is_watching() else 0.5)
        if ready:
            # One at a time, as handlers close sockets. New callers are last, to find warm jobs.
            handlers[max(ready, key=lambda descriptor: descriptor != self._listener.fileno())]()
        return bool(ready)

    def _accept(self) -> None:
        caller, _ = self._listener.accept()
        try:
            caller.settimeout(_HELLO_SECONDS)
            message, (descriptor,), _, _ = socket.recv_fds(caller, 4096, 1)
            with socket.socket(fileno=descriptor) as line:
                hello = json.loads(wire.decode(message).payload)
                if self._work is None:
                    raise OSError(self._fault)
                wire.send(caller, Kind.HELLO, json.dumps({"version": __version__}).encode())
                if hello["version"] != __version__:
                    raise OSError("The versions differ.")
                asked = (
                    hello["job"],
                    hello["model"],
                    process_at(caller) if hello["is_published"] else None,
                )
                self._waiting.append(Call(caller, line.dup(), *asked, time.monotonic()))
        except (OSError, ValueError, LookupError) as error:
            _part_with(caller, str(error))

    def _hand_out(self) -> None:
        for call in self._waiting[:]:
            try:
                if wire.readable([call.caller.fileno()], seconds=0):
                    raise OSError("The caller has gone.")
                if process := pool.free_for(call, self._processes):
                    process.hand(call)
                elif not pool.may_load(call, self._processes):
                    continue
                elif loaded := pool.to_copy(call, self._processes):
                    self._fork(call.job, like=loaded)
                    continue  # the call goes to whichever is free first
                else:
                    self._fork(call.job).hand(call)
            except OSError as error:
                _part_with(call.caller, str(error))
                call.line.close()
            self._waiting.remove(call)

    def _fork(self, job: str, like: Process | None = None) -> Process:
        assert self._work
        held: list[socket.socket | FileIO] = [
            self._listener,
            *(end for call in self._waiting for end in (call.caller, call.line)),
        ]
        for process in self._processes:
            held += [own for own in (process.channel, process.caller, process.copy) if own]
        self._processes.append(Process(job, self._work, held, like))
        return self._processes[-1]

    def _hear(self, process: Process) -> None:
        if process.has_finished() and process.job == _WARM_JOB:
            process.is_busy = process.is_loading = False
            process.part_from_caller()
        else:
            self._end(process)

    def _abandoned(self, process: Process) -> None:
        if process.publisher:  # it has a while to finish, as its model is worth keeping
            process.part_from_caller()
        else:
            self._end(process)

    def _is_watching(self) -> bool:
        return pod.is_here() and any(process.is_busy for process in self._processes)

    def _keep_under_the_limit(self) -> None:
        """At its limit, Kubernetes kills every process of a container. Idle ones go first here."""
        if not machine.unused_memory():
            process = max(self._processes, key=lambda one: (not one.is_busy, one.resident_pages()))
            self._end(process, _NEAR_THE_LIMIT.format(job=process.job, host=socket.gethostname()))

    def _end(self, process: Process, why: str = "") -> None:
        self._processes.remove(process)
        how = process.end()
        if process.caller:
            _part_with(process.caller, why or how)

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
