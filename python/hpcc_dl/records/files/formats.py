"""Chooses the reader for a file, and holds every reader to the same promises."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import as_floats, kind_of, notation_of
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, within_limits
from hpcc_dl.records.files.notation import Notation
from hpcc_dl.records.files.npz import read_npz
from hpcc_dl.records.files.parquet import read_parquet
from hpcc_dl.records.files.text import decoding
from hpcc_dl.records.files.text.delimited import read_delimited
from hpcc_dl.records.files.text.json_lines import read_json_lines

_SYNONYMS = {"tsv": "csv", "txt": "csv", "ndjson": "jsonl"}
_TEXT_READERS = {"csv": read_delimited, "jsonl": read_json_lines}
_READERS = {**_TEXT_READERS, "parquet": read_parquet, "npz": read_npz}
_ZONES = {"none": "without a time zone", "offset": "with a time zone such as +09:00"}
_UNKNOWN = (
    "Expected the name of CSV or TSV (.csv, .tsv, .txt), JSON Lines (.jsonl, .ndjson), Parquet "
    "(.parquet) or NumPy arrays (.npz). If the file is one of these, say which with --format, as "
    "in --format csv. Save a spreadsheet as CSV. A file of fixed-size binary records needs "
    "--layout."
)


def read(path: Path, hints: Hints) -> Iterator[pa.RecordBatch]:
    """Yields one or more batches of one schema. A bad file raises `DataError` during iteration."""
    return (batch.values for batch in read_batches(path, hints))


def read_batches(path: Path, hints: Hints) -> Iterator[Batch]:
    """As `read`, for a caller that passes the file's own cells on."""
    try:
        if path.is_dir():
            raise DataError("Expected a file, but this is a folder. Name a file inside it.")
        if not (kind := hints.format or format_of(path)):
            path.stat()  # so that a missing file is reported as missing
            raise DataError(_UNKNOWN)
        with tempfile.TemporaryDirectory(prefix="hpcc-dl-") as scratch:
            is_utf8 = kind in _TEXT_READERS and not hints.encoding
            source = decoding.decompressed(path, Path(scratch), is_utf8)
            if not source.stat().st_size:
                raise DataError("The file is empty.")
            if kind in _TEXT_READERS:
                source = decoding.in_utf8(source, hints.encoding, Path(scratch))
            for batch in _READERS[kind](source, hints):
                _check_dates(batch.values, hints)
                _check_zones(batch.values, hints)
                yield from within_limits(batch)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}.") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def format_of(path: Path) -> str | None:
    """The format that a file's name gives, if any."""
    inner = Path(path.stem) if path.suffix.lower() in decoding.DECOMPRESSORS else path
    suffix = inner.suffix.lower().removeprefix(".")
    return suffix if suffix in _READERS else _SYNONYMS.get(suffix)


def _check_zones(batch: pa.RecordBatch, hints: Hints) -> None:
    """Times with an offset are moved to UTC, and those without a zone cannot be."""
    for field, column in zip(batch.schema, batch.columns, strict=True):
        trained = hints.notation(field.name).zone
        if trained not in _ZONES or column.null_count == len(column):
            continue
        found = Notation.of(notation_of(field)).zone
        if found in _ZONES and found != trained and hints.is_used(field.name):
            raise DataError(
                f'Column "{field.name}": expected times {_ZONES[trained]}, as in training, '
                f"received times {_ZONES[found]}. Write them as they were then, or train again."
            )


def _check_dates(batch: pa.RecordBatch, hints: Hints) -> None:
    """A count of days cannot stand for a date: programs count from 1900, 1904, 1960 or 1970."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        kind, trained = kind_of(column.type), hints.notation(name).numbers
        if kind == "number" and hints.is_date(name):
            numbers = as_floats(column)
            for serial in numbers[(numbers >= 10_000) & (numbers < 99_999)][:1]:
                raise DataError(
                    f'Column "{name}": expected dates, received {serial:.10g}, which looks like a '
                    "spreadsheet's count of days. Format the column as dates, and save it again."
                )
        # Dates can be given only to a model that learnt from seconds since 1970.
        elif (
            kind == "date"
            and hints.is_number(name)
            and trained
            and not 1e8 < max(map(abs, trained)) < 1e11
        ):
            raise DataError(
                f'Column "{name}": expected numbers such as {trained[1]:.0f}, as in training, '
                "received dates. Write them as they were then, or train again on dates."
            )
