"""Splits lines into cells with Python's parser, which would hold a row of any size."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hpcc_dl.errors import DataError
from hpcc_dl.records.limits import COLUMNS, ROW_BYTES


def split(
    lines: Iterable[str], separator: str, above: int = 0, **dialect: Any
) -> Iterator[tuple[list[str], int, int]]:
    """Each row's cells, and how many lines come before it and before the next.

    `above` counts those that have already been read.
    """
    held: list[str] = []  # the lines of the row that is being split
    start, size, checked = above, 0, COLUMNS

    def watched() -> Iterator[str]:
        nonlocal size, checked
        for line in lines:
            held.append(line)
            size += len(line)
            if size > checked:
                if size > ROW_BYTES + len("\r\n"):
                    raise _too_long(start + 1)
                _check_width("".join(held), separator, start + 1)
                checked = min(2 * size, ROW_BYTES)
            yield line

    csv.field_size_limit(2 * ROW_BYTES)  # so that the row's limit is met first
    try:
        for cells in csv.reader(watched(), delimiter=separator, **dialect):
            if len(cells) > COLUMNS:
                raise _too_wide(start + 1)
            end = start + len(held)
            yield cells, start, end
            start, size, checked = end, 0, COLUMNS
            held.clear()
    except csv.Error as error:
        raise DataError(
            f"Line {start + 1:,}: a quote is opened, and not closed at the end of its value. "
            'Inside a quoted value, write a quote twice ("").'
        ) from error


def _check_width(row: str, separator: str, line: int) -> None:
    """Counts a row's separators without making its cells."""
    if separator != " " and row.count(separator) >= COLUMNS:  # spaces may only pad
        quoted = rf'(?<![^{re.escape(separator)}]) *+"(?:[^"]++|"")*+"?'
        bare = re.sub(quoted, "", row, count=COLUMNS) if '"' in row else row
        if bare.count(separator) >= COLUMNS:
            raise _too_wide(line)


def _too_long(line: int) -> DataError:
    return DataError(
        f"Line {line:,}: expected a row of at most {ROW_BYTES >> 20} MiB, received more. "
        "Is a quote opened there, and not closed?"
    )


def _too_wide(line: int) -> DataError:
    return DataError(f"Line {line:,}: expected at most {COLUMNS:,} columns, received more.")
