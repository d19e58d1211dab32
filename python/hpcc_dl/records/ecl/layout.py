"""Reads the text of an ECL record layout, in the types that packed rows use."""

import re
from collections import Counter, deque
from dataclasses import dataclass, replace

from hpcc_dl.bounded import NESTING
from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.records.limits import ROW_BYTES

_NUMBER_SIZES = {"boolean": (1,), "integer": range(1, 9), "unsigned": range(1, 9), "real": (4, 8)}
_SCALARS = (*_NUMBER_SIZES, "decimal", "udecimal", "string", "data", "unicode")
_MOST_DIGITS = 64


@dataclass(frozen=True)
class Field:
    """One field. A nested record has none of its own: its members are named `parent.member`."""

    name: str
    kind: str  # one of _SCALARS, "set" or "dataset"
    size: int | None = None  # in bytes; None where each value states its own length
    members: tuple["Field", ...] = ()  # a set's element, or a child dataset's fields
    scale: int = 0  # a decimal's digits after the point


Layout = tuple[Field, ...]


def parse(text: str) -> Layout:
    """Parses text such as `INTEGER1 label; DATA784 image`."""
    tokens = deque(re.findall(r"[\w$]+|\S", text.lower().rstrip("; \n")))
    # A brace may instead open a first field that is a nested record, and then a name comes last.
    if tokens and (tokens[0] == "record" or (tokens[0], tokens[-1]) == ("{", "}")):
        tokens.popleft()
    layout = _fields(tokens, 1)
    leftover = [token for token in tokens if token not in ("}", "end", ";")]
    if leftover or not layout:
        raise _malformed(leftover[0] if leftover else "")
    [(name, count)] = Counter(field.name for field in layout).most_common(1)
    if count > 1:
        raise OptionError(f'Layout: the field "{name}" is there twice.')
    return layout


def fixed_size(layout: Layout) -> int | None:
    """The bytes in each row, or None where rows differ."""
    sizes = [field.size for field in layout if field.size is not None]
    return sum(sizes) if len(sizes) == len(layout) else None


def _fields(tokens: deque[str], depth: int) -> Layout:
    fields: list[Field] = []
    while tokens and tokens[0] not in ("}", "end"):
        field, name = _type(tokens, depth), _next(tokens)
        if not re.fullmatch(r"[\w$]+", name):
            raise _malformed(name)
        if field.kind == "record":
            fields += [replace(member, name=f"{name}.{member.name}") for member in field.members]
        else:
            fields.append(replace(field, name=name))
        if tokens and tokens[0] in ";,":
            tokens.popleft()
    if (size := sum(field.size or 0 for field in fields)) > ROW_BYTES:
        raise OptionError(f"Layout: expected at most {ROW_BYTES:,} bytes a row, received {size:,}.")
    return tuple(fields)


def _type(tokens: deque[str], depth: int) -> Field:
    """A field that has no name yet."""
    if depth > NESTING:
        raise OptionError(f"Layout: expected nesting at most {NESTING} deep, received deeper.")
    word = _next(tokens)
    if word == "{":
        members = _fields(tokens, depth + 1)
        _expect(tokens, "}")
        return Field("", "record", members=members)
    if word == "dataset":
        _expect(tokens, "(")
        _expect(tokens, "{")
        members = _fields(tokens, depth + 2)  # a list, and its records
        _expect(tokens, "}")
        _expect(tokens, ")")
        return Field("", "dataset", members=members)
    if word == "set":
        _expect(tokens, "of")
        element = _type(tokens, depth + 1)
        if element.kind == "record":
            raise _malformed("{")
        return Field("", "set", members=(replace(element, name="element"),))
    return _decimal(word) if word.startswith(("decimal", "udecimal")) else _scalar(word)


def _decimal(word: str) -> Field:
    """Each digit takes half a byte, and so does a sign."""
    found = re.fullmatch(r"(u?decimal)(\d{1,9})(?:_(\d{1,9}))?", word)
    kind, digits, scale = found.groups("0") if found else ("", "0", "0")
    if not max(1, int(scale)) <= int(digits) <= _MOST_DIGITS:
        raise OptionError(
            f"Layout: expected up to {_MOST_DIGITS} digits, as in DECIMAL9_2, "
            f"received {word.upper()}."
        )
    return Field("", kind, (int(digits) + (kind == "decimal") + 1) // 2, scale=int(scale))


def _scalar(word: str) -> Field:
    kind = re.sub("[0-9]{1,18}$", "", word)
    if kind not in _SCALARS:
        raise OptionError(unknown("Layout: the type", word.upper(), map(str.upper, _SCALARS)))
    size = int(word[len(kind) :]) if word != kind else None
    if kind in _NUMBER_SIZES:
        sizes = _NUMBER_SIZES[kind]
        if size is not None and size not in sizes:
            raise OptionError(f"Layout: {kind.upper()} takes sizes {list(sizes)}, received {size}.")
        return Field("", kind, size or sizes[-1])
    return Field("", kind, 2 * size if size and kind == "unicode" else size or None)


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
