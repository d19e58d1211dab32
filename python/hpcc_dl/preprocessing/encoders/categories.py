"""Encodes categories, and lists of tokens such as the words of a text."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Feed, Seen, code_type
from hpcc_dl.records.columns import Array, as_floats, elements, kind_of, owners, places
from hpcc_dl.records.labels import (
    Vocabulary,
    as_text,
    commonest,
    folded,
    is_among,
    without_idle_points,
)
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role

MOST_ONE_HOT = 64
_CATEGORIES = 100_000
_OWN_SPELLING = 5  # rows
_TOKENS = 30_000
_LONGEST = 1_024
_PADDING, _UNKNOWN_TOKEN = 0, 1

# Emoji and the like. The range takes in those that are newer than Arrow's tables.
_SYMBOLS = r"\p{So}\x{1F000}-\x{1FAFF}"
_WORD_BYTES = np.array(
    [ord(chr(byte).lower() if chr(byte).isalnum() else " ") for byte in range(128)]
    + list(range(128, 256)),
    np.uint8,
)


@dataclass(frozen=True)
class Category:
    """Code 0 is for every value that training saw seldom or never. '' stands for a missing one."""

    vocabulary: list[str]
    is_rounded: bool = field(default=False, kw_only=True)  # as format 1 read long DECIMAL codes

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        most = role.vocabulary or _CATEGORIES
        spelt, counts = seen.commonest(most, least_count=1), Counter[str]()
        for label, count in zip(without_idle_points(list(spelt)), spelt.values(), strict=True):
            counts[label] += count
        if len(counts) == 1 and is_among(seen.values, list(counts)).all():
            # A network has learnt nothing about a field that never varied, so it keeps one code.
            return cls([])
        # A rare spelling of a commoner value, as "NORTH" among "North", is read as that value.
        usual = {folded(label): label for label, _ in counts.most_common()[::-1]}
        vocabulary = [
            label
            for label, n in counts.most_common()
            if n >= _OWN_SPELLING or usual[folded(label)] == label
        ]
        if len(vocabulary) > MOST_ONE_HOT:
            # An embedding of a value seen once is noise, and such rows train code 0 instead.
            vocabulary = [label for label in vocabulary if counts[label] > 1]
        return cls(vocabulary)

    @property
    def feed(self) -> Feed:
        codes = len(self.vocabulary) + 1
        is_small = len(self.vocabulary) <= MOST_ONE_HOT
        return Feed("flags" if is_small else "ids", (1,), code_type(codes), codes)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        if self.is_rounded and kind_of(column.type) == "number":
            column = pa.array(problems.finite(as_floats(column)))
        else:
            problems.flag_inexact(column)
        return self._known.positions(column)[:, None] + 1

    @cached_property
    def _known(self) -> Vocabulary:
        return Vocabulary(self.vocabulary)


@dataclass(frozen=True)
class Tokens:
    """The first `length` tokens of each row. An empty row is one unknown token."""

    vocabulary: list[str]
    length: int

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        tokens, lengths = cls([], 1).split(seen.values)
        length = role.length or covering_length(lengths, _LONGEST)
        return cls(list(commonest(tokens, role.vocabulary or _TOKENS, least_count=2)), length)

    @property
    def feed(self) -> Feed:
        codes = len(self.vocabulary) + 2
        return Feed("tokens", (self.length,), code_type(codes), codes)

    def split(self, column: pa.Array) -> tuple[pa.Array, Array]:
        return elements(column)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        tokens, lengths = self.split(column)
        problems.of_elements(lengths).flag_inexact(tokens)
        rows = padded(self._known.positions(tokens) + 2, lengths, self.length, self.feed.dtype)
        rows[lengths == 0, 0] = _UNKNOWN_TOKEN
        return rows

    @cached_property
    def _known(self) -> Vocabulary:
        return Vocabulary(self.vocabulary)


def padded(codes: Array, lengths: Array, length: int, dtype: str) -> Array:
    """Lays each row's first `length` codes out in a row of a matrix."""
    rows, place = np.full((len(lengths), length), _PADDING, dtype), places(lengths)
    kept = place < length
    rows[owners(lengths)[kept], place[kept]] = codes[kept]
    return rows


def words(column: pa.Array, keeps_symbols: bool = True) -> tuple[pa.Array, Array]:
    """All the words of a column of text, and how many each row has."""
    text, symbols = (as_text(column), _SYMBOLS) if keeps_symbols else (column.fill_null(""), "")
    text = pa.concat_arrays([text])  # a slice has all its parent's bytes
    if (is_foreign := pc.invert(pc.string_is_ascii(text))).true_count:
        foreign = pc.utf8_lower(text.filter(is_foreign))
        foreign = pc.replace_substring_regex(foreign, rf"[^\x00-\x7f\pL\pM\pN{symbols}]", " ")
        # These scripts put no spaces between words, so each character is a token.
        foreign = pc.replace_substring_regex(
            foreign, rf"[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}\p{{Thai}}{symbols}]", r" \0 "
        )
        text = pc.replace_with_mask(text, is_foreign, foreign)
    _, offsets, content = text.buffers()
    # A table look-up lowers ASCII and clears its punctuation many times faster than Arrow does.
    spaced = pa.py_buffer(_WORD_BYTES[np.frombuffer(content, np.uint8)])
    text = pa.Array.from_buffers(
        pa.string(), len(text), [None, offsets, spaced], offset=text.offset
    )
    tokens, lengths = elements(pc.ascii_split_whitespace(text))
    is_word = pc.binary_length(tokens).to_numpy() > 0
    return tokens.filter(is_word), np.bincount(owners(lengths)[is_word], minlength=len(column))


@dataclass(frozen=True)
class Text(Tokens):
    """Tokens that are runs of letters and digits, in lower case, or single symbols."""

    keeps_symbols: bool = True

    def split(self, column: pa.Array) -> tuple[pa.Array, Array]:
        return words(column, self.keeps_symbols)

    @cached_property
    def _known(self) -> Vocabulary:
        return Vocabulary(self.vocabulary, is_strict=True)


def covering_length(lengths: Array, most: int) -> int:
    """A length that holds all of 99 rows in 100."""
    covering = np.percentile(lengths, 99, method="higher") if len(lengths) else 1
    return int(np.clip(covering, 1, most))
