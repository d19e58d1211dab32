"""Keeps the models of Roxie's queries in its process, so that a request need not read the file.

ECL's ONCE is meant for this, but Roxie fails each request that arrives while a ONCE is computed.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hpcc_dl.errors import ModelError

VERSION_BYTES = 64
# Long enough that a request which has been told that its model is here will still find it.
_UNUSED_SECONDS = 900.0


@dataclass
class _Kept:
    parts: Sequence[Any]
    overview: str
    last_used: float


_kept: dict[bytes, _Kept] = {}  # by version


def overview(version: bytes) -> str:
    """The JSON of a trainedModel, or '' if that model is not here."""
    now = time.monotonic()
    if found := _kept.get(bytes(version)):
        found.last_used = now
    for other, kept in _kept.copy().items():
        if now - kept.last_used > _UNUSED_SECONDS:
            _kept.pop(other, None)
    return found.overview if found else ""


def parts(version: bytes) -> Sequence[Any]:
    return found.parts if (found := _kept.get(version)) else ()


def keep(version: bytes, rows: Sequence[Any], text: str) -> None:
    # A process that had this version loaded has not looked at these bytes.
    own = sorted((row for row in rows if row.part), key=lambda row: row.part)
    content = memoryview(b"".join(row.bytes for row in own))[:-VERSION_BYTES]
    if hashlib.sha256(content).hexdigest().encode() != version:
        raise ModelError("The model has been truncated or altered: it does not match its checksum.")
    _kept[version] = _Kept(own, text, time.monotonic())
