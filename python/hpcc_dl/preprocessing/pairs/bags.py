"""Texts as sets of tokens, in which a rare token weighs more than a common one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hpcc_dl.preprocessing.pairs.spelling import Tokens
from hpcc_dl.records.columns import Array, owners, places

_MOST_TOKENS = 50_000


class Bag(NamedTuple):
    """The distinct tokens of some cells, in order. A cell is one field of one record."""

    tokens: Array
    cells: Array
    weights: Array


@dataclass(frozen=True)
class Rarity:
    """How many of training's records had each token. One that is not listed counts as in one."""

    records: int
    tokens: list[int]  # in order
    counts: list[int]

    @classmethod
    def fit(cls, found: Tokens, records: int) -> Self:
        return cls(records, *commonest(_distinct(*found)[0], _MOST_TOKENS, least_count=2))

    def bags(self, found: Tokens, texts: int, picks: Sequence[Array]) -> list[Bag]:
        """`found` is of so many distinct texts, and each of `picks` has the text of each cell."""
        (tokens, owning), (known, weights) = _distinct(*found), self._table
        at, sizes = known.searchsorted(tokens), np.bincount(owning, minlength=texts)
        weights, bags = np.where(known[at] == tokens, weights[at], 1.0), []
        for own in picks:
            cells = owners(sizes[own])
            taken = (sizes.cumsum() - sizes)[own][cells] + places(sizes[own])
            bags.append(Bag(tokens[taken], cells, weights[taken]))
        return bags

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Inverse document frequencies, on a scale where the rarest token weighs 1."""
        most = self.records + 1
        weights = np.log(most / np.array([*self.counts, 1])) / np.log(most)
        return np.array([*self.tokens, 2**32 - 1], np.uint32), weights


def commonest(tokens: Array, most: int, least_count: int) -> tuple[list[int], list[int]]:
    """In the tokens' order, with their counts."""
    distinct, counts = np.unique(tokens, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, (counts >= least_count).sum())])
    return distinct[kept].tolist(), counts[kept].tolist()


def overlaps(left: Bag, right: Bag, count: int, fields: int) -> tuple[list[Array], list[Tokens]]:
    """How far the sides of each cell agree; and the tokens that both have, and that only one has.

    Each record's fields are neighbouring cells. A token that the other record has in any field is
    not astray, since values get put in the wrong one.
    """

    def total(bag: Bag, values: Array) -> Array:
        return np.bincount(bag.cells, values, count)

    def peak(bag: Bag, chosen: Array) -> Array:
        found = np.zeros(count)
        np.maximum.at(found, bag.cells, bag.weights * chosen)
        return found

    def of_side(bag: Bag, is_shared: Array, is_elsewhere: Array) -> Array:
        whole, lost = total(bag, bag.weights).clip(1e-9), total(bag, bag.weights * ~is_elsewhere)
        found = total(bag, bag.weights * is_shared) / whole
        return np.array([found, lost / whole, np.log1p(lost), peak(bag, ~is_elsewhere)])

    by_cell, by_record = (
        [b.cells // n << 32 | b.tokens for b in (left, right)] for n in (1, fields)
    )
    shared = [_among(by_cell[side], by_cell[1 - side]) for side in (0, 1)]
    elsewhere = [_among(by_record[side], np.sort(by_record[1 - side])) for side in (0, 1)]
    one, other = map(of_side, (left, right), shared, elsewhere)
    norms, common = (
        total(left, left.weights**2) * total(right, right.weights**2),
        left.weights * shared[0],
    )
    cosine = total(left, common**2) / np.sqrt(norms).clip(1e-9)
    both = [cosine, np.log1p(total(left, common)), peak(left, shared[0])]
    keys = by_cell[0][shared[0]], np.append(by_cell[0][~shared[0]], by_cell[1][~shared[1]])
    return [*both, *np.minimum(one, other), *np.maximum(one, other)], list(map(_apart, keys))


def _among(keys: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(ordered.searchsorted(keys), mode="clip") == keys)


def _distinct(tokens: Array, texts: Array) -> Tokens:
    keys = np.sort(texts << 32 | tokens)
    return _apart(keys[np.diff(keys, prepend=-1) > 0])


def _apart(keys: Array) -> Tokens:
    return keys.astype(np.uint32), keys >> 32
