"""Reads a process's rank and rendezvous from the variables that torchrun or a scheduler set."""

import os
import time
from pathlib import Path

from hpcc_dl.cluster.rendezvous import World, listen
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import OptionError, WorkerError


def world(timeout: float) -> World | None:
    """None for a process that was started alone."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ or _number("WORLD_SIZE") < 2:
        return None
    rank, size, port = _number("RANK"), _number("WORLD_SIZE"), _number("MASTER_PORT")
    host, note = os.environ.get("MASTER_ADDR", ""), os.environ.get("HPCC_DL_RENDEZVOUS")
    if not host or rank >= size:
        raise OptionError(
            f"Expected MASTER_ADDR and a RANK below WORLD_SIZE, received {host!r}, {rank}, {size}."
        )
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun hosts the store
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return World(rank, size, host, port, label=f"hpcc-dl/{attempt}")
    if rank == 0:
        server_socket = listen(host, port)
        host, port = server_socket.getsockname()[:2]
        if note:
            write_whole(Path(note), f"{host}:{port}".encode())
        return World(rank, size, host, port, server_socket)
    if note and not port:
        host, _, number = _awaited(Path(note), timeout).rpartition(":")
        port = int(number)
    return World(rank, size, host, port)


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    if not text.isdecimal():
        raise OptionError(f"{variable}: expected a whole number, received {text!r}.")
    return int(text)


def _awaited(note: Path, timeout: float) -> str:
    until = time.monotonic() + timeout
    # Listing the folder makes a network file system look again.
    while note not in note.parent.iterdir():
        if time.monotonic() > until:
            raise WorkerError(f"Worker 1 did not write its address to {note} within {timeout:g} s.")
        time.sleep(0.1)
    return note.read_text()
