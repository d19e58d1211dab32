"""Turns a file that is compressed, piped or in another encoding into one that can be read twice."""

import bz2
import gzip
import lzma
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase
from itertools import zip_longest
from pathlib import Path

from hpcc_dl.errors import DataError

DECOMPRESSORS: dict[str, Callable[[Path], BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_BLOCK_CHARACTERS = 1 << 20


def decompressed(path: Path, scratch: Path) -> Path:
    """The file itself, or a copy in `scratch` if it is compressed or is a pipe."""
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    if not decompress and path.is_file():
        return path
    copy = scratch / "decompressed"
    with decompress(path) if decompress else path.open("rb") as source, copy.open("wb") as target:
        try:
            shutil.copyfileobj(source, target)
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise DataError(
                f"The file cannot be unpacked. Was it cut short or damaged? ({error})"
            ) from error
    return copy


def in_utf8(path: Path, encoding: str | None, scratch: Path) -> Path:
    """The file itself, once all of it has decoded, or a copy in `scratch` if it has an `encoding`.

    Either may start with a byte-order mark.
    """
    codec, copy = encoding or "UTF-8", scratch / "utf-8"
    try:
        with path.open(encoding=codec, newline="\n") as source, copy.open("wb") as target:
            # UTF-16 can pass for UTF-8 or for a code page, with a NUL beside each letter.
            if "\0" in source.read(4):
                raise _undecodable(1, codec)
            source.seek(0)
            while text := source.read(_BLOCK_CHARACTERS):
                if encoding:
                    target.write(text.encode())
    except UnicodeError as error:
        raise _undecodable(_first_bad_line(path, codec), codec) from error
    return copy if encoding else path


def _first_bad_line(path: Path, codec: str) -> int:
    """It is the first that reads differently when bad bytes are replaced and when left out."""
    with (
        suppress(UnicodeError),  # as when UTF-16 lacks its byte-order mark
        path.open(encoding=codec, errors="replace") as replaced,
        path.open(encoding=codec, errors="ignore") as left_out,
    ):
        for line, (one, other) in enumerate(zip_longest(replaced, left_out), 1):
            if one != other:
                return line
    return 1


def _undecodable(line: int, codec: str) -> DataError:
    return DataError(
        f"Line {line:,}: expected {codec} text, received other bytes. Save the file as UTF-8, or "
        "name its encoding. From Windows, try --encoding cp1252 (Western Europe and the Americas), "
        'cp1250 (Central Europe) or utf-16 ("Unicode text"; utf-16-le if it has no byte-order '
        "mark)."
    )
