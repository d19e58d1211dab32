"""Reads dates, with or without a time of day."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self

import pyarrow as pa

from hpcc_dl.records.files.text.parser import Parser

MOMENT = pa.timestamp("us")
# What two digits stand for where nothing else is known: from POSIX's first year until now.
RECENT_YEARS = range(1969, datetime.now().year + 1)
VERSION = re.compile(r"\d\.[1-9]\d?\.\d\d")

# Two digits may stand for a year so far ahead, in a column whose years span no more than this.
_YEARS_AHEAD, _SHORT_RUN = 10, 25
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ENDINGS = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4})"
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_ANY_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = r"(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.]*)\s?(?P<half>[ap]m)?"
_TIME = rf"(?:(?:T|,? +){_CLOCK} ?(?:UTC|GMT)?(?P<zone>Z|[-+][\d:]+)?)?"
_ZONE = re.compile(r":\d\d.*?(?:(?P<offset>[-+][0:]*[1-9][\d:]*)|[-+][0:]+|Z|UTC|GMT)$")
_PAIR = re.compile(r"(\d{4})[-/](\d\d)")
_ERA = r"(?P<year>(?:19|20)\d\d)(?P<day>)"  # of a month, which has less to tell it from a code
_FORMS = {
    order: [re.compile(form + _TIME, re.IGNORECASE) for form in forms]
    for order, forms in {
        "": [
            f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
            f"{_DAY}[- ]{_NAME}[- ]{_ANY_YEAR}",
            f"{_NAME} {_DAY},? {_ANY_YEAR}",
            rf"{_ERA}[-/](?P<month>\d\d)",
            rf"(?P<month>{'|'.join(_MONTHS)})(?:{_ENDINGS})?\.?[- ]{_ERA}",
        ],
        "dmy": [f"{_DAY}[-/.]{_MONTH}[-/.]{_ANY_YEAR}"],
        "mdy": [f"{_MONTH}[-/]{_DAY}[-/]{_ANY_YEAR}"],
        "m.d.y": [rf"{_MONTH}\.{_DAY}\.{_ANY_YEAR}"],
        "ymd": [r"(?P<year>\d\d)[-/.](?P<month>\d\d)[-/.](?P<day>\d\d)"],
    }.items()
}


@dataclass(frozen=True)
class Dates(Parser):
    convention: str = ""
    """The order of the parts, or nothing for the forms that leave no doubt."""
    years: range = RECENT_YEARS
    """Those that two digits can stand for."""
    guesses: bool = False
    """Whether two digits that stand for none of them still fit, as some other year."""
    takes_versions: bool = False
    """Whether 1.2.10 fits."""

    expects = "a date"

    def parse(self, cell: str) -> datetime | None:
        if not self.takes_versions and VERSION.fullmatch(cell):
            return None
        for form in _FORMS[self.convention]:
            if match := form.fullmatch(cell):
                parts = match.groupdict("")
                try:
                    return _moment(self._in_full(parts.pop("year")), **parts)
                except (ValueError, OverflowError):
                    return None
        return None

    def cast(self, cells: pa.Array) -> pa.Array | None:
        return None if self.convention else cells.cast(MOMENT)

    def complaint(self, cell: str) -> str | None:
        if not replace(self, guesses=True).parse(cell):
            return None
        return (
            f'the century of "{cell}" is in doubt. Write years with four digits, or name the '
            "earliest that two can stand for, as in --earliest-year 1930"
            + (". If the year comes first, pass --date-order ymd" * (self.convention == "dmy"))
        )

    def reaching(self, first: int, last: int) -> Self:
        """For a column of these years. A short run of them may go on into the near future."""
        is_near = 0 <= last - RECENT_YEARS.stop < _YEARS_AHEAD and last - first <= _SHORT_RUN
        if is_near and self.years == RECENT_YEARS:
            return replace(self, years=range(self.years.start, last + 1))
        return self

    def _in_full(self, year: str) -> str:
        if len(year) > 2:
            return year
        placed = self.years.start + (int(year) - self.years.start) % 100
        if placed not in self.years and not self.guesses:
            raise ValueError(year)
        return f"{placed:04}"


def lenient_dates(years: range) -> list[Dates]:
    """A parser for each order, for finding out whether cells are dates at all."""
    return [Dates(order, years, guesses=True, takes_versions=True) for order in _FORMS]


def only_resemble_months(cells: Collection[str]) -> bool:
    """Whether these are seasons such as 2011-12, or weeks such as 2024-13."""
    pairs = [(int(m[1]), int(m[2])) for m in map(_PAIR.fullmatch, cells) if m]
    are_seasons = all((year + 1) % 100 == part for year, part in pairs)
    return 2 * len(pairs) > len(cells) and (are_seasons or any(part > 12 for _, part in pairs))


def zone_of(cells: Collection[str]) -> str:
    """As a `Notation` has it."""
    zones = [match["offset"] for match in map(_ZONE.search, cells) if match]
    return "offset" if any(zones) else "utc" if zones else "none"


def _moment(
    year: str, month: str, day: str, hour: str, rest: str, half: str, zone: str
) -> datetime:
    if month.isalpha():
        month = str(_MONTHS.index(month.lower()) + 1)
    moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day or 1:0>2}T{hour:0>2}{rest}{zone}")
    if half:
        moment = moment.replace(hour=moment.hour % 12) + timedelta(hours=12 * (half[0] in "pP"))
    return moment.astimezone(UTC).replace(tzinfo=None) if zone else moment
