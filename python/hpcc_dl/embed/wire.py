"""The frames that pass between the platform's process and the runtime's.

A job is sent its REQUEST and then its inputs, each a stream of PART or BLOCK frames and an END.
It answers with frames of the other kinds, and an END or an ERROR.
"""

import enum
import select
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple

_HEADER = struct.Struct("<BQ")
_PART, _BLOCK = struct.Struct("<Q"), struct.Struct("<QQ")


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
    kind, length = _HEADER.unpack(_exactly(connection, _HEADER.size))
    return Frame(Kind(kind), _exactly(connection, length))


def decode(whole: bytes) -> Frame:
    return Frame(Kind(whole[0]), whole[_HEADER.size :])


def part(number: int, content: bytes) -> tuple[bytes, ...]:
    return _PART.pack(number), content


def read_part(payload: bytes) -> tuple[int, bytes]:
    return _PART.unpack_from(payload)[0], payload[_PART.size :]


def block(ordinal: int, sizes: bytes, rows: bytes) -> tuple[bytes, ...]:
    return _BLOCK.pack(ordinal, len(sizes)), sizes, rows


def read_block(payload: bytes) -> tuple[int, bytes, bytes]:
    ordinal, length = _BLOCK.unpack_from(payload)
    return ordinal, payload[_BLOCK.size : _BLOCK.size + length], payload[_BLOCK.size + length :]


def readable(descriptors: Iterable[int], seconds: float) -> list[int]:
    """Waits until some have something to read."""
    poller = select.poll()  # Thor has more files open than select() can number
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(1000 * seconds)]


def _exactly(connection: socket.socket, count: int) -> bytes:
    received = b""
    while len(received) < count:
        more = connection.recv(count - len(received), socket.MSG_WAITALL)
        if not more:
            raise ConnectionResetError("the connection was closed")
        received += more
    return received
