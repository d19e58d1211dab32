"""Decides each column's type and notation from the statistics of a whole file."""

import math
import re
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.notation import Notation
from hpcc_dl.records.files.text import units
from hpcc_dl.records.files.text.column import Column
from hpcc_dl.records.files.text.conventions import Conventions
from hpcc_dl.records.files.text.dates import VERSION, Dates, only_resemble_months, zone_of
from hpcc_dl.records.files.text.missing import meant_words, words_among
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.parser import Lists, Parser
from hpcc_dl.records.files.text.statistics import MOST_LABELS, ColumnStatistics

_EXACT_IN_A_FLOAT = 2**53
_WHOLE = re.compile(r"[-+]?\d+([.,]0*)?")
# With no more values than this, such as "6 months" and "1 year", a category serves as well.
_FEW_VALUES = 10
_MOST_UNITS = 6
_ROWS_A_CLASS = 5
_BAND = re.compile(r"^[<>≤≥]|\d ?\+|\d ?- ?\d")


def infer(statistics: Collection[ColumnStatistics], hints: Hints, separator: str) -> list[Column]:
    conventions = Conventions(statistics, hints, separator)
    columns, names = [], {stats.name.lower() for stats in statistics}
    for stats in statistics:
        column = _column(stats, conventions.parsers(stats), hints, separator)
        trained, is_side = hints.notation(stats.name), hints.is_side(stats.name, names)
        is_strict = hints.is_used(stats.name) and not is_side
        if isinstance(column.parser, Numbers) and not column.is_suspect:
            sample = (column.parser.parse(cell) or 0 for cell in stats.examples)
            if is_strict or trained.unit:
                units.check_unit(stats.name, trained, column.notation, sample)
        elif not is_strict and column.is_suspect:
            keeps_numbers = isinstance(column.parser, Numbers) and (is_side or trained.numbers)
            column = replace(column, type=pa.string()) if keeps_numbers else _text(stats, hints)
        elif is_strict and not column.parser:
            _refuse_mixed_units(stats, hints)
        columns.append(replace(column, has_gaps=bool(stats.absent)))
    return columns


def _column(stats: ColumnStatistics, parsers: list[Parser], hints: Hints, separator: str) -> Column:
    name, as_number = stats.name, hints.is_number(stats.name)
    notation = Notation(missing=hints.missing_in(name) or None)
    if hints.is_text(name) or (not as_number and stats.absent & {*hints.classes_of(name)}):
        return _text(stats, hints)
    if not parsers or (as_number and isinstance(parsers[0], Lists)):
        numbers = Column(name, pa.float64(), notation, Numbers(), has_invalid_cells=stats.count > 0)
        return numbers if as_number or not stats.count else _text(stats, hints)

    parser, *rivals = parsers
    kind, is_invalid = stats.types[parser], not stats.is_uniform()
    if not as_number and _is_text(stats, parser, hints):
        return _text(stats, hints)
    if isinstance(parser, Numbers):
        thousands, ends = (
            min(stats.marks - {parser.convention}, default=None),
            stats.extremes[parser],
        )
        notation = replace(
            notation,
            decimal=parser.convention if stats.marks else None,
            thousands=thousands,
            separator=thousands and separator,
            unit=parser.unit,
            numbers=ends if all(map(math.isfinite, ends)) else None,
        )
    elif isinstance(parser, Dates):
        order, years = None if rivals else parser.convention or None, stats.extremes[parser]
        notation = replace(notation, date_order=order, years=years, zone=zone_of(stats.examples))
        parser = parser.reaching(*years)
        if not all(re.search(r"\d{4}", cell) for cell in stats.examples):
            is_invalid = is_invalid or not all(year in parser.years for year in years)
        kind = kind if stats.has_times or as_number else pa.date32()
        parser = replace(parser, guesses=False)
    return Column(name, kind, notation, parser, rivals, is_invalid, not as_number)


def _text(stats: ColumnStatistics, hints: Hints) -> Column:
    values = hints.notation(stats.name).values
    if values is None:
        stated = words_among(hints.classes_of(stats.name))
        values = sorted({*stated, *meant_words(stats.absent, stats.examples)})
    notation = Notation(values=values, missing=hints.missing_in(stats.name) or None)
    return Column(stats.name, pa.string(), notation)


def _is_text(stats: ColumnStatistics, parser: Parser, hints: Hints) -> bool:
    """Whether cells that a parser fits are codes all the same."""
    if stats.has_codes or not stats.is_meant_for(parser):
        return True
    if isinstance(parser, Dates):
        return not hints.is_date(stats.name) and (
            all(map(VERSION.fullmatch, stats.examples))
            or only_resemble_months(stats.examples | stats.labels)
            or _are_classes(stats, hints)
        )
    if isinstance(parser, Numbers) and parser.unit:
        most = MOST_LABELS if stats.types[parser] == pa.int64() else _FEW_VALUES
        if _are_classes(stats, hints, most) or _are_bands(stats):
            return True
    if stats.types[parser] != pa.float64():
        return False
    is_long = _EXACT_IN_A_FLOAT <= max(map(abs, stats.extremes[parser])) < math.inf
    return is_long and all(map(_WHOLE.fullmatch, stats.examples))


def _are_classes(stats: ColumnStatistics, hints: Hints, most: int = MOST_LABELS) -> bool:
    """Classes keep their spelling, since predictions are compared with them."""
    are_few = len(stats.labels) <= max(2, min(most, stats.count // _ROWS_A_CLASS))
    return hints.is_target(stats.name) and (hints.is_classification or are_few)


def _are_bands(stats: ColumnStatistics) -> bool:
    """As from "< 1 year" to "10+ years"."""
    are_few = len(stats.labels) <= MOST_LABELS
    return are_few and any(map(_BAND.search, stats.labels))


def _refuse_mixed_units(stats: ColumnStatistics, hints: Hints) -> None:
    is_text = stats.has_codes or hints.is_text(stats.name) or _are_classes(stats, hints)
    if is_text or len(stats.examples) <= _FEW_VALUES:
        return
    measures = [
        (units.singular(unit), cell)
        for cell in sorted(stats.examples)
        for unit in [units.unit_of(cell)]
        if any(Numbers(mark, unit).parse(cell) is not None for mark in ".,")
    ]
    by_unit = dict(measures)
    if len(measures) >= 0.9 * len(stats.examples) and 1 < len(by_unit) <= _MOST_UNITS:
        raise units.mixed(stats.name, [f'"{cell}"' for cell in by_unit.values()])
