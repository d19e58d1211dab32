"""Starts TensorFlow's process, and passes it requests."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from typing import Any

import torch

from hpcc_dl import errors
from hpcc_dl.errors import OptionError, WorkerError
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array

Arrays = Mapping[str, Array]

_LOG_TAIL = 600
_by_owner: dict[int, "Process"] = {}  # a fork must not use its parent's


def check_installed() -> None:
    if PathFinder.find_spec("tensorflow") is None:
        raise OptionError(
            f"backend: TensorFlow is not installed on {socket.gethostname()}. "
            "Run scripts/install --with tensorflow."
        )


def shared() -> "Process":
    """The one that serves all this job's networks, since starting one takes seconds."""
    found = _by_owner.get(os.getpid())
    if found is None or not found.is_alive:
        found = _by_owner[os.getpid()] = Process()
    return found


class Process:
    def __init__(self) -> None:
        check_installed()
        self.unused: list[int] = []  # networks that it can forget
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed with the process)
        ours, theirs = socket.socketpair()
        with theirs:
            flag = "-I" if sys.flags.isolated else "-P"
            self.child = subprocess.Popen(
                [sys.executable, flag, "-m", __package__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output may be a table of scored rows
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ
                | {
                    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
                    "TF_NUM_INTRAOP_THREADS": str(torch.get_num_threads()),
                },
            )
        self._connection = Connection(ours.detach())
        self._end = weakref.finalize(self, _end, os.getpid(), self.child, self._log)

    @property
    def is_alive(self) -> bool:
        return self.child.poll() is None

    def ask(
        self, request: dict[str, Any], arrays: Arrays, stream: Iterable[Arrays] | None = None
    ) -> tuple[dict[str, Array], Any]:
        """`stream` follows the request, and an empty message follows that."""
        with self._lock:
            unused = [self.unused.pop() for _ in range(len(self.unused))]
            try:
                with suppress(ConnectionError):  # it may have said why before it ended
                    self._connection.send_bytes(
                        serialization.of_arrays(arrays, request | {"unused": unused})
                    )
                    if stream is not None:
                        for part in stream:
                            self._connection.send_bytes(serialization.of_arrays(part))
                        self._connection.send_bytes(b"")
                found, reply = serialization.arrays_in(self._connection.recv_bytes())
            except (EOFError, ConnectionError):
                raise WorkerError(self._why_it_ended()) from None
            except BaseException:
                self._end()  # or it would take the next request for the rest of this one
                raise
            if "error" not in reply:
                return found, reply["result"]
            if stream is not None:
                self._end()
            raise getattr(errors, reply["error"], WorkerError)(reply["message"])

    def _why_it_ended(self) -> str:
        code = self.child.wait()
        self._log.seek(0)
        tail = self._log.read().decode(errors="replace").strip()[-_LOG_TAIL:]
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return f"TensorFlow's process on {socket.gethostname()} {how}. {tail}".strip()


def _end(owner: int, child: "subprocess.Popen[bytes]", log: Any) -> None:
    if os.getpid() == owner:
        child.kill()
        child.wait()
        log.close()
