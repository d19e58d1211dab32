"""Turns a file that is compressed, piped or in another encoding into one that can be read twice."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from hpcc_dl.errors import DataError, DeepLearningError
from hpcc_dl.records.limits import ROW_BYTES

DECOMPRESSORS: dict[str, Callable[[Path], BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_BLOCK_BYTES = 1 << 20


def decompressed(path: Path, scratch: Path, is_utf8: bool) -> Path:
    """The file itself, or a copy in `scratch` if it is compressed or is a pipe."""
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    if not decompress and path.is_file():
        return path
    with decompress(path) if decompress else path.open("rb") as source:
        blocks = _blocks(source)
        try:
            return _saved(_of_short_lines(blocks) if is_utf8 else blocks, scratch / "decompressed")
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise DataError(
                f"The file cannot be unpacked. Was it cut short or damaged? ({error})"
            ) from error


def in_utf8(path: Path, encoding: str | None, scratch: Path) -> Path:
    """The file itself, once all of it has decoded, or a copy in `scratch` if it has an `encoding`.

    Either may start with a byte-order mark.
    """
    codec = encoding or "UTF-8"
    try:
        with path.open("rb") as source:
            blocks = _of_short_lines(map(str.encode, codecs.iterdecode(_blocks(source), codec)))
            # UTF-16 can pass for UTF-8 or for a code page, with a NUL beside each letter.
            if "\0" in (first := next(blocks, b"")).decode()[:4]:
                raise _undecodable(1, codec)
            if encoding:
                return _saved(chain([first], blocks), scratch / "utf-8")
            for _ in blocks:
                pass
    except UnicodeError as error:
        raise _undecodable(_first_bad_line(path, codec), codec) from error
    return path


def _blocks(source: BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(source.read, _BLOCK_BYTES), b"")


def _of_short_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Stops at a line of UTF-8 that is too long, so that the next reader can hold any line."""
    line, length = 1, 0
    for block in blocks:
        end = b"\n" if b"\n" in block else b"\r"
        first = block.find(end)
        length += len(block) if first < 0 else first
        if length > ROW_BYTES:
            raise DataError(
                f"Line {line:,}: expected at most {ROW_BYTES >> 20} MiB, received more. "
                "Is each row on a line of its own?"
            )
        if first >= 0:
            line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(end)))
            length = len(block) - block.rfind(end) - 1
        yield block


def _saved(blocks: Iterable[bytes], copy: Path) -> Path:
    """A fault in writing is the folder's, and one in reading is the file's."""
    for block in chain([b""], blocks):
        try:
            with copy.open("ab") as target:
                target.write(block)
        except OSError as error:
            raise DeepLearningError(
                f"The temporary folder {copy.parents[1]} cannot take a copy of the input "
                f"({error.strerror}). Make room there, or set TMPDIR to another folder."
            ) from error
    return copy


def _first_bad_line(path: Path, codec: str) -> int:
    """It is the first that reads differently when bad bytes are replaced and when left out."""
    line = 1
    with (
        suppress(UnicodeError),  # as when UTF-16 lacks its byte-order mark
        path.open(encoding=codec, errors="replace") as replaced,
        path.open(encoding=codec, errors="ignore") as left_out,
    ):
        pieces = (iter(partial(file.readline, _BLOCK_BYTES), "") for file in (replaced, left_out))
        for one, other in zip_longest(*pieces):
            if one != other:
                return line
            line += one.endswith("\n")
    return 1


def _undecodable(line: int, codec: str) -> DataError:
    return DataError(
        f"Line {line:,}: expected {codec} text, received other bytes. Save the file as UTF-8, or "
        "name its encoding. From Windows, try --encoding cp1252 (Western Europe and the Americas), "
        'cp1250 (Central Europe) or utf-16 ("Unicode text"; utf-16-le if it has no byte-order '
        "mark)."
    )
