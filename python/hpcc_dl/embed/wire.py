"""The frames that pass between the platform's process and the runtime's.

A job is sent its REQUEST and then its inputs, each a stream of PART or BLOCK frames and an END.
It answers with frames of the other kinds, and an END or an ERROR.
"""

import enum
import select
import socket
import struct
from typing import Iterable, List, NamedTuple, Tuple

from hpcc_dl.errors import WorkerError

_HEADER = struct.Struct("<BQ")
_PART, _BLOCK = struct.Struct("<Q"), struct.Struct("<QQ")
_PIECE_BYTES = 64 * 2**20  # recv sets aside all that it is asked for, and a length may be wrong


class BadFrame(WorkerError, ValueError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"The platform and the runtime misunderstand each other: {fault}.")


class Kind(enum.IntEnum):
    # These two, and the frame's header, must never change: they carry the version check.
    HELLO = 0  # JSON: the sender's version, and the job's name
    ERROR = 1  # text
    END = 2
    REQUEST = 3  # JSON
    PART = 4  # of a stored model: its number, then bytes
    BLOCK = 5  # of prepared data: its ordinal and the length of its sizes, then sizes and rows
    NOTE = 6  # text
    WARNING = 7  # text
    RESULT = 8  # JSON
    ANSWERS = 9  # float64 rows of value, confidence and outputs, for the RESULT before it


class Frame(NamedTuple):
    kind: Kind
    payload: bytes


def encode(kind: Kind, *pieces: bytes) -> bytes:
    return b"".join([_HEADER.pack(kind, sum(map(len, pieces))), *pieces])


def send(connection: socket.socket, kind: Kind, *pieces: bytes) -> None:
    # The platform's process may not ignore SIGPIPE.
    connection.sendall(encode(kind, *pieces), socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Frame:
    """Raises ConnectionError when the other end has gone."""
    kind, length = _header(_exactly(connection, _HEADER.size))
    return Frame(kind, _exactly(connection, length))


def decode(whole: bytes) -> Frame:
    kind, length = _header(whole)
    _check_length(whole, _HEADER.size + length)
    return Frame(kind, whole[_HEADER.size :][:length])


def part(number: int, content: bytes) -> Tuple[bytes, ...]:
    return _PART.pack(number), content


def read_part(payload: bytes) -> Tuple[int, bytes]:
    _check_length(payload, _PART.size)
    return _PART.unpack_from(payload)[0], payload[_PART.size :]


def block(ordinal: int, sizes: bytes, rows: bytes) -> Tuple[bytes, ...]:
    return _BLOCK.pack(ordinal, len(sizes)), sizes, rows


def read_block(payload: bytes) -> Tuple[int, bytes, bytes]:
    _check_length(payload, _BLOCK.size)
    ordinal, length = _BLOCK.unpack_from(payload)
    _check_length(payload, _BLOCK.size + length)
    return ordinal, payload[_BLOCK.size : _BLOCK.size + length], payload[_BLOCK.size + length :]


def readable(descriptors: Iterable[int], seconds: float) -> List[int]:
    """Waits until some have something to read."""
    poller = select.poll()  # Thor has more files open than select() can number
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(1000 * seconds)]


def _header(start: bytes) -> Tuple[Kind, int]:
    _check_length(start, _HEADER.size)
    kind, length = _HEADER.unpack_from(start)
    try:
        return Kind(kind), length
    except ValueError:
        raise BadFrame(f"there is no frame of kind {kind}") from None


def _check_length(content: bytes, least: int) -> None:
    if len(content) < least:
        raise BadFrame(f"expected at least {least:,} bytes in a frame, received {len(content):,}")


def _exactly(connection: socket.socket, count: int) -> bytes:
    pieces = []
    while count:
        more = connection.recv(min(count, _PIECE_BYTES), socket.MSG_WAITALL)
        if not more:
            raise ConnectionResetError("the connection was closed")
        pieces.append(more)
        count -= len(more)
    return b"".join(pieces)
