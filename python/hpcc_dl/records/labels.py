"""Gives a category, a class or a token one identity, whatever type or file it came in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.records.columns import Array, as_floats, elements, is_whole, kind_of

PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{IDEOGRAPHIC SPACE}"
TRUTHS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
}
_NUMBER = re.compile(r"(?:\+|(-))?0*(\d+?)(?:\.(\d*?)0*)?", re.ASCII)


class Vocabulary:
    """Finds values among the labels that a model knows."""

    def __init__(self, labels: Sequence[str], is_strict: bool = False) -> None:
        self._labels, self._is_strict = as_labels(pa.array(labels, pa.string())), is_strict

    def positions(self, column: pa.Array) -> Array:
        """Each row's place, or -1. Unless strict, a label may match one that is spelt alike."""
        if column.type != self._labels.type or not self._are_plain:
            return self._by_label(column)
        # Nearly every string is written just as its label is.
        found = pc.index_in(column, self._labels).fill_null(-1).to_numpy().copy()
        if (is_lost := found < 0).any():
            found[is_lost] = self._by_label(column.filter(is_lost))
        return np.asarray(found)

    @cached_property
    def _are_plain(self) -> bool:
        """Whether each label, as a value, has that very label."""
        return bool(as_labels(self._labels).equals(self._labels))

    def _by_label(self, column: pa.Array) -> Array:
        labels, codes = distinct_labels(column)
        found = pc.index_in(labels, self._labels).fill_null(-1).to_numpy().copy()
        if not self._is_strict and len(lost := np.flatnonzero(found < 0)):
            others = labels.take(lost).to_pylist()
            found[lost] = [self._by_spelling.get(folded(label), -1) for label in others]
        return np.asarray(found[codes])

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        """Leaves out a spelling that could stand for either of two labels."""
        spellings = [folded(label) for label in self._labels.to_pylist()]
        counts = Counter(spellings)
        places = {word: place for place, word in enumerate(spellings) if counts[word] == 1}
        if all(word in TRUTHS for word in counts if word):
            # A flag that was either set or blank says no by being blank.
            meant = {False: places.get("", -1)} | {TRUTHS[w]: places[w] for w in places if w}
            return {word: meant.get(truth, -1) for word, truth in TRUTHS.items()} | places
        return places


def as_labels(column: pa.Array) -> pa.Array:
    """The values as text, with '' where one is missing. 11, 11.0 and " 11" are all "11"."""
    if kind_of(column.type) == "data":
        return pa.array([(value or b"").hex() for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):
        values = as_floats(column)
        whole = is_whole(values)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64), mask=np.isnan(values))
        column = pc.if_else(whole | np.isnan(values), digits.cast("string"), column.cast("string"))
    elif pa.types.is_decimal(column.type):
        plain = (None if value is None else folded(f"{value:f}") for value in column.to_pylist())
        column = pa.array(plain, pa.string())
    elif pa.types.is_timestamp(column.type):
        column = pc.replace_substring_regex(column.cast("string"), r"( 00:00:00)?(\.0+)?$", "")
    return pc.utf8_trim(as_text(column.cast(pa.string())), PADDING)


def without_idle_points(labels: Sequence[str]) -> list[str]:
    """Makes "11" of "11.0" among numbers. Beside a code such as "V45", the zeros may matter."""
    if not all(_NUMBER.fullmatch(label) for label in labels if label):
        return list(labels)
    return [re.sub(r"\.0+$", "", label) for label in labels]


def as_text(column: pa.Array) -> pa.Array:
    """Strings with '' where one is missing, and with the same characters wherever they look so."""
    text = column.fill_null("")
    if not (is_foreign := pc.invert(pc.string_is_ascii(text))).true_count:
        return text
    regular = pa.array(map(_regular, text.filter(is_foreign).to_pylist()), pa.string())
    return pc.replace_with_mask(text, is_foreign, regular)


def folded(label: str) -> str:
    """What is left without letter case, repeated spaces, or a number's idle zeros."""
    if number := _NUMBER.fullmatch(label):
        sign, whole, fraction = number.groups("")
        return f"{sign}{whole}.{fraction}".removesuffix(".")
    return " ".join(label.casefold().split())


def distinct_labels(column: pa.Array) -> tuple[pa.Array, Array]:
    """The column's labels, each once, and for every row the position of its own."""
    coded = column.dictionary_encode(null_encoding="encode")
    # Values that differ can still share a label, as 'a' and 'a ' do.
    labels = as_labels(coded.dictionary).dictionary_encode()
    return labels.dictionary, labels.indices.to_numpy()[coded.indices.to_numpy()]


def commonest(
    column: pa.Array, most: int, least_count: int, repeats: Array | None = None
) -> dict[str, int]:
    """Up to `most` labels with their counts, the commonest first, but none seen too seldom."""
    labels, codes = distinct_labels(column)
    rows = np.bincount(codes, repeats, minlength=len(labels)).astype(int)
    counts = pa.table({"label": labels, "count": rows})
    counts = counts.filter(pc.field("count") >= least_count)
    ranked = counts.sort_by([("count", "descending"), ("label", "ascending")])[:most]
    return dict(zip(*ranked.to_pydict().values(), strict=True))


def is_among(column: pa.Array, words: Sequence[str]) -> Array:
    """Which rows have one of these very labels, or the same whole number."""
    labels, codes = distinct_labels(column)
    wanted = as_labels(pa.array(words, pa.string()))
    if any(map(_NUMBER.fullmatch, words)):
        labels, wanted = (
            pc.replace_substring_regex(s, r"^(-?\d+)\.0+$", r"\1") for s in (labels, wanted)
        )
    found = pc.is_in(labels, wanted)
    return np.asarray(found.to_numpy(zero_copy_only=False)[codes])


def blank_out(column: pa.Array, unknown: Sequence[str]) -> pa.Array:
    """Makes missing those values that the user says mean "unknown"."""
    kind = kind_of(column.type)
    if not unknown or kind in ("child dataset", "data"):
        return column
    if kind.startswith("set"):
        flat, lengths = elements(column)
        offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, blank_out(flat, unknown), mask=column.is_null())
    if kind == "number":
        numbers = pa.array([number for word in unknown if (number := _number(word)) is not None])
        # A REAL4 holds only the nearest float32 to what the user wrote.
        exact = pa.float32() if column.type == pa.float32() else pa.float64()
        found = np.isin(values := as_floats(column), as_floats(numbers.cast(exact, safe=False)))
        if not pa.types.is_floating(column.type) and (abs(values[found]) >= 2**53).any():
            found = is_among(column, [folded(word) for word in unknown])  # floats lose digits here
    else:
        if kind == "date":
            unknown = [re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", word) for word in unknown]
        found = is_among(column, unknown)
    return pc.if_else(found, pa.scalar(None, column.type), column)


def _regular(text: str) -> str:
    # A spray leaves UTF-8's bytes in a STRING, which ECL then reads as Latin-1.
    with suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None
