"""A field that both records have: how its sides are found, and read alike whatever their types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import OptionError
from hpcc_dl.preprocessing import roles
from hpcc_dl.preprocessing.coverage import Watch
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.dates import as_days, likeliest_orders
from hpcc_dl.preprocessing.features import Feature, members_of
from hpcc_dl.preprocessing.pairs.spelling import folded, joined
from hpcc_dl.records.columns import NUMERIC, SCALARS, Array, as_floats, elements, kind_of
from hpcc_dl.records.labels import as_labels, blank_out
from hpcc_dl.records.retyping import numbers_in
from hpcc_dl.records.selection import Role
from hpcc_dl.records.source import Chunk

Kind = Literal["text", "number", "date", "vector"]
_AMOUNTS: tuple[Kind, ...] = ("date", "number")
_ISO_DATE = r"^(\d{4})-(\d\d)-(\d\d) *$"
_MOSTLY = 0.7  # of a side's values are numbers or dates, where the others are taken to be mistyped


@dataclass(frozen=True)
class PairedField:
    name: str  # without a prefix
    kind: Kind
    sides: list[Feature]  # each as it would be read alone, which is how drift watches it
    orders: list[str]  # of the day and the month, on each side of a date

    @classmethod
    def fit(cls, name: str, sides: Sequence[tuple[Feature, Seen]], role: Role | None) -> Self:
        features, samples = [feature for feature, _ in sides], [seen.sample for _, seen in sides]
        if any(own.encoder.feed.kind == "array" or own.role == "vector" for own in features):
            forms = {own.name: f"{own.role}{list(own.encoder.feed.shape)}" for own in features}
            if len(set(forms.values())) > 1:
                left, right = (f'"{column}" is {form}' for column, form in forms.items())
                raise OptionError(
                    f"pairs: expected both sides to have one role and shape, but {left} and "
                    f"{right}. Give them the same role, or exclude them."
                )
            return cls(name, "vector", features, [])
        kinds = {role.name} if role else {roles.infer(seen) for _, seen in sides}
        # A file whose dates were all sound is read as text once one of them is mistyped.
        orders = [
            likeliest_orders(sample)[0] or feature.notation.get("date_order") or ""
            for feature, sample in zip(features, samples, strict=True)
            if "date" in kinds
        ]
        for kind in _AMOUNTS:
            field = cls(name, kind, features, orders)
            if kind in kinds and (role or all(map(field._is_mostly_read, samples, (0, 1)))):
                return field
        return cls(name, "text", features, [])

    def spelt(self, column: pa.Array, side: int) -> pa.Array:
        """In lower case and without accents, or '' if absent. A date is spelt as 20240131."""
        return self.read(column, side)[0]

    def read(self, column: pa.Array, side: int) -> tuple[pa.Array, Array]:
        """Each value's spelling, and its amount or its day, which is NaN if it has none."""
        column = blank_out(column, self.sides[side].unknown)
        if self.kind == "text" or kind_of(column.type) not in SCALARS:
            return folded(_as_text(column)), np.full(len(column), np.nan)
        if self.kind == "date":
            if kind_of(column.type) == "string":  # digits alone are read many times faster
                column = pc.replace_substring_regex(column, _ISO_DATE, r"\1\2\3")
            days, invalid = as_days(column, self.orders[side])
            dates = pa.array(np.floor(days), from_pandas=True).cast("int32").cast("date32")
            digits = pc.replace_substring(dates.cast("string").fill_null(""), "-", "")
            return pc.if_else(invalid, folded(as_labels(column)), digits), days
        # A REAL4 goes by its text, or its 19.99 would be 19.9899998.
        if kind_of(column.type) in NUMERIC and column.type != pa.float32():
            column = column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column
            values = as_floats(column)
        else:
            values = as_floats(numbers_in(column)[0])
        # A float has lost the last digits of a long code, so that keeps its own.
        labels = pc.if_else(abs(values) < 2**53, as_labels(pa.array(values)), as_labels(column))
        return folded(labels), np.where(np.isinf(values), np.nan, values)

    def both(self, chunk: Chunk) -> tuple[list[pa.Array], list[Array]]:
        left, right = (self.read(chunk.column(own.name), n) for n, own in enumerate(self.sides))
        return [left[0], right[0]], [left[1], right[1]]

    @property
    def watches(self) -> list[Watch]:
        """Some numbers or dates may be mistyped. If nearly all are, they are in another form."""

        def count(side: int, chunk: Chunk) -> tuple[int, int]:
            return self._count_unread(chunk.column(self.sides[side].name), side)

        sides = self.sides if self.kind in _AMOUNTS else []
        return [Watch(own.name, partial(count, side)) for side, own in enumerate(sides)]

    def _is_mostly_read(self, sample: pa.Array, side: int) -> bool:
        unread, given = self._count_unread(sample, side)
        return given - unread >= _MOSTLY * given

    def _count_unread(self, column: pa.Array, side: int) -> tuple[int, int]:
        labels, values = self.read(column, side)
        given = pc.not_equal(labels, "").true_count
        return given - int(np.isfinite(values).sum()), given


def roles_of(fields: Sequence[PairedField]) -> dict[str, str]:
    """Each side's, as a user is shown it."""
    return {side.name: f"paired {field.kind}" for field in fields for side in field.sides}


def _as_text(column: pa.Array) -> pa.Array:
    """A set or a child dataset is read as the text of all its values."""
    kind = kind_of(column.type)
    if kind != "child dataset" and not kind.startswith("set"):
        return as_labels(column)
    content, lengths = elements(column)
    steps = pc.binary_join_element_wise(*map(as_labels, members_of(content).values()), " ")
    return joined(steps, lengths, " ")
