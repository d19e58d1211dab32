"""Decides each column's type from the surveys of a whole file."""

from collections.abc import Collection

import pyarrow as pa

from hpcc_dl.records.files.dialect import Dialect
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.text.column import Column
from hpcc_dl.records.files.text.dates import MOMENT
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.parser import Lists, Reading
from hpcc_dl.records.files.text.statistics import Survey


def infer(
    surveys: Collection[Survey], hints: Hints, dialect: Dialect, separator: str = ","
) -> list[Column]:
    # One column's 12,5 or 31/01/2024 shows how to read another's 1,234 or 01/02/2024.
    winners = [survey.best() for survey in surveys if survey.is_uniform()]
    shown = {best[0].convention for best in winners if len(best) == 1}
    stated = {dialect.decimal, dialect.date_order}
    columns = []
    for survey in surveys:
        readings = survey.best()
        for conventions in stated, shown, _customary(survey, separator):
            readings = [one for one in readings if one.convention in conventions] or readings
        choose = _column if hints.is_used(survey.name) else _unused_column
        columns.append(choose(survey, readings, hints, dialect))
    return columns


def _customary(survey: Survey, separator: str) -> set[str]:
    """The decimal point, where it is safe to assume."""
    whole = {reading.convention for reading in survey.best() if survey.types[reading] == pa.int64()}
    # If both marks give whole numbers, there is no mark. Semicolons go with decimal commas, so
    # among them 1.234 may be a whole number.
    is_safe = separator == "," or whole == {".", ","} or (whole == {","} and separator != ";")
    return {"."} if is_safe else set()


def _unused_column(
    survey: Survey, readings: list[Reading], hints: Hints, dialect: Dialect
) -> Column:
    column = _column(survey, readings, hints, dialect)
    is_unclear = column.has_strays or column.rival is not None
    return Column(survey.name, pa.string(), dialect.missing) if is_unclear else column


def _column(survey: Survey, readings: list[Reading], hints: Hints, dialect: Dialect) -> Column:
    name, missing = survey.name, dialect.missing
    as_number = hints.is_number(name)
    text = Column(name, pa.string(), missing)
    numbers = Column(name, pa.float64(), missing, Numbers(), has_strays=survey.count > 0)
    if hints.is_text(name):
        return text
    if not readings:
        return numbers if as_number or not survey.count else text

    reading, rival = readings[0], readings[1] if len(readings) > 1 else None
    if as_number and isinstance(reading, Lists):
        return numbers
    if not as_number and (survey.has_codes or not survey.is_meant_for(reading)):
        return text
    kind = survey.types[reading]
    if kind == MOMENT and not survey.has_times and not as_number:
        kind = pa.date32()
    return Column(name, kind, missing, reading, rival, not survey.is_uniform(), not as_number)
