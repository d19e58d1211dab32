"""Reads the text of an ECL record layout, in the types that packed rows use."""

import re
from collections import deque
from dataclasses import dataclass

from hpcc_dl.errors import OptionError, unknown

_NUMBER_SIZES = {"boolean": (1,), "integer": range(1, 9), "unsigned": range(1, 9), "real": (4, 8)}
_SCALARS = (*_NUMBER_SIZES, "string", "data", "unicode")


@dataclass(frozen=True)
class Field:
    """One field. A nested record has none of its own: its members are named `parent.member`."""

    name: str
    kind: str  # one of _SCALARS, "set" or "dataset"
    size: int | None = None  # in bytes; None where each value states its own length
    members: tuple["Field", ...] = ()  # a set's element, or a child dataset's fields


Layout = tuple[Field, ...]


def parse(text: str) -> Layout:
    """Parses text such as `INTEGER1 label; DATA784 image`."""
    tokens = deque(re.findall(r"[\w$]+|\S", text.lower().rstrip("; \n")))
    # A brace may instead open a first field that is a nested record, and then a name comes last.
    if tokens and (tokens[0] == "record" or (tokens[0], tokens[-1]) == ("{", "}")):
        tokens.popleft()
    layout = _fields(tokens)
    leftover = [token for token in tokens if token not in ("}", "end", ";")]
    if leftover or not layout:
        raise _malformed(leftover[0] if leftover else "")
    names = [field.name for field in layout]
    if len(set(names)) < len(names):
        raise OptionError(f'Layout: the field "{max(names, key=names.count)}" is there twice.')
    return layout


def fixed_size(layout: Layout) -> int | None:
    """The bytes in each row, or None where rows differ."""
    sizes = [field.size for field in layout if field.size is not None]
    return sum(sizes) if len(sizes) == len(layout) else None


def _fields(tokens: deque[str]) -> Layout:
    fields: list[Field] = []
    while tokens and tokens[0] not in ("}", "end"):
        kind, size, members = _type(tokens)
        name = _next(tokens)
        if not re.fullmatch(r"[\w$]+", name):
            raise _malformed(name)
        if kind == "record":
            fields += [Field(f"{name}.{m.name}", m.kind, m.size, m.members) for m in members]
        else:
            fields.append(Field(name, kind, size, members))
        if tokens and tokens[0] in ";,":
            tokens.popleft()
    return tuple(fields)


def _type(tokens: deque[str]) -> tuple[str, int | None, Layout]:
    word = _next(tokens)
    if word == "{":
        members = _fields(tokens)
        _expect(tokens, "}")
        return "record", None, members
    if word == "dataset":
        _expect(tokens, "(")
        members = _type(tokens)[2]
        _expect(tokens, ")")
        return "dataset", None, members
    if word == "set":
        _expect(tokens, "of")
        return "set", None, (Field("element", *_type(tokens)),)
    return *_scalar(word), ()


def _scalar(word: str) -> tuple[str, int | None]:
    kind = word.rstrip("0123456789")
    if kind not in _SCALARS:
        raise OptionError(unknown("Layout: the type", word.upper(), map(str.upper, _SCALARS)))
    size = int(word[len(kind) :]) if word != kind else None
    if kind in _NUMBER_SIZES:
        sizes = _NUMBER_SIZES[kind]
        if size is not None and size not in sizes:
            raise OptionError(f"Layout: {kind.upper()} takes sizes {list(sizes)}, received {size}.")
        return kind, size or sizes[-1]
    return kind, (2 * size if size and kind == "unicode" else size or None)


def _next(tokens: deque[str]) -> str:
    if not tokens:
        raise _malformed("")
    return tokens.popleft()


def _expect(tokens: deque[str], word: str) -> None:
    if (found := _next(tokens)) != word:
        raise _malformed(found)


def _malformed(found: str) -> OptionError:
    place = f'"{found}"' if found else "its end"
    return OptionError(
        f'Layout: expected fields such as "INTEGER1 label; DATA784 image", but stopped at {place}.'
    )
