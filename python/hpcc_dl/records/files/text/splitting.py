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
    start = end = above
    size = width = 0  # of the row that is being split

    def watched() -> Iterator[str]:
        nonlocal end, size, width
        for line in lines:
            end, size = end + 1, size + len(line)
            if size > COLUMNS:
                if size > ROW_BYTES + len("\r\n"):
                    raise _too_long(start + 1)
                # Only an open quote carries a row on to another line.
                width += _count_separators(line, separator, in_quotes=end > start + 1)
                if width >= COLUMNS:
                    raise _too_wide(start + 1)
            yield line

    csv.field_size_limit(2 * ROW_BYTES)  # so that the row's limit is met first
    try:
        for cells in csv.reader(watched(), delimiter=separator, **dialect):
            if len(cells) > COLUMNS:
                raise _too_wide(start + 1)
            yield cells, start, end
            start, size, width = end, 0, 0
    except csv.Error as error:
        raise DataError(
            f"Line {start + 1:,}: a quote is opened, and not closed at the end of its value. "
            'Inside a quoted value, write a quote twice ("").'
        ) from error


def _count_separators(line: str, separator: str, in_quotes: bool) -> int:
    """Those outside quotes, without making the cells. Spaces may only pad, so they do not count."""
    if separator == " " or (in_quotes and '"' not in line):
        return 0
    if '"' in line:
        quoted = rf'(?<![^{re.escape(separator)}]) *+"(?:[^"]++|"")*+"?'
        line = re.sub(quoted, "", '"' * in_quotes + line, count=COLUMNS)
    return line.count(separator)


def _too_long(line: int) -> DataError:
    return DataError(
        f"Line {line:,}: expected a row of at most {ROW_BYTES >> 20} MiB, received more. "
        "Is a quote opened there, and not closed?"
    )


def _too_wide(line: int) -> DataError:
    return DataError(f"Line {line:,}: expected at most {COLUMNS:,} columns, received more.")
