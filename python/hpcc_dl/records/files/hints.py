"""What the caller already knows of the columns' types."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Hints:
    """The names of the columns that must be text, and of those that must be numbers."""

    as_text: Collection[str]
    as_numbers: Collection[str]
    used: Collection[str] | None = None  # where not all are; the rest are never refused

    def is_used(self, column: str) -> bool:
        return self.used is None or column.casefold() in map(str.casefold, self.used)

    def is_text(self, column: str) -> bool:
        return column.casefold() in map(str.casefold, self.as_text)

    def is_number(self, column: str) -> bool:
        return column.casefold() in map(str.casefold, self.as_numbers)
