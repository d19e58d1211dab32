"""Makes random ECL layouts, with values as ECL literals and as Python should come to see them."""

import itertools
import random
import struct
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple


class Kind(NamedTuple):
    ecl: str
    draw: Callable[[random.Random], tuple[str, Any]]  # gives a literal and its value


def _integer(ecl: str, bits: int) -> Kind:
    is_signed = "INTEGER" in ecl
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)

    def draw(rng):
        value = rng.choice([low + 1, high, 0, rng.randint(low + 1, high)])
        return str(value), value

    return Kind(ecl, draw)


def _real(ecl: str, code: str) -> Kind:
    def draw(rng):
        value = rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 30)
        packed = struct.pack(code, value)
        # As a constant, the compiler would round it on its way into C++.
        return f"TRANSFER(NOFOLD(x'{packed.hex()}'), {ecl})", struct.unpack(code, packed)[0]

    return Kind(ecl, draw)


def _decimal(ecl: str, least: int) -> Kind:
    def draw(rng):
        value = rng.randint(least, 39_999) / 4
        return f"{value}D", value

    return Kind(ecl, draw)


def _wide_decimal(ecl: str, whole: int, scale: int) -> Kind:
    def draw(rng):
        digits = "".join(rng.choices("0123456789", k=whole + scale))
        text = (
            f"{'' if 'UDECIMAL' in ecl else rng.choice(['', '-'])}{digits[:whole]}.{digits[whole:]}"
        )
        return f"({ecl})'{text}'", Decimal(text)

    return Kind(ecl, draw)


def _text(ecl: str, alphabet: str, size: int | None = None) -> Kind:
    def draw(rng):
        value = "".join(rng.choices(alphabet, k=rng.randint(0, size or 9)))
        if "UNICODE" in ecl or "UTF8" in ecl:
            literal = f"U8'{value}'"
        else:
            literal = f"(STRING)x'{value.encode('latin-1').hex()}'" if value else "''"
        return literal, value.ljust(size or 0)

    return Kind(ecl, draw)


def _data(size: int | None) -> Kind:
    def draw(rng):
        value = rng.randbytes(size or rng.randint(0, 9))
        return f"x'{value.hex()}'" if value else "D''", value

    return Kind(f"DATA{size or ''}", draw)


_LATIN, _WORLD = "abcXYZ019é¿ÿ", "abcé€日本"
ELEMENTS = [
    Kind("BOOLEAN", lambda rng: rng.choice([("TRUE", True), ("FALSE", False)])),
    *(_integer(f"{name}{n}", 8 * n) for name in ("INTEGER", "UNSIGNED") for n in range(1, 9)),
    _real("REAL4", "<f"),
    _real("REAL8", "<d"),
    _decimal("DECIMAL8_2", -39_999),
    _decimal("UDECIMAL7_3", 0),
    _wide_decimal("DECIMAL38_6", 32, 6),
    _wide_decimal("UDECIMAL19", 19, 0),
    _text("STRING", _LATIN),
    _text("STRING4", _LATIN, 4),
    _text("VARSTRING", _LATIN),
    _text("UNICODE", _WORLD),
    _text("UTF8", _WORLD),
    _data(None),
    _data(3),
]
# BITFIELD has a test of its own: the platform itself crashes on some inline rows that hold one.
SCALARS = [
    *ELEMENTS,
    _integer("BIG_ENDIAN INTEGER4", 32),
    _integer("BIG_ENDIAN UNSIGNED2", 16),
    _integer("PACKED INTEGER", 40),
    _integer("PACKED UNSIGNED", 40),
    _text("EBCDIC STRING3", "abcXYZ019", 3),
    _text("QSTRING", "ABCXYZ019"),
    _text("UNICODE3", _WORLD, 3),
    _text("VARUNICODE", _WORLD),
]


def _set_of(element: Kind) -> Kind:
    def draw(rng):
        drawn = [element.draw(rng) for _ in range(rng.randint(0, 3))]
        literals = ", ".join(f"({element.ecl}){literal}" for literal, _ in drawn)
        return f"[{literals}]", [value for _, value in drawn]

    return Kind(f"SET OF {element.ecl}", draw)


def _dataset_of(record: Kind) -> Kind:
    def draw(rng):
        drawn = [record.draw(rng) for _ in range(rng.randint(0, 3))]
        literals = ", ".join(literal for literal, _ in drawn)
        return f"DATASET([{literals}], {record.ecl})", [value for _, value in drawn]

    return Kind(f"DATASET({record.ecl})", draw)


class Layouts:
    def __init__(self, seed: int) -> None:
        self.rng, self.definitions, self._numbers = random.Random(seed), [], itertools.count()

    def record(self, kinds: list[Kind]) -> Kind:
        """Its values are dicts, in which a nested record's members are `parent.member`."""
        name = f"layout{next(self._numbers)}"
        fields = dict(zip(["class", *(f"f{n}" for n in range(len(kinds)))], kinds, strict=False))
        members = " ".join(f"{kind.ecl} {field};" for field, kind in fields.items())
        self.definitions.append(f"{name} := RECORD {members} END;")

        def draw(rng):
            assignments, values = [], {}
            for field, kind in fields.items():
                literal, value = kind.draw(rng)
                assignments.append(f"SELF.{field} := {literal}")
                is_nested = isinstance(value, dict)
                values |= (
                    {f"{field}.{k}": v for k, v in value.items()} if is_nested else {field: value}
                )
            return f"ROW(TRANSFORM({name}, {', '.join(assignments)}))", values

        return Kind(name, draw)

    def any_kind(self, depth: int) -> Kind:
        choice = self.rng.randrange(4 if depth else 2)
        if choice < 2:
            return self.rng.choice(SCALARS) if choice else _set_of(self.rng.choice(ELEMENTS))
        inner = self.record([self.any_kind(depth - 1) for _ in range(self.rng.randint(1, 3))])
        return inner if choice == 2 else _dataset_of(inner)
