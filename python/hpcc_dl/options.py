"""Declares options once, so that ECL and the command line only have to spell them."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from hpcc_dl.errors import OptionError, unknown


@dataclass(frozen=True)
class Rule:
    """The values that an option or a layer's argument may take."""

    kind: type
    expected: str = ""
    holds: Callable[[Any], bool] = lambda _: True
    choices: tuple[str, ...] = ()
    is_list: bool = False  # of the choices, with commas between

    def check(self, name: str, value: Any) -> Any:
        """Returns the value in its canonical form, or says what is wrong with it."""
        if self.is_list and "," in str(value):
            return ", ".join(self.check(name, item.strip()) for item in str(value).split(","))
        if self.choices:
            if str(value).lower() not in self.choices:
                raise OptionError(unknown(name.capitalize(), str(value), self.choices))
            return value.lower()
        if self.kind is float and type(value) is int:
            value = float(str(value))  # which overflows to infinity, and not to an error
        if type(value) is int and value >= 2**63:
            raise OptionError(f"{name}: expected a number below 2**63, received {value}.")
        if type(value) is not self.kind or not self.holds(value):
            raise OptionError(f"{name}: expected {self.expected}, received {value!r}.")
        return value

    def parse(self, name: str, text: str) -> Any:
        """Checks a value that came as text."""
        value: Any = text
        if self.kind is bool:
            value = {"true": True, "false": False}.get(text.lower(), text)
        else:
            with contextlib.suppress(ValueError):
                value = self.kind(text)
        return self.check(name, value)


def one_of(*choices: str) -> Rule:
    return Rule(str, choices=choices)


def whole(least: int, most: int) -> Rule:
    return Rule(int, f"a whole number from {least:,} to {most:,}", lambda n: least <= n <= most)


TEXT = Rule(str, "text")
FLAG = Rule(bool, "true or false")
COUNT = Rule(int, "a whole number of at least 1", lambda n: n >= 1)
POSITIVE = Rule(float, "a number above 0", lambda x: 0 < x < math.inf)
NOT_NEGATIVE = Rule(float, "a number of at least 0", lambda x: 0 <= x < math.inf)
SHARE = Rule(float, "a number of at least 0 and below 1", lambda x: 0 <= x < 1)
PROBABILITY = Rule(float, "a number from 0 to 1", lambda x: 0 <= x <= 1)


def option(default: Any, rule: Rule, meaning: str) -> Any:
    """Declares a field of an `Options` class. A default of None is settled from the data."""
    return dataclasses.field(default=default, metadata={"rule": rule, "meaning": meaning})


@dataclass(frozen=True)
class Options:
    """A set of options, each checked as the set is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None:
                checked = field.metadata["rule"].check(field.name.replace("_", " "), value)
                object.__setattr__(self, field.name, checked)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Builds the set from a JSON object, in which null means unset."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given:
            if name not in names:
                raise OptionError(unknown("Option", name, names))
        return cls(**{name: value for name, value in given.items() if value is not None})


def pieces(text: str, separator: str) -> list[str]:
    """Splits at separators that stand outside quotes and brackets, dropping blank pieces."""
    return [found.strip() for found in re.findall(_piece(separator), text) if found.strip()]


def _piece(separator: str) -> str:
    # Possessive, so that a match never goes back to split what is in quotes.
    return rf"""(?:(?<!\w)'[^']*'|"[^"]*"|\([^)]*+\)|\[[^\]]*+\]|[^{separator}])++"""


def quoted(value: str) -> str:
    return f"'{value}'" if '"' in value else f'"{value}"'


def unquote(text: str) -> str:
    is_quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def items(text: str) -> list[str]:
    """Reads a list such as `a, b, 'c, d'`."""
    return [unquote(piece) for piece in pieces(text, ",")]


def entries(name: str, text: str, separator: str, example: str) -> dict[str, str]:
    """Reads pairs such as `a: 1; b: 2` from the option called `name`. Quotes stay on."""
    found = {}
    for entry in pieces(text, separator):
        pair = re.fullmatch(f"({_piece(':')}):(.+)", entry, re.DOTALL)
        if not pair:
            raise OptionError(f'{name}: expected entries such as "{example}", received "{entry}".')
        if (key := pair[1].strip()) in found:
            raise OptionError(f'{name}: expected one entry for "{key}", received two.')
        found[key] = pair[2].strip()
    return found
