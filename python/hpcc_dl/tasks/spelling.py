"""Tells which spellings in a target are one class, and which of two classes is the positive one."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hpcc_dl.records.columns import Array, kind_of
from hpcc_dl.records.labels import TRUTHS, Vocabulary, distinct_labels, folded, without_idle_points

_SIGNS = {
    **{word: 1 if truth else -1 for word, truth in TRUTHS.items()},
    **dict.fromkeys(("positive", "pos", "+"), 1),
    **dict.fromkeys(("negative", "neg", "-", "-1"), -1),
}
_DENIAL = re.compile(r"(no|non|not)[\W_]")
# Far enough from a half that classes which are near even never reach it, whichever rows are drawn.
_RARE_SHARE, _STANDARD_ERRORS = 0.35, 3
_CODE_LENGTH, _SLIPS = 2, 0.1


def classes_of(column: pa.Array) -> tuple[list[str], Array]:
    """The classes, each by its commonest spelling, and every row's place among them or -1."""
    distinct, codes = distinct_labels(column)
    labels, counts = distinct.to_pylist(), np.bincount(codes, minlength=len(distinct)).tolist()
    labels = without_idle_points(labels)
    keys = _keys(labels, counts) if kind_of(column.type) == "string" else labels
    names: dict[str, str] = {}
    for _, label, key in sorted(zip(counts, labels, keys, strict=True)):
        if label:
            names[key] = label
    places = {key: place for place, key in enumerate(names)}
    return list(names.values()), np.array([places.get(key, -1) for key in keys], int)[codes]


def places_among(known: Sequence[str], labels: Sequence[str]) -> Array:
    """Where each of some other classes is among the known ones, or -1 for one that is new."""
    given = pa.array(labels, pa.string())
    exact, alike = (Vocabulary(known, is_strict).positions(given) for is_strict in (True, False))
    claims = Counter(alike.tolist())
    is_apart = [
        claims[place] > 1 or (_is_letter(label) and not _are_truths([*known, *labels]))
        for label, place in zip(labels, alike, strict=True)
    ]
    return np.where(is_apart, exact, alike)


def is_first_positive(labels: Sequence[str], counts: Sequence[int]) -> bool:
    """Of two sorted classes: the one that says yes, or else one that is clearly the rarer."""
    words = [folded(label) for label in labels]
    first, second = (_SIGNS.get(word, 0) for word in words)
    # Beside M, an F is not false. Nor is 1 true beside 2, where either may be the event.
    is_code = any(map(_is_letter, words)) or ("1" in words and all(map(str.isdecimal, words)))
    if first != second and ((first and second) or not is_code):
        return first > second
    rows, least = sum(counts), min(counts)
    if least < _RARE_SHARE * rows and rows - 2 * least > _STANDARD_ERRORS * math.sqrt(rows):
        return counts[0] == least
    return bool(_DENIAL.match(words[1]) and not _DENIAL.match(words[0]))


def _keys(labels: list[str], counts: list[int]) -> list[str]:
    """Equal for the labels that are one class. Codes such as 1.1 and 1.10 stay apart."""
    if _are_truths(labels):
        return [str(TRUTHS.get(folded(label), "")) for label in labels]
    keys = [label if _is_letter(label) else " ".join(label.casefold().split()) for label in labels]
    if all(len(label) <= _CODE_LENGTH for label in labels):
        # Among short codes, such as CO and Co, only a spelling that is rare is a slip.
        most = dict(sorted(zip(keys, counts, strict=True)))
        common = Counter(k for k, rows in zip(keys, counts, strict=True) if rows > _SLIPS * most[k])
        keys = [label if common[key] > 1 else key for label, key in zip(labels, keys, strict=True)]
    # Where case is all that tells the rows apart, as with AABB, AaBb and aabb, it matters.
    return keys if len({*keys} - {""}) > 1 else labels


def _are_truths(labels: Sequence[str]) -> bool:
    """Whether they say only yes and no. T, F and N may be true, false and neither."""
    words = {folded(label) for label in labels if label}
    is_doubtful = {"f", "n"} <= words or {"t", "y"} <= words
    return {TRUTHS.get(word) for word in words} == {True, False} and not is_doubtful


def _is_letter(label: str) -> bool:
    return len(label) == 1 and label.isalpha()
