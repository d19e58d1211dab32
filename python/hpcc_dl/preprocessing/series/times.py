"""Reads a field of times as moments, and writes moments as that field would.

A *moment* is a step number, or else the seconds since 1970.
"""

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.encoders.dates import as_days, likeliest_orders
from hpcc_dl.records.columns import Array, as_floats, is_whole, kind_of, notation_of
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import numbers_in

DAY = 86_400
_MONTH_DIGITS, _DIGITS = 6, 14  # of 202401, and of 20240131235959
_FIRST_YEAR, _LAST_YEAR = 1800, 2200  # beyond which digits are likelier to count steps
_MOST_STEP = 2**53


def are_dates(name: str, column: pa.Array) -> bool:
    """Whether they are dates or timestamps, in any form, and not step numbers."""
    if (numbers := _numbers(column)) is None:
        return True
    is_date = _are_years(_in_full(numbers) // 10**10) & np.isfinite(_days(column, numbers, ""))
    if is_date.mean() > 0.9:
        return True
    # As step numbers, these would have a long gap at each new year.
    for period, base, most in (("weeks", 100, 53), ("quarters", 10, 4), ("days", 1_000, 366)):
        years, parts = np.divmod(numbers, base)
        if (_are_years(years) & (parts >= 1) & (parts <= most)).all() and parts.max() > 3:
            raise DataError(
                f'Field "{name}": expected dates or step numbers, received {period} such as '
                f"{numbers.max():.0f}. Give the date on which each starts."
            )
    in_this_century = (numbers >= 10**5) & (numbers < 10**6), numbers + 2 * 10**7
    is_date = np.isfinite(as_days(pa.array(np.where(*in_this_century, 0)))[0])
    if is_date.all() and np.ptp(numbers // 100):
        raise DataError(
            f'Field "{name}": expected dates or step numbers, received dates such as '
            f"{numbers.max():.0f}. Write years with four digits."
        )
    return False


def order_of(name: str, column: pa.Array) -> str:
    """That of the day and the month, in strings such as 01/02/2024."""
    order, *others = likeliest_orders(column.unique())
    if others and np.isfinite(as_days(column.unique(), order)[0]).any():
        raise DataError(
            f'Field "{name}": its dates could have the day or the month first. Give them as '
            "20240131, which Std.Date.FromStringToDate does."
        )
    return order


def moments(column: pa.Array, is_dated: bool, order: str, problems: Problems) -> Array:
    coded = column.dictionary_encode(null_encoding="encode")
    codes, numbers = coded.indices.to_numpy(), _numbers(coded.dictionary)
    if is_dated:
        found = np.round(_days(coded.dictionary, numbers, order) * DAY)
    else:
        found = np.full(len(coded.dictionary), np.nan) if numbers is None else numbers
    is_good = is_whole(found) & (np.abs(found) < _MOST_STEP)
    expected = "a date, such as 20240131" if is_dated else "a whole step number, or a date"
    problems.flag(
        ~is_good[codes],
        lambda row: f'expected {expected}, received "{as_labels(column[row : row + 1])[0]}".',
    )
    return np.where(is_good, found, 0).astype(np.int64)[codes]


def written(found: Array, field: pa.Field, like: pa.Array, is_dated: bool) -> pa.Array:
    """Digits if the times `like` are digits, and otherwise as ISO 8601 has them."""
    if not is_dated:
        return pa.array(found).cast(pa.string())
    text = np.datetime_as_string(found.astype("M8[s]"))
    if (numbers := _numbers(like)) is not None:
        for mark in "-T:":
            text = np.strings.replace(text, mark, "")
        return pa.array(text.astype(f"U{len(f'{numbers.max():.0f}')}"))
    if not (found % DAY).any() and not (as_days(like)[0] % 1 > 0).any():
        is_months = kind_of(like.type) == "string" and len(as_labels(like[:1])[0].as_py()) == 7
        return pa.array(text.astype("U7" if is_months else "U10"))
    has_zone = getattr(field.type, "tz", None) or notation_of(field).get("zone") in (
        "utc",
        "offset",
    )
    return pa.array(np.strings.add(np.strings.replace(text, "T", " "), "Z" if has_zone else ""))


def _are_years(numbers: Array) -> Array:
    return (numbers >= _FIRST_YEAR) & (numbers <= _LAST_YEAR)


def _numbers(column: pa.Array) -> Array | None:
    """The values, if they are numbers or spell them."""
    if kind_of(column.type) != "string":
        return as_floats(column) if kind_of(column.type) == "number" else None
    values, invalid = numbers_in(column)
    return None if invalid.mean() > 0.5 else as_floats(values)


def _days(column: pa.Array, numbers: Array | None, order: str) -> Array:
    if numbers is None and kind_of(column.type) not in ("date", "string"):
        return np.full(len(column), np.nan)
    return as_days(column if numbers is None else pa.array(_in_full(numbers)), order)[0]


def _in_full(numbers: Array) -> Array:
    """Makes 20240101000000 of 202401, 20240101 and the like, and -1 of any other number."""
    full = np.full(len(numbers), -1.0)
    for digits in range(_MONTH_DIGITS, _DIGITS + 1, 2):
        fits = (numbers >= 10 ** (digits - 1)) & (numbers < 10**digits) & is_whole(numbers)
        full[fits] = numbers[fits] * 10 ** (_DIGITS - digits) + 10**6 * (digits == _MONTH_DIGITS)
    return full
