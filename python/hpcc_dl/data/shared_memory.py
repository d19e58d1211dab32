"""Keeps one copy of the encoded rows for all the workers of a node.

The memory has no name. Workers open it through the process that made it, as only its user can, and
the system frees it when the last of them ends, however that happens.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.encoding import Arrays, Encoding, Shapes
from hpcc_dl.disk import memory_file
from hpcc_dl.errors import DataError, TrainingError
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk

_ROWS_A_TURN = 256


def share(
    chunks: list[Chunk], ordinals: Array, encoding: Encoding, shapes: Shapes, comm: Communicator
) -> tuple[Arrays, Array]:
    """Gives the rows of the whole node, and the places of this worker's. Empties `chunks`."""
    if len(np.unique(ordinals)) < len(ordinals):
        raise DataError(
            "hold: shared knows a row by its number, and two have the same. "
            "Join the records first, and prepare them once."
        )
    with _memory(ordinals.astype(np.int64).tobytes(), comm) as everyones:
        held_by = [np.frombuffer(path.read_bytes(), np.int64) for path in everyones]
    whole = np.unique(np.concatenate(held_by))
    # Each worker makes an empty memory, and the first one's is used.
    with _memory(b"", comm) as everyones, everyones[0].open("r+b") as file:
        file.truncate(shapes.size(len(whole)))
        arrays = shapes.over(mmap.mmap(file.fileno(), 0), len(whole))
    places = np.searchsorted(whole, ordinals)
    is_mine = _encoders(whole, held_by)[places] == _neighbours(comm).index(comm.rank)
    encoding.drain(arrays, chunks, np.where(is_mine, places, -1))
    comm.all_gather(None)  # nobody reads before everybody has written
    return arrays, places


def _neighbours(comm: Communicator) -> list[int]:
    """The ranks of this node's workers, this one included."""
    return [rank for rank, host in enumerate(comm.hosts) if host == comm.hosts[comm.rank]]


def _encoders(whole: Array, held_by: list[Array]) -> Array:
    """For each row, the neighbour that encodes it. Those that have the same rows take turns."""
    count = len(held_by)
    turns, least_wait = np.arange(len(whole)) // _ROWS_A_TURN, np.full(len(whole), count)
    for neighbour, ordinals in enumerate(held_by):
        places = np.searchsorted(whole, ordinals)
        least_wait[places] = np.minimum(least_wait[places], (neighbour - turns[places]) % count)
    return (turns + least_wait) % count


@contextmanager
def _memory(content: bytes, comm: Communicator) -> Iterator[list[Path]]:
    """Puts bytes in new memory, and gives the path to each neighbour's."""
    with os.fdopen(memory_file("hpcc-dl-rows"), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
        file.flush()
        made = comm.all_gather([os.getpid(), file.fileno(), os.fstat(file.fileno()).st_ino])
        yield [_path(rank, *made[rank]) for rank in _neighbours(comm)]
        comm.all_gather(None)  # a path lasts only while its maker keeps the memory open


def _path(rank: int, process: int, descriptor: int, inode: int) -> Path:
    path = Path(f"/proc/{process}/fd/{descriptor}")
    if not (os.path.exists(path) and path.stat().st_ino == inode):  # noqa: PTH110 (it never raises)
        raise TrainingError(
            f"hold: shared cannot reach the memory of worker {rank + 1}, which is on this node. "
            "Workers must run as one user in one container. Use preload or stream."
        )
    return path
