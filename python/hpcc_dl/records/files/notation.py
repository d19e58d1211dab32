"""How a file wrote a column. A model remembers it, and a later file is held to it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from hpcc_dl.records.columns import NOTATION


@dataclass(frozen=True)
class Notation:
    """None stands for what is not known, or does not apply."""

    decimal: str | None = None
    """The mark that stood before decimals."""
    thousands: str | None = None
    """The point or comma that grouped thousands."""
    separator: str | None = None
    """What stood between the values, where there were such groups."""
    unit: str | None = None
    """Empty for bare numbers."""
    numbers: Sequence[float] | None = None
    """The least and the greatest."""
    date_order: str | None = None
    years: Sequence[int] | None = None
    """The first and the last."""
    zone: str | None = None
    """`none` for times without one, `utc`, or `offset` if any had another."""
    values: Sequence[str] | None = None
    """The words such as NA that were values of a text column, in lower case."""
    missing: Sequence[str] | None = None
    """The words of --missing."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**stored)

    def marking(self, field: pa.Field) -> pa.Field:
        """The field, with this in its metadata."""
        known = {key: value for key, value in vars(self).items() if value is not None}
        return field.with_metadata({NOTATION: json.dumps(known)}) if known else field
