"""A field of the user's records, with the encoder that its role calls for."""

import dataclasses
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.preprocessing import keys, roles
from hpcc_dl.preprocessing.encoders import subwords
from hpcc_dl.preprocessing.encoders.arrays import Raw, Vector
from hpcc_dl.preprocessing.encoders.base import Encoder, Feed, Seen
from hpcc_dl.preprocessing.encoders.categories import (
    MOST_ONE_HOT,
    Category,
    Text,
    Tokens,
    covering_length,
)
from hpcc_dl.preprocessing.encoders.dates import Date
from hpcc_dl.preprocessing.encoders.names import Name
from hpcc_dl.preprocessing.encoders.numbers import Number
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.records.columns import (
    SCALARS,
    Array,
    as_floats,
    elements,
    kind_of,
    notation_of,
    owners,
    places,
)
from hpcc_dl.records.labels import as_labels, blank_out
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind, numbers_in
from hpcc_dl.records.selection import ELEMENT_TYPES, Role
from hpcc_dl.records.subset import Subset

_LONGEST_SEQUENCE = 256
_NUMERIC_SETS = ("set of number", "set of boolean")


@dataclass(frozen=True)
class Wishes:
    """What the user asked for, by field. A child dataset's own fields are `parent.field`."""

    features: Set[str]
    roles: Mapping[str, Role]
    unknown: Mapping[str, list[str]]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: str  # the kind of type that it had in training
    role: str
    unknown: list[str]
    encoder: Encoder
    notation: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def fit(cls, seen: Seen, role: Role | None, wishes: Wishes) -> Self:
        is_stated, role = role is not None, role or Role(roles.infer(seen))
        if seen.kind not in _KINDS[role.name]:
            possible = [name for name, kinds in _KINDS.items() if seen.kind in kinds]
            remedy = f"It can be: {listing(possible)}." if possible else "Exclude it."
            raise OptionError(
                f'Field "{seen.field.name}" is a {seen.kind}, which cannot have the role '
                f"{role.name}. {remedy}"
            )
        # Strings that spell numbers or dates are no different from a file's numbers or dates.
        is_spelt = role.name == "date" or (role.name == "number" and seen.kind == "string")
        encoder: Encoder
        if role.name == "sequence":
            encoder = Sequence.fit(seen, role, wishes)
        elif role.name == "number" and not is_stated and keys.is_key(seen):
            encoder = Number(0.0, 0.0, marks_missing=False)
        else:
            encoder = _ENCODERS.get(role.name, Raw).fit(seen, role)
        kind, notation = role.name if is_spelt else seen.kind, notation_of(seen.field)
        return cls(seen.field.name, kind, role.name, seen.unknown, encoder, notation)

    @property
    def is_constant(self) -> bool:
        """Whether it never varied in training, so that whatever it holds later has no effect."""
        encoder = self.encoder
        if isinstance(encoder, Number | Date):
            return not encoder.spread and not encoder.marks_missing
        return encoder.feed.codes == 1

    def needs_tally(self, seen: Seen) -> bool:
        """Whether the rows outside the sample that it was fitted to could change its encoder."""
        if isinstance(encoder := self.encoder, Number | Date):
            is_key = self.is_constant and keys.is_key(seen)
            return not (is_key or (encoder.spread and encoder.marks_missing))
        return isinstance(encoder, Category)

    def to_tally(self, column: pa.Array) -> pa.Array:
        """Of a number that varies, a sample can miss only that it is sometimes missing."""
        if isinstance(encoder := self.encoder, Number | Date) and encoder.spread:
            return column.filter(encoder.are_gaps(column))
        return column

    def refitted(self, seen: Seen, role: Role | None) -> Self:
        """With a tally, in the role that it has."""
        encoder = _ENCODERS[self.role].fit(seen, role or Role(self.role))
        return dataclasses.replace(self, encoder=encoder)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        problems = problems.of_field(self.name)
        if self.is_constant:
            return np.zeros((len(column), *self.encoder.feed.shape), self.encoder.feed.dtype)
        column = blank_out(column, self.unknown)
        # These roles know a value again whichever type it comes in.
        takes_any = isinstance(self.encoder, Date | Category)
        if not (takes_any and kind_of(column.type) in _KINDS[self.role]):
            column = blank_out(as_kind(self.kind, column, problems), self.unknown)
        return self.encoder.encode(column, problems)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict`."""
        stored = stored if "notation" in stored else _from_format_1(stored)
        settings = stored["encoder"]
        encoder: Encoder
        if stored["role"] == "sequence":
            members = [Feature.from_json(member) for member in settings["members"]]
            encoder = Sequence(members, settings["length"])
        elif stored["role"] == subwords.ROLE:
            encoder = subwords.Subwords(**settings)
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
        for name, column in members_of(steps).items():
            path = f"{seen.field.name}.{name}"
            if seen.kind == "child dataset" and path not in wishes.features:
                continue
            member = Seen(
                pa.field(path, column.type),
                pa.chunked_array([column]),
                Subset.whole(len(column)),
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
        columns = {name.lower(): member for name, member in members_of(steps).items()}
        problems, parts = problems.of_elements(lengths), []
        for member in self.members:
            if member.name.lower() not in columns:
                raise DataError(
                    f'The model needs the field "{problems.name}.{member.name}", which the '
                    f"records lack. The child dataset has: {listing(columns)}."
                )
            part = member.encode(columns[member.name.lower()], problems)[kept]
            feed = member.encoder.feed
            is_coded = feed.kind == "flags"
            parts.append((part == np.arange(feed.codes)) & (part > 0) if is_coded else part)
        padded[owners(lengths)[kept], place[kept]] = np.column_stack([*parts, kept[kept]])
        return padded


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """States what was then taken for granted, wherever today's defaults differ."""
    role, settings = stored["role"], dict(stored["encoder"])
    if role == "text":
        settings["keeps_symbols"] = False
    if role == "category" and stored["kind"] == "number":
        labels = pa.array(settings["vocabulary"], pa.string())
        rounded, _ = numbers_in(labels)
        is_long = (np.abs(as_floats(rounded)) >= 2**53).any()
        settings["is_rounded"] = bool(is_long and as_labels(rounded).equals(labels))
    return {**stored, "kind": "date" if role == "date" else stored["kind"], "encoder": settings}


def members_of(steps: pa.Array) -> dict[str, pa.Array]:
    """A step's scalar fields. A list or DATA inside a step counts by its length."""
    if not pa.types.is_struct(steps.type):
        return {"element": steps}
    members: dict[str, pa.Array] = {}
    for field, column in zip(steps.type, steps.flatten(), strict=True):
        if pa.types.is_struct(field.type):
            members |= {f"{field.name}.{name}": inner for name, inner in members_of(column).items()}
        elif kind_of(field.type) in SCALARS:
            members[field.name] = column
        else:
            members[field.name] = pa.array(elements(column)[1])
    return members


def _member_role(member: Seen, wished: Role | None) -> Role:
    name = wished.name if wished else roles.infer(member)
    if name in ("number", "date"):
        return Role(name)
    if wished and name != "category":
        raise OptionError(
            f'Field "{member.field.name}" is in a child dataset: expected the role number, date '
            f"or category, received {name}."
        )
    most = wished.vocabulary if wished else None
    return Role("category", vocabulary=min(most or MOST_ONE_HOT, MOST_ONE_HOT))


# Every other role names an element type, and is `Raw`.
_ENCODERS: dict[str, type[Number | Date | Category | Tokens | Vector | Picture | Raw]] = {
    "number": Number,
    "date": Date,
    "category": Category,
    "name": Name,
    "text": Text,
    "tokens": Tokens,
    "vector": Vector,
    "image": Picture,
}

# The kinds of type that each role can read.
_KINDS: dict[str, tuple[str, ...]] = {
    "number": ("number", "boolean", "string"),
    "date": ("number", "string", "date"),
    "category": (*SCALARS, "data"),
    "name": SCALARS,
    "text": ("string",),
    "tokens": ("data", *(f"set of {kind}" for kind in (*SCALARS, "data"))),
    "vector": _NUMERIC_SETS,
    "sequence": ("child dataset", *(f"set of {kind}" for kind in SCALARS)),
    "pixels": ("data", "set of number"),
    "image": ("data",),
    **dict.fromkeys(ELEMENT_TYPES, ("data",)),
}
