"""The words that stand for a missing value."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.records import labels

# Where files have been joined, a byte-order mark can start any row.
PADDING = labels.PADDING + "\ufeff"
_ANYWHERE = ("", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", r"\N")
# Among words these may well be meant: a garage of type "None", a strand of "-".
_OUTSIDE_TEXT = (
    *("None", "NaT", "n.a.", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
)


EVERY_WORD = sorted(word.lower() for word in _ANYWHERE if word)
"""The `values` of a format that has a null of its own."""


def missing_words(extra: Sequence[str], values: Sequence[str] | None = None) -> frozenset[str]:
    """For a column of text, `values` are the words that do not count, in lower case."""
    if values is None:
        return _spellings((*_ANYWHERE, *_OUTSIDE_TEXT, *extra))
    return _spellings((*(word for word in _ANYWHERE if word.lower() not in values), *extra))


def words_among(cells: Iterable[str]) -> tuple[str, ...]:
    """The cells that would be missing even in text, in lower case."""
    return tuple(
        sorted({cell.lower() for cell in _spellings(_ANYWHERE).intersection(cells) if cell})
    )


def meant_words(absent: Collection[str], others: Collection[str]) -> tuple[str, ...]:
    """Which of a text column's words for a missing value are plainly values, given its others."""
    if "" in absent:  # the file has its own way to say so
        return words_among(absent)
    if all(cell.lower() in labels.TRUTHS for cell in others):
        return ()
    for word, code in ("NA", "[A-Z]{2,5}"), ("na", "[a-z]{2}"):
        codes = sum(bool(re.fullmatch(code, cell)) for cell in others)
        if word in absent and codes > 0.75 * len(others):
            return ("na",)
    return ()


def trimmed(cells: pa.Array) -> pa.Array:
    """The cells without the spaces round them."""
    text = cells.buffers()[2].to_pybytes()
    if not text.isascii() or any(byte in text for byte in PADDING.encode("ascii", "ignore")):
        return pc.utf8_trim(cells, PADDING)
    return cells


def blanked(cells: pa.Array, missing: frozenset[str]) -> pa.Array:
    """The cells trimmed, and null where they are missing."""
    absent = is_missing(cells := trimmed(cells), missing)
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def is_missing(cells: pa.Array, missing: frozenset[str]) -> pa.Array:
    return pc.is_in(cells, _as_array(missing))


@cache
def _spellings(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(case(word.strip()) for word in words for case in (str, str.lower, str.upper))


@cache
def _as_array(words: frozenset[str]) -> pa.Array:
    return pa.array([*words, None], pa.string())
