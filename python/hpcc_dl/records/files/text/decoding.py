"""Turns a compressed or otherwise encoded file into plain UTF-8, which can be read twice."""

import bz2
import codecs
import gzip
import lzma
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

from hpcc_dl.errors import DataError

PACKED: dict[str, Callable[[Path], BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")
# Western words have an accent here and there. Other scripts come in runs of high bytes, and
# Windows-1252 leaves five bytes unused.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x8f].){3}|[\x81\x8d\x8f\x90\x9d]")
_FIX = "Name its encoding with --encoding (such as cp1251 or shift_jis), or save it as UTF-8."


def unpacked(path: Path, scratch: Path) -> Path:
    """The file itself, or a copy in `scratch` if it is compressed or is a pipe."""
    unpack = PACKED.get(path.suffix.lower())
    if not unpack and path.is_file():
        return path
    copy = scratch / "unpacked"
    with unpack(path) if unpack else path.open("rb") as source, copy.open("wb") as target:
        try:
            shutil.copyfileobj(source, target)
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise DataError(
                f"The file cannot be unpacked. Was it cut short or damaged? ({error})"
            ) from error
    return copy


def glimpse(head: bytes, encoding: str | None) -> str | None:
    """Roughly the text with which a file starts, or None if it is not text."""
    text = head.decode(encoding or _evident_encoding(head) or "latin-1", errors="replace")
    return text if len(_CONTROL.findall(text)) <= 1 + len(text) // 50 else None


def in_utf8(path: Path, encoding: str | None, scratch: Path) -> Path:
    """The file itself if it is in UTF-8, or else a copy in `scratch` that is."""
    with path.open("rb") as file:
        encoding = encoding or _evident_encoding(file.read(1024))
    if encoding is None:
        if all(block.isascii() or _is_utf8(block) for block in _blocks(path)):
            return path
        encoding = _western_encoding(path)
    copy = scratch / "utf-8"
    try:
        with (
            path.open(encoding=encoding, newline="") as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            target.write(source.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(source, target)
    except UnicodeError as error:
        raise DataError(f"The file is not in the encoding {encoding}. {_FIX}") from error
    return copy


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if re.match(rb"([^\0]\0){4}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[^\0]){4}", head) else None


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(1 << 20) + file.readline():
            yield block


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _western_encoding(path: Path) -> str:
    """Windows-1252, unless some line would plainly be garbled by it."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.isascii():
                continue
            if _is_utf8(line):
                raise DataError(f"Line {number:,} is in UTF-8, but other lines are not. {_FIX}")
            if _NOT_WESTERN.search(line):
                raise DataError(f"Line {number:,} is in neither UTF-8 nor Windows-1252. {_FIX}")
    return "cp1252"
