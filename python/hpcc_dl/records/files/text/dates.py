"""Reads dates, with or without a time of day."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from hpcc_dl.records.files.text.parser import Parser

MOMENT = pa.timestamp("us")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4})"
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
# Two digits make a year only where they cannot be the end of a version such as 1.2.10.
_ANY_YEAR = r"(?P<year>\d{4}|(?<!\.)(?<!\d-)\d\d)"
_TIME = r"(?:[T ](?P<hour>\d\d?)(?P<rest>:\d\d[\d:.]*) ?(?P<half>[ap]m)?(?P<zone>Z|[-+][\d:]+)?)?"
_FORMS = {
    order: [re.compile(form + _TIME, re.IGNORECASE) for form in forms]
    for order, forms in {
        "": [
            f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
            f"{_DAY}[- ]{_NAME}[- ]{_ANY_YEAR}",
            f"{_NAME} {_DAY},? {_YEAR}",
        ],
        "dmy": [f"{_DAY}[-/.]{_MONTH}[-/.]{_ANY_YEAR}"],
        "mdy": [f"{_MONTH}[-/]{_DAY}[-/]{_ANY_YEAR}"],
    }.items()
}


@dataclass(frozen=True)
class Dates(Parser):
    convention: str = ""
    """`dmy`, `mdy`, or nothing for the forms that leave no doubt."""

    expects = "a date"

    def parse(self, cell: str) -> datetime | None:
        for form in _FORMS[self.convention]:
            if match := form.fullmatch(cell):
                try:
                    return _moment(**match.groupdict(""))
                except (ValueError, OverflowError):
                    return None
        return None

    def cast(self, cells: pa.Array) -> pa.Array | None:
        return None if self.convention else cells.cast(MOMENT)


def _moment(
    year: str, month: str, day: str, hour: str, rest: str, half: str, zone: str
) -> datetime:
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year
    if month.isalpha():
        month = str(_MONTHS.index(month.lower()) + 1)
    moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{zone}")
    if half:
        moment = moment.replace(hour=moment.hour % 12) + timedelta(hours=12 * (half[0] in "pP"))
    return moment.astimezone(UTC).replace(tzinfo=None) if zone else moment
