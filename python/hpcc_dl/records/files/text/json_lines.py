"""Reads JSON Lines, whose values are then typed by the same rules as CSV's."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.text.cells import Cells, Row, gathered
from hpcc_dl.records.files.text.column import converted
from hpcc_dl.records.files.text.inference import infer
from hpcc_dl.records.files.text.statistics import collect_statistics


def read_json_lines(path: Path, hints: Hints) -> Iterator[pa.RecordBatch]:
    cells = Cells([], lambda: gathered(_rows(path)), lambda: _rows(path))
    statistics = collect_statistics(cells, hints)
    # An object that is null in some rows has left an empty column beside those of its members.
    kept = [
        stats
        for name, stats in statistics.items()
        if stats.count or not any(other.startswith(f"{name}.") for other in statistics)
    ]
    return converted(cells, infer(kept, replace(hints, decimal=".")))


def _rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as file:
        for line, text in enumerate(map(str.strip, file), 1):
            if text:
                yield line, dict(_flattened(_parsed(line, text)))


def _parsed(line: int, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        fault = f"is not valid JSON: {getattr(error, 'msg', error)}"
    else:
        if isinstance(record, dict):
            return record
        fault = "is not an object"
    fix = " Convert a JSON array with: jq -c '.[]'" if text.startswith("[") else ""
    raise DataError(
        f"Line {line:,}: expected one JSON object on each line, but {text[:80]!r} {fault}.{fix}"
    )


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list | bool):
            yield prefix + key, json.dumps(value)
        else:
            yield prefix + key, "" if value is None else str(value)
