"""Reads any field of the records as labels, numbers or dates, to group the rows by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import OptionError
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.encoders.dates import Date, as_days
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import unknown_values, wished_roles
from hpcc_dl.records.columns import SCALARS, Array, as_floats, kind_of
from hpcc_dl.records.labels import Vocabulary, blank_out, distinct_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk

_LONGEST_LABEL = 200


@dataclass(frozen=True)
class Field:
    """One that the model knows is read as the model reads it."""

    name: str
    roles: list[str]  # the first that fits all the rows is the one
    unknown: list[str]
    order: str  # of a date's day and month
    spellings: list[str]

    @classmethod
    def each(
        cls, names: Sequence[str], schema: pa.Schema, selection: Selection, features: list[Feature]
    ) -> Iterator[Self]:
        told, unknown = wished_roles(schema, selection), unknown_values(schema, selection)
        by_name = {feature.name.lower(): feature for feature in reversed(features)}
        for name in names:
            if (kind := kind_of(schema.field(name).type)) not in SCALARS:
                raise OptionError(
                    f'Field "{name}": expected a category, a number or a date, received a {kind}.'
                )
            known = by_name.get(name.lower())
            role = known.role if known and not known.is_constant else ""
            role = told[name].name if name in told else role
            if kind == "boolean" or role not in ("", "number", "date"):
                roles = ["category"]
            elif role or kind == "date":
                roles = [role or kind]
            else:
                roles = ["date", "number" if kind == "number" else "category"]
            encoder, blanks = (known.encoder, known.unknown) if known else (None, [])
            order = encoder.order if isinstance(encoder, Date) else ""
            spellings = encoder.vocabulary if isinstance(encoder, Category) else []
            yield cls(name, roles, unknown[name] + blanks, order, spellings)

    def labels(self, chunk: Chunk) -> tuple[pa.Array, Array]:
        """Labels, of which '' is for missing values, and each row's place among them."""
        labels, codes = distinct_labels(blank_out(chunk.column(self.name), self.unknown))
        if self.spellings:
            places = self._vocabulary.positions(labels)
            known = pa.array(self.spellings).take(pa.array(places, mask=places < 0))
            labels = pc.if_else(pc.equal(labels, ""), labels, pc.coalesce(known, labels))
        return pc.utf8_slice_codeunits(labels, 0, _LONGEST_LABEL), codes

    def numbers(self, chunk: Chunk, role: str) -> Array:
        """NaN where one is missing. A date is given as 20240131."""
        column = blank_out(chunk.column(self.name), self.unknown)
        problems = Problems(chunk.ordinals, name=self.name)
        if role == "number":
            values = as_floats(blank_out(as_kind("number", column, problems), self.unknown))
            if "category" in self.roles:
                problems.flag(abs(values) >= 2**53, lambda _: "expected a number, received a code.")
            return np.where(np.isfinite(values), values, np.nan)
        coded = column.dictionary_encode(null_encoding="encode")
        (days, invalid), codes = as_days(coded.dictionary, self.order), coded.indices.to_numpy()
        problems.flag(invalid[codes], lambda row: f"expected a date, received {column[row]}.")
        day = np.floor(np.nan_to_num(days)).astype(int).astype("M8[D]")
        year, month = np.divmod((first := day.astype("M8[M]")).astype(int) + 1970 * 12, 12)
        written = year * 10_000 + (month + 1) * 100 + (day - first).astype(int) + 1
        return np.asarray(np.where(np.isnan(days), np.nan, written)[codes])

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.spellings)
