"""A field of the user's records, with the encoder that its role calls for."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.records import roles
from hpcc_dl.records.columns import Array, blank_out, elements, kind_of, owners, places
from hpcc_dl.records.encoders.arrays import Raw, Vector
from hpcc_dl.records.encoders.base import Encoder, Feed, Seen
from hpcc_dl.records.encoders.categories import (
    MOST_ONE_HOT,
    Category,
    Text,
    Tokens,
    covering_length,
)
from hpcc_dl.records.encoders.numbers import Date, Number
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import ELEMENT_TYPES, Role

_LONGEST_SEQUENCE = 256
_SCALARS = ("number", "boolean", "string", "date")
_NUMERIC_SETS = ("set of number", "set of boolean")


@dataclass(frozen=True)
class Wishes:
    """The roles and unknown values that the user named, by field."""

    roles: Mapping[str, Role]
    unknown: Mapping[str, list[str]]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: str  # the kind of type that it had in training
    role: str
    unknown: list[str]
    encoder: Encoder

    @classmethod
    def fit(cls, seen: Seen, role: Role | None, wishes: Wishes) -> Self:
        role = role or Role(roles.infer(seen))
        if seen.kind not in _KINDS[role.name]:
            possible = [name for name, kinds in _KINDS.items() if seen.kind in kinds]
            remedy = f"It can be: {listing(possible)}." if possible else "Exclude it."
            raise OptionError(
                f'Field "{seen.field.name}" is a {seen.kind}, which cannot have the role '
                f"{role.name}. {remedy}"
            )
        encoder: Encoder
        if role.name == "sequence":
            encoder = Sequence.fit(seen, role, wishes)
        else:
            encoder = _ENCODERS.get(role.name, Raw).fit(seen, role)
        return cls(seen.field.name, seen.kind, role.name, seen.unknown, encoder)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        problems = problems.of_field(self.name)
        column = of_kind(problems.name, self.kind, column)
        return self.encoder.encode(blank_out(column, self.unknown), problems)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict`."""
        settings = stored["encoder"]
        encoder: Encoder
        if stored["role"] == "sequence":
            members = [Feature.from_json(member) for member in settings["members"]]
            encoder = Sequence(members, settings["length"])
        else:
            encoder = _ENCODERS.get(stored["role"], Raw)(**settings)
        return cls(**{**stored, "encoder": encoder})


@dataclass(frozen=True)
class Sequence:
    """The last `length` steps of a child dataset or a ragged set, aligned at their end.

    A step is its members' encodings, then a 1 that tells it from padding.
    """

    members: list[Feature]
    length: int

    @classmethod
    def fit(cls, seen: Seen, role: Role, wishes: Wishes) -> Self:
        steps, lengths = elements(seen.sample)
        members = []
        for name, column in _members(steps).items():
            path = f"{seen.field.name}.{name}"
            member = Seen(
                pa.field(path, column.type),
                pa.chunked_array([column]),
                np.ones(len(column), bool),
                wishes.unknown.get(path, []),
            )
            feature = Feature.fit(member, _member_role(member, wishes.roles.get(path)), wishes)
            members.append(dataclasses.replace(feature, name=name))
        return cls(members, role.length or covering_length(lengths, _LONGEST_SEQUENCE))

    @property
    def feed(self) -> Feed:
        width = sum(member.encoder.feed.network_shape[0] for member in self.members)
        return Feed("steps", (self.length, width + 1))

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        steps, lengths = elements(column)
        padded = np.zeros((len(column), *self.feed.shape), np.float32)
        if not len(steps):
            return padded
        place = places(lengths) + np.repeat(self.length - lengths, lengths)
        kept = place >= 0
        columns = {name.lower(): member for name, member in _members(steps).items()}
        problems, parts = problems.of_elements(lengths), []
        for member in self.members:
            if member.name.lower() not in columns:
                raise DataError(
                    f'The model needs the field "{problems.name}.{member.name}", which the '
                    f"records lack. The child dataset has: {listing(columns)}."
                )
            part = member.encode(columns[member.name.lower()], problems)[kept]
            feed = member.encoder.feed
            parts.append(part == np.arange(feed.codes) if feed.kind == "flags" else part)
        padded[owners(lengths)[kept], place[kept]] = np.column_stack([*parts, kept[kept]])
        return padded


def of_kind(name: str, expected: str, column: pa.Array) -> pa.Array:
    """Refuses a column whose type has changed since training."""
    received = kind_of(column.type)
    if received == expected:
        return column
    is_list = received.startswith("set") and expected.startswith(("set", "child"))
    if is_list and not len(column.flatten()):
        # A file that holds only empty lists cannot say what their elements are.
        return pa.array([[]] * len(column), pa.list_(pa.float64()))
    raise DataError(
        f'Field "{name}": the model was trained on a {expected}, and received a {received}.'
    )


def _members(steps: pa.Array) -> dict[str, pa.Array]:
    """A step's scalar fields. A list or DATA inside a step counts by its length."""
    if not pa.types.is_struct(steps.type):
        return {"element": steps}
    columns = {
        field.name: column for field, column in zip(steps.type, steps.flatten(), strict=True)
    }
    return {
        name: column if kind_of(column.type) in _SCALARS else pa.array(elements(column)[1])
        for name, column in columns.items()
    }


def _member_role(member: Seen, wished: Role | None) -> Role:
    name = wished.name if wished else roles.infer(member)
    if name in ("number", "date"):
        return Role(name)
    if wished and name != "category":
        raise OptionError(
            f'Field "{member.field.name}" is in a child dataset: expected the role number, date '
            f"or category, received {name}."
        )
    return Role("category", vocabulary=MOST_ONE_HOT)


# Every other role names an element type, and is `Raw`.
_ENCODERS: dict[str, type[Number | Date | Category | Tokens | Vector | Raw]] = {
    "number": Number,
    "date": Date,
    "category": Category,
    "text": Text,
    "tokens": Tokens,
    "vector": Vector,
}

# The kinds of type that each role can read.
_KINDS: dict[str, tuple[str, ...]] = {
    "number": ("number", "boolean"),
    "date": ("number", "string", "date"),
    "category": (*_SCALARS, "data"),
    "text": ("string",),
    "tokens": ("data", *(f"set of {kind}" for kind in (*_SCALARS, "data"))),
    "vector": _NUMERIC_SETS,
    "sequence": ("child dataset", *(f"set of {kind}" for kind in _SCALARS)),
    "pixels": ("data", "set of number"),
    **dict.fromkeys(ELEMENT_TYPES, ("data",)),
}
