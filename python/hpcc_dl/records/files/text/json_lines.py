"""Reads JSON Lines, whose values are then typed by the same rules as CSV's."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcc_dl import bounded
from hpcc_dl.errors import DataError
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, check_name, check_width
from hpcc_dl.records.files.text.cells import Cells, Row, gathered
from hpcc_dl.records.files.text.column import converted
from hpcc_dl.records.files.text.conventions import TYPED
from hpcc_dl.records.files.text.inference import infer
from hpcc_dl.records.files.text.statistics import collect_statistics

# Numbers stay as they were written. They become bytes, so that they can be told from strings.
_DECODER = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def read_json_lines(path: Path, hints: Hints) -> Iterator[Batch]:
    cells = Cells([], lambda: gathered(_rows(path)), lambda: _rows(path))
    statistics = collect_statistics(cells, hints)
    # An object that is null in some rows has left an empty column beside those of its members.
    names = sorted(statistics)
    kept = [one for one in statistics.values() if one.count or not _has_members(one.name, names)]
    return converted(cells, infer(kept, hints, TYPED), {one.name: one.name for one in kept})


def _has_members(name: str, names: list[str]) -> bool:
    """`names` are sorted."""
    place = bisect_left(names, f"{name}.")
    return place < len(names) and names[place].startswith(f"{name}.")


def _rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as file:
        for line, text in enumerate(file, 1):
            if text := text.strip().removeprefix("\ufeff"):
                yield line, dict(_flattened(_parsed(line, text)))


def _parsed(line: int, text: str) -> dict[str, Any]:
    try:
        record = bounded.load_json(text, _DECODER)
    except bounded.LimitError as error:
        raise DataError(f"Line {line:,}: {error}") from error
    except ValueError as error:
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
            check_name(prefix + key)  # of which each member gets a copy
            check_width(len(value))
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, bytes):
            yield prefix + key, value.decode()
        elif isinstance(value, list | bool):
            yield prefix + key, _encoded(value).decode(errors="surrogatepass")
        else:
            yield prefix + key, value or ""


def _encoded(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, list):
        return b"[%s]" % b", ".join(map(_encoded, value))
    if isinstance(value, dict):
        return b"{%s}" % b", ".join(_encoded(k) + b": " + _encoded(v) for k, v in value.items())
    return _ENCODER.encode(value).encode(errors="surrogatepass")
