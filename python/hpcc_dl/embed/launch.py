"""Connects to this user's supervisor, starting it if it is not running."""

import fcntl
import hashlib
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import hpcc_dl
from hpcc_dl import site_settings
from hpcc_dl.errors import WorkerError

REINSTALL = "Run the bundle's scripts/install on this node, then restart Thor and Roxie."
_PLATFORMS_PRELOADS = re.compile(r"lib(jemalloc|tcmalloc|jvm)[^/]*$")
_JLIB = "lib/libjlib.so"


def connect() -> socket.socket:
    python = os.environ.get("HPCC_DL_PYTHON", "")
    if not os.access(python, os.X_OK):
        raise WorkerError(
            f'The DeepLearning runtime has no Python at "{python}" '
            f"that user {os.getuid()} can run. {REINSTALL}"
        )
    folder = _private_folder()
    # An installation has a supervisor of its own, so the old never serves new code or settings.
    installed = Path(hpcc_dl.__file__).stat().st_mtime_ns
    identity = os.fsencode(f"{python} {installed} {site_settings.stamp()}")
    name = hashlib.sha256(identity).hexdigest()[:16]
    with locked(folder) as short_path:
        address = short_path / name
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return _connection(address)
        with suppress(FileNotFoundError):
            address.unlink()
        _start(python, address, folder / name)
        return _connection(address)


@contextmanager
def locked(folder: Path) -> "Iterator[Path]":
    """Keeps starting and stopping apart. Gives a path to the folder that a socket's name fits."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _private_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"hpcc-dl-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise WorkerError(
            f"{folder}: expected a folder that only user {os.getuid()} can open, found one of user "
            f"{found.st_uid} with mode {found.st_mode & 0o777:o}. Remove it."
        )
    return folder


def _connection(address: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(address))
    except OSError:
        connection.close()
        raise
    return connection


def _clean_environment() -> "dict[str, str]":
    """This process's, without the platform's own libraries and the tuning of its allocator."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("MALLOC_")}
    preloaded = re.split("[: ]", variables.pop("LD_PRELOAD", ""))
    folders = variables.pop("LD_LIBRARY_PATH", "").split(":")
    kept = {
        "LD_PRELOAD": [file for file in preloaded if not _PLATFORMS_PRELOADS.search(file)],
        # The platform's lib and plugins would come before the copies that Python's packages bring.
        "LD_LIBRARY_PATH": [one for one in folders if not os.access(f"{one}/../{_JLIB}", os.F_OK)],
    }
    for name, entries in kept.items():
        if any(entries):
            variables[name] = ":".join(filter(None, entries))
    return variables


def _start(python: str, address: Path, path: Path) -> None:
    # The socket is made here, so that callers can queue on it while the supervisor imports.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen(socket.SOMAXCONN)
        started = subprocess.run(
            [python, "-I", "-m", "hpcc_dl.worker", str(listener.fileno()), str(path)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=[listener.fileno()],
            cwd="/",
            env=_clean_environment(),
            check=False,
        )
    if started.returncode:
        address.unlink()
        raise WorkerError(
            f"The DeepLearning runtime cannot start: {started.stderr.strip()} {REINSTALL}"
        )
