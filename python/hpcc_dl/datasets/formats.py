"""The formats of sprayable files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

IMAGE_BYTES = 28 * 28
COLOUR_IMAGE_BYTES = 32 * 32 * 3


@dataclass(frozen=True, eq=False)
class Format:
    suffix: str
    spray_options: Mapping[str, object]


# The longest line has 14 KB, and the default limit is 8 KB. An empty quote turns quoting off:
# a review may open a quotation and never close it.
_LINES = {"format": "csv", "maxrecordsize": 65536, "terminator": r"\n", "quote": ""}

IMAGES = Format("", {"format": "fixed", "recordsize": 1 + IMAGE_BYTES})
"""Fixed-size records: a label byte, then the pixels."""
COLOUR_IMAGES = Format("", {"format": "fixed", "recordsize": 1 + COLOUR_IMAGE_BYTES})
"""The same, with a pixel's red, green and blue side by side."""
NUMBERS = Format(".csv", _LINES)
"""Lines of numbers with commas between them, the target first."""
TEXT = Format(".tsv", _LINES | {"separator": r"\t"})
"""Lines of a label, a tab and unquoted UTF-8."""


def number_lines(rows: Iterable[Iterable[float]]) -> bytes:
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def text_lines(rows: Iterable[tuple[int, str]]) -> bytes:
    return "".join(f"{label}\t{_one_field(text)}\n" for label, text in rows).encode()


def _one_field(text: str) -> str:
    return " ".join(text.replace("\t", " ").splitlines())
