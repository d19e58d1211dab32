"""Finds a delimited file's separator and header, below whatever stands above them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

from hpcc_dl.errors import DataError, listing
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import check_name
from hpcc_dl.records.files.text.missing import PADDING, missing_words
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.splitting import split
from hpcc_dl.records.files.text.units import is_unit
from hpcc_dl.records.limits import NAME_LENGTH

_SEPARATORS = "\t;|,"
_LINES_EXAMINED, _CHARACTERS_EXAMINED = 200, 16 << 20
# After a byte-order mark, a quote is taken for part of the name.
AROUND_NAMES = PADDING + '"'


@dataclass(frozen=True)
class Header:
    separator: str
    names: Sequence[str]
    lines: int
    """How many lines come before the first row."""
    pads_quotes: bool
    """Whether spaces stand between a separator and an opening quote."""

    @cached_property
    def words(self) -> list[str]:
        """What a row holds that repeats the header."""
        return [_word(name) for name in self.names]

    def is_no_record(self, cells: Sequence[str]) -> bool:
        """Whether a row is blank, or is the header again because files have been joined."""
        if _word(cells[0] if cells else "") not in self._known:
            return False
        words, names = ([word for word in row if word] for row in (map(_word, cells), self.words))
        if len(names) > 1 and words != names and sorted(words) == sorted(names):
            raise DataError(
                f"The header comes again, with its columns in another order: {listing(words)}. "
                "Give each of the files that were joined the same order."
            )
        return not words or (len(names) > 1 and words == names)

    @cached_property
    def _known(self) -> set[str]:
        return {"", *self.words}


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int


def find_header(path: Path, hints: Hints) -> Header:
    lines = list(_first_lines(path))
    declared = re.fullmatch(r'"?sep=([ -~\t])"?\W*', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines[0] = ""
    marks = hints.separator or (declared[1] if declared else _SEPARATORS)
    separator, rows = _best_split(lines, marks)
    if not rows:
        raise DataError("The file is empty.")
    padded = any(f'{separator} "' in line for line in lines)

    if names := hints.columns:
        first = next((row for row in rows if 2 * len(row.cells) > len(names)), rows[0])
        repeats_names = first.cells == list(names)
        return Header(separator, names, first.end if repeats_names else first.start, padded)
    header, *below = rows[_count_titles(rows) :]
    check_name(max(header.cells, key=len))
    if _is_data(header, below):
        raise DataError(
            f"Line {header.start + 1:,}: expected a header row, received values "
            f"({listing(header.cells)}). Name the {len(header.cells):,} columns with --columns."
        )
    if len(below) > 1 and _holds_units(*below):
        raise DataError(
            f"Line {below[0].start + 1:,}: expected values, received a row of units "
            f"({listing(filter(None, below[0].cells))}). Delete it."
        )
    return Header(separator, header.cells, header.end, padded)


def _first_lines(path: Path) -> Iterator[str]:
    size = 0
    with path.open(encoding="utf-8-sig") as file:
        for line in islice(file, _LINES_EXAMINED):
            yield line
            if (size := size + len(line)) > _CHARACTERS_EXAMINED:
                return


def _best_split(lines: list[str], marks: str) -> tuple[str, list[_Row]]:
    """A mark that gives too many columns is no fault if another is plainly the separator."""
    splits, refusal = {}, None
    for mark in marks:
        try:
            splits[mark] = list(_rows(lines, mark))
        except DataError as error:
            refusal = error
    merits = {mark: _merit(mark, rows) for mark, rows in splits.items()}
    if refusal and not any(even > 1 for even, _ in merits.values()):
        raise refusal
    separator = max(merits, key=merits.__getitem__)
    return separator, splits[separator]


def _word(cell: str) -> str:
    return cell.strip(AROUND_NAMES).lower()


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """The rows that are not blank, with as much of each cell as shows it to be no name."""
    for row, start, end in split(lines, separator, skipinitialspace=True):
        if any(cells := [cell.strip()[: NAME_LENGTH + 1] for cell in row]):
            yield _Row(cells, start, end)


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _merit(separator: str, rows: list[_Row]) -> tuple[int, bool]:
    """Ranks a separator by how many rows it splits evenly."""
    width = _usual_width(rows)
    even = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    # The comma is the default, but loses a tie: it is the likeliest to be part of a value.
    return even, (separator != "," if even else separator == ",")


def _count_titles(rows: list[_Row]) -> int:
    """How many rows come before the first that could name the table's columns."""
    width = _usual_width(rows)
    used = {place for row in rows for place, cell in enumerate(row.cells[:width]) if cell}
    for count, (row, following) in enumerate(pairwise([*rows, rows[-1]])):
        cells = row.cells
        # pandas leaves the first column unnamed.
        named = sum(map(bool, cells[1:])) + 1
        set_apart = following.start > row.end or cells[0].startswith("#")
        if 2 * named > len(used) and not (set_apart and len(cells) < len(used)):
            return count
    return 0


def _is_data(row: _Row, below: list[_Row]) -> bool:
    """Whether a row holds numbers, other than names such as 0, 1, 2 or 2023, 2024."""
    numbers = [cell for cell in row.cells if _is_number(cell)]
    if not numbers:
        return _recurs(row, below)
    if len(numbers) > 1 and re.fullmatch(r"0|(19|20)\d\d", numbers[0]):
        counting = [str(int(numbers[0]) + step) for step in range(len(numbers))]
        if numbers == counting:
            return False
    not_names = {*numbers, *missing_words(())}
    pairs = zip(row.cells, below[0].cells if below else [], strict=False)
    return not any(name not in not_names and _is_number(cell) for name, cell in pairs)


def _recurs(row: _Row, below: list[_Row]) -> bool:
    """Whether each of a row's words is also a value of its column, in rows that are no header."""
    words = list(map(_word, row.cells))
    rows = (list(map(_word, other.cells[: len(words)])) for other in below)
    found = {pair for cells in rows if cells != words for pair in enumerate(cells)}
    return len(words) > 1 and found.issuperset(enumerate(words))


def _holds_units(row: _Row, *below: _Row) -> bool:
    """Whether a row has no values, but units or dashes above the numbers."""
    if any(cell[:1].isdigit() or _is_number(cell) for cell in row.cells):
        return False
    columns = zip(row.cells, *(other.cells for other in below[:10]), strict=False)
    above_numbers = [top for top, *cells in columns if 2 * sum(map(_is_number, cells)) > len(cells)]
    only_dashes = len(row.cells) > 1 and set(row.cells) <= {"", "-"} and "-" in above_numbers
    return only_dashes or any(map(is_unit, above_numbers))


def _is_number(cell: str) -> bool:
    return any(Numbers(decimal).parse(cell) is not None for decimal in ".,")
