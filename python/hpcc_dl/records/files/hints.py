"""What the user and the caller can say about a file that does not speak for itself."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hpcc_dl.errors import OptionError, unknown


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
    """`dmy` or `mdy`: settles dates such as 01/02/2024."""
    format: str | None = None
    """`csv`, `jsonl`, `parquet` or `npz`. By default, the file's name says which."""
    as_text: Collection[str] = ()
    """The columns that stay text."""
    as_numbers: Collection[str] = ()
    """The columns that must hold numbers."""
    used: Collection[str] | None = None
    """The columns that are read, if not all. Any other is never refused, and is text if unclear."""

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise OptionError(f'--separator: expected one character or "tab", received "{mark}".')
        if self.decimal not in (None, ".", ","):
            raise OptionError(f'--decimal: expected "." or ",", received "{self.decimal}".')
        if self.date_order is not None and self.date_order not in ("dmy", "mdy"):
            raise OptionError(unknown("--date-order", self.date_order, ["dmy", "mdy"]))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(
                f'--encoding "{self.encoding}" is unknown. Expected a name such as cp1252.'
            ) from None

    def is_used(self, column: str) -> bool:
        return self.used is None or column.casefold() in map(str.casefold, self.used)

    def is_text(self, column: str) -> bool:
        return column.casefold() in map(str.casefold, self.as_text)

    def is_number(self, column: str) -> bool:
        return column.casefold() in map(str.casefold, self.as_numbers)
