"""The words that stand for a missing value."""

from collections.abc import Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{IDEOGRAPHIC SPACE}"
_ANYWHERE = ("", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", r"\N")
# Among words these may well be meant: a garage of type "None", a strand of "-".
_OUTSIDE_TEXT = (
    *("None", "NaT", "n.a.", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
)


def missing_words(extra: Sequence[str], *, in_text: bool) -> frozenset[str]:
    return _spellings((*_ANYWHERE, *extra, *(() if in_text else _OUTSIDE_TEXT)))


def trimmed(cells: pa.Array, missing: frozenset[str]) -> pa.Array:
    """The cells without the spaces round them, and null where they are missing."""
    text = cells.buffers()[2].to_pybytes()
    if not text.isascii() or any(byte in text for byte in _PADDING.encode("ascii", "ignore")):
        cells = pc.utf8_trim(cells, _PADDING)
    absent = pc.is_in(cells, _as_array(missing))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


@cache
def _spellings(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(case(word.strip()) for word in words for case in (str, str.lower, str.upper))


@cache
def _as_array(words: frozenset[str]) -> pa.Array:
    return pa.array(words, pa.string())
