"""Decides each column's type from the statistics of a whole file."""

from collections.abc import Collection

import pyarrow as pa

from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.text.column import Column
from hpcc_dl.records.files.text.dates import MOMENT
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.parser import Lists, Parser
from hpcc_dl.records.files.text.statistics import ColumnStatistics


def infer(
    statistics: Collection[ColumnStatistics], hints: Hints, separator: str = ","
) -> list[Column]:
    # One column's 12,5 or 31/01/2024 shows how to read another's 1,234 or 01/02/2024.
    winners = [stats.best() for stats in statistics if stats.is_uniform()]
    shown = {best[0].convention for best in winners if len(best) == 1}
    stated = {hints.decimal, hints.date_order}
    columns = []
    for stats in statistics:
        parsers = stats.best()
        for conventions in stated, shown, _customary(stats, separator):
            parsers = [one for one in parsers if one.convention in conventions] or parsers
        column = _column(stats, parsers, hints)
        if (column.has_invalid_cells or column.alternative) and not hints.is_used(stats.name):
            column = Column(stats.name, pa.string(), hints.missing)
        columns.append(column)
    return columns


def _customary(stats: ColumnStatistics, separator: str) -> set[str]:
    """The decimal point, where it is safe to assume."""
    whole = {parser.convention for parser in stats.best() if stats.types[parser] == pa.int64()}
    # If both marks give whole numbers, there is no mark. Semicolons go with decimal commas, so
    # among them 1.234 may be a whole number.
    is_safe = separator == "," or whole == {".", ","} or (whole == {","} and separator != ";")
    return {"."} if is_safe else set()


def _column(stats: ColumnStatistics, parsers: list[Parser], hints: Hints) -> Column:
    name, missing = stats.name, hints.missing
    as_number = hints.is_number(name)
    text = Column(name, pa.string(), missing)
    numbers = Column(name, pa.float64(), missing, Numbers(), has_invalid_cells=stats.count > 0)
    if hints.is_text(name):
        return text
    if not parsers:
        return numbers if as_number or not stats.count else text

    parser, alternative = parsers[0], parsers[1] if len(parsers) > 1 else None
    if as_number and isinstance(parser, Lists):
        return numbers
    if not as_number and (stats.has_codes or not stats.is_meant_for(parser)):
        return text
    kind = stats.types[parser]
    if kind == MOMENT and not stats.has_times and not as_number:
        kind = pa.date32()
    return Column(name, kind, missing, parser, alternative, not stats.is_uniform(), not as_number)
