"""Keeps the models of Roxie's queries in its process, so that a request need not read the file.

ECL's ONCE is meant for this, but Roxie fails each request that arrives while a ONCE is computed.

A request holds a file for as long as the graph that reads it, and overlapping requests would never
let model.save in. So a query looks at its model's version only in the first request of each second
of the clock, and a save commits in the middle of one.
"""

import hashlib
import time
from functools import lru_cache
from typing import Any, Dict, Sequence

from hpcc_dl.errors import ModelError

VERSION_BYTES = 64
# Long enough that a request which has been told that its model is here will still find it.
_UNUSED_SECONDS = 900.0


class _Kept:
    def __init__(self, parts: Sequence[Any], overview: str) -> None:
        self.parts, self.overview, self.last_used = parts, overview, time.monotonic()


_kept: Dict[bytes, _Kept] = {}  # by version


@lru_cache(maxsize=1)
def _seen_in(second: int) -> Dict[str, bytes]:
    """Versions, by query and name. Earlier seconds are forgotten."""
    return {}


def see(source: str, version: bytes) -> bool:
    """Notes the version that a source has now, and says whether that model is here."""
    _seen_in(int(time.time()))[source] = bytes(version)
    return bool(overview(version))


def current(source: str) -> str:
    """The version that was seen in this second, or '' if none was or its model is not here."""
    version = _seen_in(int(time.time())).get(source, b"")
    return version.decode() if overview(version) else ""


def is_between_looks() -> bool:
    return 0.4 < time.time() % 1 < 0.8


def overview(version: bytes) -> str:
    """The JSON of a trainedModel, or '' if that model is not here."""
    now, found = time.monotonic(), _kept.get(bytes(version))
    if found:
        found.last_used = now
    for other, kept in _kept.copy().items():
        if now - kept.last_used > _UNUSED_SECONDS:
            _kept.pop(other, None)
    return found.overview if found else ""


def parts(version: bytes) -> Sequence[Any]:
    found = _kept.get(version)
    return found.parts if found else ()


def keep(version: bytes, rows: Sequence[Any], text: str) -> None:
    # A process that had this version loaded has not looked at these bytes.
    own = sorted((row for row in rows if row.part), key=lambda row: row.part)
    content = memoryview(b"".join(row.bytes for row in own))[:-VERSION_BYTES]
    if hashlib.sha256(content).hexdigest().encode() != version:
        raise ModelError("The model has been truncated or altered: it does not match its checksum.")
    _kept[version] = _Kept(own, text)
