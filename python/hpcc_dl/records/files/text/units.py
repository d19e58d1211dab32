"""Finds the unit beside a number, and refuses numbers that are not in the unit expected."""

import re
import statistics
from collections.abc import Collection, Iterable

from hpcc_dl.errors import DataError, listing
from hpcc_dl.records.files.notation import Notation

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
# Other letters count only after a space, since 12B is likelier to be a code.
_KNOWN = (
    rf"{_CURRENCY}|[%‰°℃℉gtmlLsh]|(?i:°[cf]|[kmµ]g|lbs?|oz|[kcm]m|mi|ft|in|[mc]l|m[²³]|km/h|mph|ms|"
    r"[kmgt]i?b|kwh?|[kmg]?hz|kcal|(?:sec|min|hr|yr|second|minute|hour|day|week|month|year|"
    r"(?:kilo)?gram|mile|(?:met|lit)(?:re|er))s?)"
)
_BESIDE = re.compile(rf"[-(]?({_CURRENCY})\s?-?\d.*|.*?\d(\s?(?:{_KNOWN})|\s[^\d\s]{{1,3}})")
_ALONE = re.compile(rf"{_KNOWN}|\[[^\d\"]+\]|\(\D+\)")
# Bare numbers this many times beyond all those that had a unit must be in another.
_FAR = 10
LONGEST_NUMBER = 1_000  # characters. To search a long text for one takes seconds.


def unit_of(cell: str) -> str:
    match = _BESIDE.fullmatch(cell) if len(cell) <= LONGEST_NUMBER else None
    return (match[1] or match[2]).strip() if match else ""


def singular(unit: str) -> str:
    """Days and day are one unit, but ms and m are not."""
    return unit[:-1] if len(unit) > 2 and unit.isalpha() and unit[-1] in "sS" else unit


def is_unit(cell: str) -> bool:
    return bool(_ALONE.fullmatch(cell))


def mixed(name: str, cells: Collection[str]) -> DataError:
    return DataError(
        f'Column "{name}": expected numbers in one unit, received {listing(cells)}. '
        "Convert them to one unit, or give the column a role of category."
    )


def check_unit(name: str, trained: Notation, found: Notation, sample: Iterable[float]) -> None:
    """Where only one of two files names the unit, the sizes of their numbers must agree."""
    if singular(found.unit or "") == singular(trained.unit or ""):
        return
    if (found.unit and trained.unit) or _differ_in_size(trained, found, sample):
        raise DataError(
            f'Column "{name}": expected {_worded(trained)}, as in training, received '
            f"{_worded(found)}. Write them as they were in training, with the same unit."
        )


def _differ_in_size(trained: Notation, found: Notation, sample: Iterable[float]) -> bool:
    if not (trained.numbers and found.numbers):
        return False
    before, now = (max(map(abs, numbers)) for numbers in (trained.numbers, found.numbers))
    if trained.unit is None:  # it was not recorded, so it may have been this one
        return found.unit == "%" and before <= 1.5 and now > 2 * before
    bare, marked = (before, now) if found.unit else (now, before)
    if "%" in (found.unit, trained.unit) and 0 < bare <= max(1, marked / 50):
        return True  # 0.12 could be 12% or 0.12%
    sizes = [abs(number) for number in sample if number]
    least = trained.numbers[0]
    return bool(sizes) and not least / _FAR <= statistics.median(sizes) <= before * _FAR


def _worded(notation: Notation) -> str:
    span = " from {:g} to {:g}".format(*notation.numbers) if notation.numbers else ""
    return f"numbers{span} in {notation.unit}" if notation.unit else f"bare numbers{span}"
