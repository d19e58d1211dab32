"""Keeps rows on a local disk, in files that have no name and that only their owner can read.

The system removes such a file when its last user ends, however that happens.
"""

import errno
import mmap
import os
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from hpcc_dl import disk, machine
from hpcc_dl.errors import TrainingError
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk

Item = TypeVar("Item")
_MOST_MAPPED_BYTES, _POLL_SECONDS = 16 * 2**20, 0.02
_BYTES_A_WRITE = 2**16  # reading one byte can map as much of the file as was written with it
_REMEDY = "or set HPCC_DL_SPOOL to another folder on a local disk."


@dataclass
class _Pages:
    mappings: list[weakref.ref[mmap.mmap]] = field(default_factory=list)
    least: int = sys.maxsize  # the mapped bytes that were resident after the last release


_PAGES = _Pages()


def release_pages() -> None:
    """Hands the spools' used pages back to the file cache, once they are many.

    They would count as resident memory, by which schedulers kill a job and people judge it. A
    thread calls this now and then, which is too seldom for a loop that skims a whole spool.
    """
    if not _PAGES.mappings:
        return
    _PAGES.least = min(_PAGES.least, resident := machine.mapped_memory())
    if resident > _PAGES.least + _MOST_MAPPED_BYTES:
        for reference in list(_PAGES.mappings):
            if (mapping := reference()) is not None:
                mapping.madvise(mmap.MADV_DONTNEED)
        _PAGES.least = machine.mapped_memory()


def skimmed(items: Iterable[Item]) -> Iterator[Item]:
    """For such a loop."""
    for item in items:
        yield item
        release_pages()


def spooled(chunks: Iterable[Chunk]) -> list[Chunk]:
    """The same rows, which are read from the disk as they are used."""
    content, bounds = _written(serialization.of_chunks([chunk]) for chunk in chunks)
    whole = pa.py_buffer(content)
    return serialization.chunks_in(whole[start:end] for start, end in skimmed(pairwise(bounds)))


def concatenate(parts: Iterable[Array], dtype: type) -> Array:
    """Some arrays end to end, which cannot be changed."""
    content, _ = _written(np.asarray(part, dtype).tobytes() for part in parts)
    return np.frombuffer(content, dtype)


def space(size: int) -> mmap.mmap:
    """Bytes on the disk that are written and read as memory is."""
    with _new_file() as file, _explained(disk.megabytes(size)):
        # A disk that filled up under a mapping would kill the process with a bus error.
        os.posix_fallocate(file.fileno(), 0, size)
        return _mapped(file, mmap.ACCESS_WRITE)


def _written(messages: Iterable[bytes]) -> tuple[mmap.mmap | bytes, list[int]]:
    """Also gives where each starts, and the last ends."""
    bounds = [0]
    with _new_file() as file:
        for whole in messages:
            message = memoryview(whole)
            bounds.append(bounds[-1] + len(message))
            with _explained(f"at least {disk.megabytes(bounds[-1])}"):
                while message:
                    message = message[file.write(message[:_BYTES_A_WRITE]) :]
        return _mapped(file, mmap.ACCESS_READ) if bounds[-1] else b"", bounds


def _new_file() -> IO[bytes]:
    with _explained("a file"):
        return tempfile.TemporaryFile(buffering=0, dir=disk.spool_folder())


@contextmanager
def _explained(needed: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"The spool folder {disk.spool_folder()} on {os.uname().nodename}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = f"is full: expected room for {needed} ({error.strerror}). Make room,"
        else:
            problem = f"cannot be used by user {os.getuid()} ({error.strerror}). Mend that,"
        raise TrainingError(f"{place} {problem} {_REMEDY}") from error


def _mapped(file: IO[bytes], access: int) -> mmap.mmap:
    try:
        mapping = mmap.mmap(file.fileno(), 0, access=access)
    except OSError as error:
        raise TrainingError(
            f"The spool cannot be mapped ({error.strerror}). It takes no memory, but counts "
            "against a limit on address space, such as `ulimit -v`."
        ) from error
    _PAGES.mappings.append(reference := weakref.ref(mapping, _PAGES.mappings.remove))
    threading.Thread(target=_watch, args=[reference], daemon=True).start()
    return mapping


def _watch(reference: weakref.ref[mmap.mmap]) -> None:
    while reference() is not None:
        release_pages()
        time.sleep(_POLL_SECONDS)
