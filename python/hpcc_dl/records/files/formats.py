"""Chooses the reader for a file, and holds every reader to the same promises."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.dialect import Dialect
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import within_limits
from hpcc_dl.records.files.npz import read_npz
from hpcc_dl.records.files.parquet import read_parquet
from hpcc_dl.records.files.text import decoding
from hpcc_dl.records.files.text.delimited import read_delimited
from hpcc_dl.records.files.text.header import SEPARATORS
from hpcc_dl.records.files.text.json_lines import read_json_lines

_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": read_parquet,
    ".npz": read_npz,
}
_BINARY = (".parquet", ".npz")
_UNKNOWN = (
    "Expected CSV or TSV (.csv, .tsv, .txt), JSON Lines (.jsonl, .ndjson), Parquet (.parquet) or "
    "NumPy arrays (.npz), but the file is none of these. Save a spreadsheet as CSV. "
    "A file of fixed-size binary records needs --layout."
)


def read(
    path: Path,
    *,
    as_text: Collection[str] = (),
    as_numbers: Collection[str] = (),
    used: Collection[str] | None = None,
    dialect: Dialect = Dialect(),  # noqa: B008 (it is frozen)
) -> Iterator[pa.RecordBatch]:
    """Yields the file's rows as one or more batches of one schema.

    Columns named in `as_text` stay text, and those in `as_numbers` must hold numbers. One that
    `used` leaves out is text where it is unclear. A bad file raises `DataError` during iteration.
    """
    try:
        if path.is_dir():
            raise DataError("Expected a file, but this is a folder. Name a file inside it.")
        with tempfile.TemporaryDirectory(prefix="hpcc-dl-") as scratch:
            source = decoding.unpacked(path, Path(scratch))
            suffix = _format(path, source, dialect)
            if suffix not in _BINARY:
                source = decoding.in_utf8(source, dialect.encoding, Path(scratch))
            for batch in _READERS[suffix](source, Hints(as_text, as_numbers, used), dialect):
                yield from within_limits(batch)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}.") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def _format(path: Path, source: Path, dialect: Dialect) -> str:
    """The suffix that the file has, or should have had."""
    with source.open("rb") as file:
        head = file.read(65_536)
    if not head:
        raise DataError("The file is empty.")
    text = decoding.glimpse(head, dialect.encoding)
    suffix = _suffix(path)
    if suffix in _BINARY or (suffix in _READERS and text is not None):
        return suffix
    if head.startswith(b"PAR1"):
        return ".parquet"
    if head.startswith(b"PK\x03\x04") and b".npy" in head:
        return ".npz"
    if text and text.lstrip().startswith(("{", "[")):
        return ".jsonl"
    if text and any(mark in text for mark in dialect.separator or SEPARATORS):
        return ".csv"
    raise DataError(_UNKNOWN)


def has_known_suffix(path: Path) -> bool:
    return _suffix(path) in _READERS


def _suffix(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() in decoding.PACKED else path).suffix.lower()
