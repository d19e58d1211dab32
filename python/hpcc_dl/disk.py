"""Where and how files are written, so that none is ever seen half-written."""

import ctypes
import os
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Replaces the file in one step. A failure leaves the earlier one as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def memory_file(name: str) -> int:
    """The descriptor of a new file in memory. conda's Python has no `os.memfd_create`."""
    libc, close_on_exec = ctypes.CDLL(None, use_errno=True), 1
    descriptor = libc.memfd_create(name.encode(), close_on_exec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def spool_folder() -> Path:
    """Where rows that outgrow memory are kept. /tmp is often in memory itself."""
    return Path(os.environ.get("HPCC_DL_SPOOL") or os.environ.get("TMPDIR") or "/var/tmp")


def megabytes(size: int) -> str:
    return f"{-(-size // 2**20):,} MB"
