"""Texts as sets of tokens, in which a rare token weighs more than a common one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.categories import words
from hpcc_dl.preprocessing.splits import text_keys
from hpcc_dl.records.columns import Array, elements, owners, places

_MOST_TOKENS = 50_000
_ROW = np.uint64(32)  # a key is a row's number, and then so many bits of a token's hash
Split = Callable[[pa.Array], tuple[Array, Array]]  # gives tokens' hashes, and the text of each


def squashed(texts: pa.Array) -> pa.Array:
    """Without spaces or punctuation, so that "o'neil" is "o neil", and "ab-12" is "ab12"."""
    return pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", "")


def codes(texts: pa.Array) -> tuple[pa.Array, Array]:
    """Whatever has a digit and stands between spaces, squashed, and the text of each."""
    tokens, lengths = elements(pc.ascii_split_whitespace(texts))
    is_code = np.asarray(pc.match_substring_regex(tokens, r"\pN"))
    return squashed(tokens.filter(is_code)), owners(lengths)[is_code]


def hashed(tokens: pa.Array) -> Array:
    return text_keys(tokens, seed=0) >> _ROW


def _of_words(texts: pa.Array) -> tuple[Array, Array]:
    tokens, lengths = words(texts)
    return hashed(tokens), owners(lengths)


def _of_trigrams(texts: pa.Array) -> tuple[Array, Array]:
    """Of bytes, with the start and the end marked."""
    marked = pc.replace_substring_regex(squashed(texts), "^.+$", r" \0 ")
    content, lengths = elements(marked.cast(pa.binary()))
    first, rows = content.to_numpy().astype(np.uint64), owners(lengths)
    fits = places(lengths) + 2 < lengths[rows]
    return (first << 16 | np.roll(first, -1) << 8 | np.roll(first, -2))[fits], rows[fits]


def _of_codes(texts: pa.Array) -> tuple[Array, Array]:
    tokens, rows = codes(texts)
    return hashed(tokens), rows


def _of_numbers(texts: pa.Array) -> tuple[Array, Array]:
    """7, 07 and 7.0 are one number."""
    tokens, lengths = elements(pc.split_pattern_regex(texts, r"\.?[^\d.]+\.?"))
    is_number = np.asarray(pc.match_substring_regex(tokens, r"\d"))
    plain = pc.replace_substring_regex(tokens.filter(is_number), r"^0+|\.0*$", "")
    return hashed(plain), owners(lengths)[is_number]


SPLITS: dict[str, Split] = {
    "words": _of_words,
    "trigrams": _of_trigrams,
    "codes": _of_codes,
    "numbers": _of_numbers,
}


class Bag(NamedTuple):
    """Each row's distinct tokens, in the order of their keys."""

    keys: Array
    rows: Array
    weights: Array

    def among(self, keys: Array) -> Array:
        """Which tokens are in the same row of some sorted keys."""
        if not len(keys):
            return np.zeros(len(self.keys), bool)
        return np.asarray(keys.take(keys.searchsorted(self.keys), mode="clip") == self.keys)


@dataclass(frozen=True)
class Rarity:
    """How many of training's records had each token. One that is not listed counts as in one."""

    records: int
    tokens: list[int]  # hashes, in order
    counts: list[int]

    @classmethod
    def fit(cls, split: Split, records: pa.Array) -> Self:
        tokens, counts = np.unique(_keys(split, records).astype(np.uint32), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_TOKENS, (counts > 1).sum())])
        return cls(len(records), tokens[kept].tolist(), counts[kept].tolist())

    def bag(self, split: Split, texts: pa.DictionaryArray) -> Bag:
        """Each distinct text is split only once."""
        keys, (known, weights) = _keys(split, texts.dictionary), self._table
        tokens, picks = keys.astype(np.uint32), texts.indices.to_numpy()
        at = known.searchsorted(tokens)
        sizes = np.bincount((keys >> _ROW).astype(int), minlength=len(texts.dictionary))
        rows = owners(sizes[picks])
        taken = (sizes.cumsum() - sizes)[picks][rows] + places(sizes[picks])
        weighed = np.where(known[at] == tokens, weights[at], 1.0)[taken]
        return Bag(rows.astype(np.uint64) << _ROW | tokens[taken], rows, weighed)

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Inverse document frequencies, on a scale where the rarest token weighs 1."""
        most = self.records + 1
        weights = np.log(most / np.array([*self.counts, 1])) / np.log(most)
        return np.array([*self.tokens, 2**32 - 1], np.uint32), weights


def overlaps(sides: Sequence[Bag], records: Sequence[Array], count: int) -> list[Array]:
    """How far two sides of a field agree. `records` has the keys of all of each side's fields."""

    def total(bag: Bag, values: Array) -> Array:
        return np.bincount(bag.rows, values, count)

    def peak(bag: Bag, chosen: Array) -> Array:
        found = np.zeros(count)
        np.maximum.at(found, bag.rows, bag.weights * chosen)
        return found

    def of_side(bag: Bag, is_shared: Array, opposite: Array) -> Array:
        whole, is_astray = total(bag, bag.weights).clip(1e-9), ~bag.among(opposite)
        lost = total(bag, bag.weights * is_astray)
        found = total(bag, bag.weights * is_shared) / whole
        return np.array([found, lost / whole, np.log1p(lost), peak(bag, is_astray)])

    (left, right), are_shared = (
        sides,
        [sides[0].among(sides[1].keys), sides[1].among(sides[0].keys)],
    )
    one, other = map(of_side, sides, are_shared, records[::-1])
    norms = total(left, left.weights**2) * total(right, right.weights**2)
    shared = left.weights * are_shared[0]
    cosine = total(left, shared**2) / np.sqrt(norms).clip(1e-9)
    both = [cosine, np.log1p(total(left, shared)), peak(left, are_shared[0])]
    return [*both, *np.minimum(one, other), *np.maximum(one, other)]


def _keys(split: Split, texts: pa.Array) -> Array:
    tokens, rows = split(texts)
    keys = np.sort(rows.astype(np.uint64) << _ROW | tokens)
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
