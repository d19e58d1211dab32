"""What the user and the caller can say about a file that does not speak for itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.records.files.notation import Notation
from hpcc_dl.records.files.text.dates import RECENT_YEARS

_DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class Hints:
    """Overrides for an ambiguous file. Most of what is left unset is worked out from the file."""

    separator: str | None = None
    """One character, or `tab`."""
    decimal: str | None = None
    """`.` or `,`: settles numbers such as 1,234."""
    encoding: str | None = None
    """By default, UTF-8."""
    missing: Sequence[str] = ()
    """More words that mean a missing value."""
    columns: Sequence[str] = ()
    """The columns' names, for a file without a header row."""
    date_order: str | None = None
    """`dmy`, `mdy` or `ymd`: settles dates such as 01/02/2024."""
    format: str | None = None
    """`csv`, `jsonl`, `parquet` or `npz`. By default, the file's name says which."""
    earliest_year: int | None = None
    """Settles the century of a year of two digits."""
    as_text: Collection[str] = ()
    """The columns that stay text."""
    as_numbers: Collection[str] = ()
    """The columns that must hold numbers."""
    as_dates: Collection[str] = ()
    """The columns that should hold dates."""
    used: Collection[str] | None = None
    """The columns that are read, if not all. Any other is never refused, and is text if unclear.

    A name that ends in a point stands for the members of a nested record.
    """
    notations: Mapping[str, Notation] = field(default_factory=dict)
    """How the training rows wrote their columns."""
    target: str = ""
    """The column to predict, if it may hold classes."""
    classes: Sequence[str] = ()
    """Those that the user has stated."""
    is_classification: bool = False
    """Whether the target holds classes, however many."""
    prefixes: Sequence[str] = ()
    """Of the sides of pairs, whose numbers and dates may be mistyped, and are then text."""

    def __post_init__(self) -> None:
        # Names match in any letter case.
        for names in ("as_text", "as_numbers", "as_dates", "used"):
            if (given := getattr(self, names)) is not None:
                object.__setattr__(self, names, {name.casefold() for name in given})
        object.__setattr__(self, "notations", {k.casefold(): v for k, v in self.notations.items()})
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise OptionError(f'--separator: expected one character or "tab", received "{mark}".')
        if self.decimal not in (None, ".", ","):
            raise OptionError(f'--decimal: expected "." or ",", received "{self.decimal}".')
        if self.date_order is not None and self.date_order not in _DATE_ORDERS:
            raise OptionError(unknown("--date-order", self.date_order, _DATE_ORDERS))
        if self.earliest_year is not None and not 1000 <= self.earliest_year <= 9900:
            raise OptionError(
                f"--earliest-year: expected a year such as 1930, received {self.earliest_year}."
            )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(
                f'--encoding "{self.encoding}" is unknown. Expected a name such as cp1252.'
            ) from None

    def is_used(self, column: str) -> bool:
        name = column.casefold()
        return self.used is None or name in self.used or f"{name.partition('.')[0]}." in self.used

    def is_side(self, column: str, columns: Collection[str]) -> bool:
        """Whether its other side is among `columns`, which are in lower case."""
        return any(
            column.lower().startswith(own) and other + column.lower()[len(own) :] in columns
            for own, other in permutations(map(str.lower, self.prefixes), 2)
        )

    def is_text(self, column: str) -> bool:
        return column.casefold() in self.as_text

    def is_number(self, column: str) -> bool:
        return column.casefold() in self.as_numbers

    def is_date(self, column: str) -> bool:
        return column.casefold() in self.as_dates

    def is_target(self, column: str) -> bool:
        return bool(self.target) and column.casefold() == self.target.casefold()

    def classes_of(self, column: str) -> Sequence[str]:
        return self.classes if self.is_target(column) else ()

    def notation(self, column: str) -> Notation:
        return self.notations.get(column.casefold(), Notation())

    def missing_in(self, column: str) -> tuple[str, ...]:
        """The words of --missing, now and in training."""
        return tuple(dict.fromkeys([*self.missing, *(self.notation(column).missing or ())]))

    def short_years(self, column: str) -> range:
        """The years that two digits can safely stand for: a century of them, at most."""
        if self.earliest_year:
            return range(self.earliest_year, self.earliest_year + 100)
        if not (trained := self.notation(column).years):
            return RECENT_YEARS
        first, last = trained
        slack = max(0, 100 - (last - first)) // 4
        return range(max(first - slack, last - 99), min(last + slack, first + 99) + 1)
