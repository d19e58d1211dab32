"""Refuses a bad row by its field and number, or keeps its problem for the caller."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array, owners


@dataclass(frozen=True)
class Problems:
    """Where encoders report the bad values of one run of rows."""

    first: int  # the ordinal of the run's first row
    keep: bool = False
    found: dict[int, str] = field(default_factory=dict)  # by position in the run
    name: str = ""
    rows: Array | None = None  # the row of each value, where values are elements of lists

    def of_field(self, name: str) -> "Problems":
        return replace(self, name=f"{self.name}.{name}" if self.name else name)

    def of_elements(self, lengths: Array) -> "Problems":
        rows = owners(lengths)
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def flag(self, bad: Array, why: Callable[[int], str]) -> None:
        """Reports each value where `bad` is true. `why` words the complaint about one."""
        for index in np.flatnonzero(bad).tolist():
            row = index if self.rows is None else int(self.rows[index])
            self._report(row, f'Field "{self.name}", row {self.first + row:,}: {why(index)}')

    def flag_rows(self, bad: Array, why: str) -> None:
        """Reports rows that no one field is to blame for."""
        for row in np.flatnonzero(bad).tolist():
            self._report(row, f"Row {self.first + row:,}: {why}")

    def finite(self, values: Array) -> Array:
        """Flags rows that hold an infinite value, and returns them with NaN in its place."""
        infinite = np.isinf(values)
        if not infinite.any():
            return values
        self.flag(
            np.asarray(infinite.reshape(len(values), -1).any(axis=1)),
            lambda _: "expected a finite number, received an infinite one.",
        )
        return np.where(infinite, np.nan, values)

    def _report(self, row: int, message: str) -> None:
        if not self.keep:
            raise DataError(message)
        self.found.setdefault(row, message)
