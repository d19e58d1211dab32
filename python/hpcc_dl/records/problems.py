"""Refuses a bad row by its field and number, or keeps its problem for the caller."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array, as_floats


@dataclass(frozen=True)
class Problems:
    """Where encoders report the bad values of some rows."""

    ordinals: Array  # of the rows
    keep: bool = False
    found: dict[int, str] = field(default_factory=dict)  # by position among the rows
    name: str = ""
    lengths: Array | None = None  # of each row's list, where the values are elements of lists
    files: pa.Array | None = None  # the name of the file that each row came from

    def of_field(self, name: str) -> "Problems":
        return replace(self, name=f"{self.name}.{name}" if self.name else name)

    def of_elements(self, lengths: Array) -> "Problems":
        return replace(self, lengths=lengths)

    def of_files(self, files: pa.Array | None) -> "Problems":
        return replace(self, files=files)

    @contextmanager
    def among(self, wanted: Array) -> Iterator["Problems"]:
        """For only some of the rows."""
        yield (own := Problems(self.ordinals[wanted], self.keep))
        places = np.flatnonzero(wanted)
        for row, message in own.found.items():
            self._report(int(places[row]), message)

    def flag(self, bad: Array, why: Callable[[int], str]) -> None:
        """Reports each value where `bad` is true. `why` words the complaint about one."""
        indexes = np.flatnonzero(bad)
        rows = indexes if self.lengths is None else self.lengths.cumsum().searchsorted(indexes + 1)
        for index, row in zip(indexes.tolist(), rows.tolist(), strict=True):
            file = "" if self.files is None else f", file {str(self.files[row]).rstrip()}"
            place = f'Field "{self.name}", row {self.ordinals[row]:,}{file}'
            self._report(row, f"{place}: {why(index)}")

    def flag_rows(self, bad: Array, why: str) -> None:
        """Reports rows that no one field is to blame for."""
        for row in np.flatnonzero(bad).tolist():
            self._report(row, f"Row {self.ordinals[row]:,}: {why}")

    def flag_infinite(self, column: pa.Array) -> None:
        if pa.types.is_floating(column.type):
            self.finite(as_floats(column))

    def flag_inexact(self, column: pa.Array) -> None:
        """For codes, which a float cannot tell apart once they are large enough."""
        if pa.types.is_floating(column.type):
            values = self.finite(as_floats(column))
            self.flag(
                np.abs(values) >= 2.0 ** (53 if column.type == pa.float64() else 24),
                lambda i: (
                    f"expected an exact code, received {values[i]:g} as a floating-point number, "
                    "which has lost its last digits. Store the codes as integers or strings."
                ),
            )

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
