"""The first pass over a text file, which counts how many of a column's cells each parser fits."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import check_width
from hpcc_dl.records.files.simple_types import are_whole_days
from hpcc_dl.records.files.text.cells import Cells
from hpcc_dl.records.files.text.dates import MOMENT, Dates, lenient_dates
from hpcc_dl.records.files.text.missing import is_missing, missing_words, trimmed
from hpcc_dl.records.files.text.numbers import Numbers, has_codes
from hpcc_dl.records.files.text.parser import Booleans, Lists, Parser
from hpcc_dl.records.files.text.units import unit_of

_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)
_SAMPLE = 32
_MOST_EXAMPLES = 256
MOST_LABELS = 50


class ColumnStatistics:
    """What has been seen of one column so far."""

    def __init__(self, name: str, hints: Hints) -> None:
        self.name = name
        self.count = 0
        """How many cells are not missing."""
        self.fits: Counter[Parser] = Counter()
        self.types: dict[Parser, pa.DataType] = {}
        self.extremes: dict[Parser, tuple[Any, Any]] = {}
        """The least and the greatest number, or year."""
        self.examples: set[str] = set()
        self.labels: set[str] = set()
        """Every different cell, until there are more than `MOST_LABELS`."""
        self.absent: set[str] = set()
        """The cells that were taken as missing."""
        self.marks: set[str] = set()
        """Which of the point and the comma occur."""
        self.has_times = False
        self.has_codes = False
        self._missing = missing_words(hints.missing_in(name))
        self._is_used = hints.is_used(name)
        dates = lenient_dates(hints.short_years(name))
        parsers = [Numbers("."), Numbers(","), *dates, Booleans(), Lists()]
        self._parsers: list[Parser] = [] if hints.is_text(name) else parsers

    def add(self, cells: pa.Array) -> None:
        cells = trimmed(cells)
        if (absent := is_missing(cells, self._missing)).true_count:
            self.absent |= {cell or "" for cell in cells.filter(absent).unique().to_pylist()}
            cells = cells.filter(pc.invert(absent))
        if len(cells) == 0:
            return
        sample = set(cells[:: len(cells) // _SAMPLE + 1].to_pylist())
        if len(self.examples) < _MOST_EXAMPLES:
            self.examples |= sample
        if len(self.labels) <= MOST_LABELS:
            self.labels.update(cells.unique()[: MOST_LABELS + 1].to_pylist())
        if self.count:
            favourites = self.best()
        else:
            [(unit, _)] = Counter(map(unit_of, sorted(sample))).most_common(1)
            if unit and self._parsers:
                self._parsers += [Numbers(".", unit), Numbers(",", unit)]
            favourites = [one for one in self._parsers if all(_fitting(one, sample))]
        self.count += len(cells)
        self.has_codes = self.has_codes or has_codes(cells)
        text = cells.buffers()[2].to_pybytes()
        self.marks |= {mark for mark in ".," if mark.encode() in text}

        # Parsers that do not fit are slow, so they are tried only when they stand a chance.
        if len(cells) not in [self._try(parser, cells) for parser in favourites]:
            for parser in self._parsers:
                if parser not in favourites and any(_fitting(parser, sample)):
                    self._try(parser, cells)

    def best(self) -> list[Parser]:
        """The parsers that fit the most cells."""
        most = max(self.fits.values(), default=0)
        best = [parser for parser in self._parsers if most and self.fits[parser] == most]
        return [parser for parser in best if type(parser) is type(best[0])]

    def is_uniform(self) -> bool:
        """Whether some parser fits every cell."""
        return self.count in self.fits.values()

    def is_meant_for(self, parser: Parser) -> bool:
        """Whether the cells that do not fit are mistakes, rather than a sign of a text column."""
        fits = self.fits[parser]
        misfits = self.count - fits
        if misfits <= self.count / 10 or (misfits == 1 and fits > 1):
            return True
        similar = [other for other in self._parsers if type(other) is type(parser)]
        words = sum(all(other.parse(cell) is None for other in similar) for cell in self.examples)
        # Two spellings are mixed, or a few words such as "unknown" stand among many values.
        return words == 0 or (words <= 3 and len(self.examples) - words > 10)

    def _try(self, parser: Parser, cells: pa.Array) -> int:
        """Counts the cells that fit, and widens the type that they need."""
        try:
            values = parser.read(cells)
            kinds = [values.type, self.types.get(parser, pa.null())]
            schemas = [pa.schema([("values", kind)]) for kind in kinds]
            self.types[parser] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            if not self._is_used:
                return 0
            raise DataError(
                f'Column "{self.name}": expected lists whose items are all of one type. '
                f"Mend them, or give the column a role of text. ({error})"
            ) from error
        fits: int = len(values) - values.null_count
        self.fits[parser] += fits
        if values.type == MOMENT:
            self.has_times = self.has_times or not are_whole_days(values)
        if fits and isinstance(parser, Numbers | Dates):
            ends = pc.min_max(values).values()
            found = [(pc.year(end) if end.type == MOMENT else end).as_py() for end in ends]
            found += self.extremes.get(parser, ())
            self.extremes[parser] = min(found), max(found)
        return fits


def collect_statistics(cells: Cells, hints: Hints) -> dict[str, ColumnStatistics]:
    statistics = {name: ColumnStatistics(name, hints) for name in cells.names}
    rows, labels, seen = 0, None, Counter[str]()
    for block in cells.blocks():
        check_width(len({*statistics, *block.schema.names}))
        for name, column in zip(block.schema.names, block.columns, strict=True):
            if name not in statistics:
                statistics[name] = ColumnStatistics(name, hints)
            statistics[name].add(cells.meant(column))
            seen[name] += block.num_rows
        rows += block.num_rows
        labels = block[0] if block.num_rows and cells.names else labels
    if labels is not None and _ends_in_total(labels.to_pylist()):
        raise DataError(
            f"The last row, {cells.place(rows - 1)}, holds totals and is not a record. Delete it."
        )
    for name, stats in statistics.items():
        stats.absent |= {""} if seen[name] < rows else set()
    return statistics


def _ends_in_total(labels: list[str]) -> bool:
    *others, last = labels
    return bool(others and _TOTAL.fullmatch(last) and last not in others)


def _fitting(parser: Parser, cells: Iterable[str]) -> Iterator[bool]:
    return (parser.parse(cell) is not None for cell in cells)
