"""Reads JSON and ZIP archives, in which a few bytes can stand for more than a process can hold."""

import json
import zipfile
from typing import IO, Any

NESTING = 60  # Arrow cannot pass on a column that is nested over 64 deep
_PLAIN = json.JSONDecoder()
_CONTAINERS = (dict, list)
_ANY_ARCHIVE_BYTES, _INFLATION = 32 * 2**20, 20


class LimitError(ValueError):
    """Its message goes on from the name of what was being read."""


def load_json(text: str | bytes, decoder: json.JSONDecoder = _PLAIN, deepest: int = NESTING) -> Any:
    """Gives only what a recursive function can safely walk."""
    text = text if isinstance(text, str) else text.decode()
    try:
        value = decoder.decode(text)
        if text.count("[") + text.count("{") <= deepest or not _is_too_deep(value, deepest):
            return value
    except RecursionError:
        pass
    raise LimitError(f"expected JSON that is nested at most {deepest} deep, received deeper.")


def _is_too_deep(value: Any, deepest: int) -> bool:
    level = [[value]]
    for _ in range(deepest + 1):
        parts = (one.values() if isinstance(one, dict) else one for one in level)
        if not (level := [one for part in parts for one in part if type(one) in _CONTAINERS]):
            return False
    return True


def most_unpacked(packed: int) -> int:
    """The most bytes that are read whole from an archive of `packed` bytes."""
    return max(_ANY_ARCHIVE_BYTES, _INFLATION * packed)


class Archive:
    """Reads a ZIP archive's files whole, up to a total that follows from the archive's size."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._size, self._unpacked = archive, size, 0

    def read(self, name: str) -> bytes:
        stated = self._archive.getinfo(name).file_size
        self._unpacked += stated
        if self._unpacked > (most := most_unpacked(self._size)):
            raise LimitError(
                f"expected its {self._size:,} bytes to unpack to at most {most:,}, but {name} "
                f"brings them to {self._unpacked:,}."
            )
        with open_member(self._archive, name) as file:
            # Given no size, zipfile inflates up to 2 GB before it looks at the stated one.
            return file.read(stated)


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Deflating is the one method for which zipfile unpacks no more than it is asked for."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} is neither stored nor deflated")
    try:
        return archive.open(member)
    except RuntimeError as error:  # it is encrypted, or needs a feature that zipfile lacks
        raise zipfile.BadZipFile(f"{name} cannot be unpacked") from error
