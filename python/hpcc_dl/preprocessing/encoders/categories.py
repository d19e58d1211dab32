"""Encodes categories, and lists of tokens such as the words of a text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Feed, Seen, code_type
from hpcc_dl.records.columns import Array, elements, owners, places
from hpcc_dl.records.labels import Vocabulary, commonest, is_among
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role

MOST_ONE_HOT = 64
_CATEGORIES = 100_000
_TOKENS = 30_000
_LONGEST = 1_024
_PADDING, _UNKNOWN_TOKEN = 0, 1

_WORD_BYTES = np.array(
    [ord(chr(byte).lower() if chr(byte).isalnum() else " ") for byte in range(128)]
    + list(range(128, 256)),
    np.uint8,
)


@dataclass(frozen=True)
class Category:
    """Code 0 is for every value that training saw seldom or never. '' stands for a missing one."""

    vocabulary: list[str]

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        most = role.vocabulary or _CATEGORIES
        vocabulary = list(commonest(seen.values, most, least_count=1))
        if len(vocabulary) > MOST_ONE_HOT:
            # An embedding of a value seen once is noise, and such rows train code 0 instead.
            vocabulary = list(commonest(seen.values, most, least_count=2))
        elif len(vocabulary) == 1 and is_among(seen.values, vocabulary).all():
            # A network has learnt nothing about a field that never varied, so it keeps one code.
            vocabulary = []
        return cls(vocabulary)

    @property
    def feed(self) -> Feed:
        codes = len(self.vocabulary) + 1
        is_small = len(self.vocabulary) <= MOST_ONE_HOT
        return Feed("flags" if is_small else "ids", (1,), code_type(codes), codes)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        problems.flag_infinite(column)
        return self._known.positions(column)[:, None] + 1

    @cached_property
    def _known(self) -> Vocabulary:
        return Vocabulary(self.vocabulary)


@dataclass(frozen=True)
class Tokens:
    """The first `length` tokens of each row. An empty row is one unknown token."""

    vocabulary: list[str]
    length: int

    _split = staticmethod(elements)

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        tokens, lengths = cls._split(seen.values)
        length = role.length or covering_length(lengths, _LONGEST)
        return cls(list(commonest(tokens, role.vocabulary or _TOKENS, least_count=2)), length)

    @property
    def feed(self) -> Feed:
        codes = len(self.vocabulary) + 2
        return Feed("tokens", (self.length,), code_type(codes), codes)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        tokens, lengths = self._split(column)
        problems.of_elements(lengths).flag_infinite(tokens)
        codes, place = self._known.positions(tokens) + 2, places(lengths)
        kept = place < self.length
        padded = np.full((len(column), self.length), _PADDING, self.feed.dtype)
        padded[:, 0] = _UNKNOWN_TOKEN
        padded[owners(lengths)[kept], place[kept]] = codes[kept]
        return padded

    @cached_property
    def _known(self) -> Vocabulary:
        return Vocabulary(self.vocabulary)


def words(column: pa.Array) -> tuple[pa.Array, Array]:
    """All the words of a column of text, and how many each row has."""
    text = pa.concat_arrays([column.fill_null("")])  # a slice has all its parent's bytes
    if (is_foreign := pc.invert(pc.string_is_ascii(text))).true_count:
        foreign = pc.utf8_lower(text.filter(is_foreign))
        foreign = pc.replace_substring_regex(foreign, r"[^\x00-\x7f\pL\pM\pN]", " ")
        # These scripts put no spaces between words, so each character is a token.
        foreign = pc.replace_substring_regex(
            foreign, r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]", r" \0 "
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


class Text(Tokens):
    """Tokens that are runs of letters and digits, in lower case."""

    _split = staticmethod(words)

    @cached_property
    def _known(self) -> Vocabulary:
        return Vocabulary(self.vocabulary, is_strict=True)


def covering_length(lengths: Array, most: int) -> int:
    """A length that holds all of 99 rows in 100."""
    covering = np.percentile(lengths, 99, method="higher") if len(lengths) else 1
    return int(np.clip(covering, 1, most))
