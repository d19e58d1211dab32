"""The formats of sprayable files."""

from collections.abc import Iterable
from enum import Enum, auto

IMAGE_BYTES = 28 * 28


class Format(Enum):
    IMAGES = auto()
    """Fixed-size records: a label byte, then the pixels."""
    NUMBERS = auto()
    """Lines of numbers with commas between them, the target first."""
    TEXT = auto()
    """Lines of a label, a tab and unquoted UTF-8."""


def number_lines(rows: Iterable[Iterable[float]]) -> bytes:
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def text_lines(rows: Iterable[tuple[int, str]]) -> bytes:
    return "".join(f"{label}\t{_one_field(text)}\n" for label, text in rows).encode()


def _one_field(text: str) -> str:
    return " ".join(text.replace("\t", " ").splitlines())
