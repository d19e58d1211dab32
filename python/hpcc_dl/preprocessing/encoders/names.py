"""Encodes strings that seldom repeat, such as names, addresses and product codes, by spelling."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Feed, Seen, code_type
from hpcc_dl.preprocessing.encoders.categories import Category, covering_length, padded
from hpcc_dl.preprocessing.keys import is_serial
from hpcc_dl.records.columns import Array, owners
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role

LONGEST_NGRAM, MOST_CHARACTERS, MULTIPLIER = 4, 256, 16_777_619
_SAMPLE_ROWS, _LEAST_ROWS, _MOST_NGRAMS, _MOST_VALUES, _LONGEST = 50_000, 3, 30_000, 100_000, 256
_FALSE_DISCOVERIES = 0.5  # of Chernoff's bounds, which overstate a chance some ten times
_MOST_TARGETS = 4


@dataclass(frozen=True)
class Name(Category):
    """The value itself if it recurs, and then the hashed n-grams of its characters.

    Through all its n-grams a network could tell every row apart, and so memorise a key. So it is
    given only those that go with the target more than chance allows. With none, it is a category.
    """

    hashes: list[int]  # ascending
    length: int

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        chosen = seen.chosen(_SAMPLE_ROWS)
        sample = as_labels(seen.rows(chosen))
        if not role.vocabulary and is_serial(seen.field.name, sample):
            # Its digits tell when the row was made, and no new row will have the same ones.
            sample = pc.replace_substring_regex(sample, r"\d+", "\0")
        hashes, rows = ngrams(sample)
        pairs = np.unique(hashes.astype(np.int64) << 32 | rows)  # each n-gram once a row
        found, which, counts = np.unique(pairs >> 32, return_inverse=True, return_counts=True)
        is_kept = counts >= _LEAST_ROWS
        if not role.vocabulary:
            chances = np.ones(len(found))
            splits = [] if seen.targets is None else list(_classes(seen.targets[chosen.positions]))
            for classes in splits:
                own = _chances(which, classes[pairs & 0xFFFFFFFF], counts, np.bincount(classes))
                chances = np.minimum(chances, own * len(splits))
            is_kept[is_kept] = _discovered(chances[is_kept])
        ranked = np.argsort(-counts[is_kept], kind="stable")[: role.vocabulary or _MOST_NGRAMS]
        kept = np.sort(found[is_kept][ranked])
        lengths = np.bincount(rows[np.isin(hashes, kept)], minlength=len(sample)) + 1
        recurring = list(seen.commonest(_MOST_VALUES, least_count=2))
        return cls(recurring, kept.tolist(), role.length or covering_length(lengths, _LONGEST))

    @property
    def feed(self) -> Feed:
        if not self.hashes:
            return super().feed
        codes = 2 + len(self.hashes) + len(self.vocabulary)
        return Feed("tokens", (self.length,), code_type(codes), codes)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        values = super().encode(column, problems)
        if not self.hashes:
            return values
        hashes, rows = ngrams(as_labels(column))
        known = np.array(self.hashes)
        places = known.searchsorted(hashes).clip(max=len(known) - 1)
        is_known = known[places] == hashes
        lengths = np.bincount(rows[is_known], minlength=len(column))
        spelling = padded(places[is_known] + 2, lengths, self.length - 1, self.feed.dtype)
        return np.hstack([np.where(values, values + 1 + len(known), 1), spelling])


def ngrams(labels: pa.Array) -> tuple[Array, Array]:
    """The hashes of each label's n-grams, by where they start and then by size, and their rows."""
    texts = [f" {text.lower()[:MOST_CHARACTERS]} " if text else "" for text in labels.to_pylist()]
    points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    rows = owners(lengths := np.array([len(text) for text in texts], np.int64))
    left = np.cumsum(lengths)[rows] - np.arange(len(points))  # characters, to the label's end
    hashes = [points]
    for size in range(1, LONGEST_NGRAM):
        hashes.append(hashes[-1] * np.uint32(MULTIPLIER) + np.roll(points, -size))
    fits = np.arange(LONGEST_NGRAM) < left[:, None]
    return np.column_stack(hashes)[fits], rows.repeat(fits.sum(axis=1))


def _classes(targets: Array) -> Iterator[Array]:
    """The ways to see the rows as classes. A number is low or high, by three cuts."""
    if targets.ndim == 1:
        yield targets
        return
    for part in targets.T[np.argsort(-np.nanstd(targets, axis=0), kind="stable")[:_MOST_TARGETS]]:
        for cut in np.unique(np.nanquantile(part := part.astype(float), [0.1, 0.5, 0.9])):
            yield (part > cut if cut < np.nanmax(part) else part >= cut).astype(np.int64)


def _chances(which: Array, classes: Array, counts: Array, sizes: Array) -> Array:
    """For each n-gram, Chernoff's bound on the chance that its rows lean so far to one class."""
    pairs, together = np.unique(which * len(sizes) + classes, return_counts=True)
    ngram, own = np.divmod(pairs, len(sizes))
    usual, share = sizes[own] / sizes.sum(), together / counts[ngram]
    with np.errstate(all="ignore"):
        rest = np.nan_to_num((1 - share) * np.log((1 - share) / (1 - usual)))
    surprise = np.zeros(len(counts))
    np.maximum.at(
        surprise, ngram, (share > usual) * counts[ngram] * (share * np.log(share / usual) + rest)
    )
    return np.asarray(np.exp(-surprise) * np.count_nonzero(sizes))


def _discovered(chances: Array) -> Array:
    """Benjamini and Hochberg's procedure, which admits more the more there are to find."""
    ranked = np.sort(chances)
    passing = ranked[ranked <= _FALSE_DISCOVERIES * np.arange(1, len(ranked) + 1) / len(ranked)]
    return np.asarray(chances <= passing.max(initial=-1))
