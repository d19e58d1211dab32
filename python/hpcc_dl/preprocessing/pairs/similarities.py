"""Says in numbers how alike two values are. None depends on which side is which."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Indel, JaroWinkler, Postfix, Prefix

from hpcc_dl.preprocessing.pairs.bags import codes, squashed
from hpcc_dl.records.columns import Array

_SPELT = 64  # characters that are compared one by one, at a cost that grows with their square
_SEARCHED = 256  # characters of a record in which a code is looked for


def of_spellings(sides: Sequence[pa.Array]) -> list[Array]:
    """For a field of any kind, since a number or a date can be mistyped too."""
    plain = _in_order(*map(squashed, sides))
    edits = _each(OSA.distance, *plain)
    lengths = [pc.utf8_length(side).to_numpy() for side in sides]
    scorers = OSA, JaroWinkler, Prefix, Postfix
    return [
        np.asarray(pc.equal(*sides)),
        np.log1p(edits),
        *(_each(scorer.normalized_similarity, *plain) for scorer in scorers),
        *_ranked(*np.log1p(lengths)),
    ]


def of_texts(sides: Sequence[pa.Array], records: Sequence[pa.Array]) -> list[Array]:
    """`records` has all of each side's fields, squashed."""
    texts, plain = _in_order(*sides), [_cut(squashed(side)) for side in sides]
    scorers = fuzz.token_sort_ratio, fuzz.token_set_ratio, fuzz.partial_ratio
    initials = [_cut(_initials(side)) for side in sides]
    longest, searched = (
        [_cut(_longest_code(s)) for s in sides],
        [_cut(r, _SEARCHED) for r in records],
    )
    has_code = [code != "" for code in longest]
    found = [_each(fuzz.partial_ratio, longest[n], searched[1 - n]) * has_code[n] for n in (0, 1)]
    short = [_each(Indel.normalized_similarity, initials[n], plain[1 - n]) for n in (0, 1)]
    return [
        *(_each(scorer, *texts) / 100 for scorer in scorers),
        np.maximum(*short),
        *_ranked(found[0] / 100, found[1] / 100),
        _each(Indel.normalized_similarity, *longest) * (has_code[0] & has_code[1]),
    ]


def of_amounts(left: Array, right: Array, unit: float) -> list[Array]:
    """For numbers, or days. `unit` is a gap that is usual between records that match."""
    halves = left / 2, right / 2  # whose difference cannot overflow
    gap, size = abs(halves[0] - halves[1]), abs(halves[0]) + abs(halves[1])
    with np.errstate(over="ignore"):
        gaps = np.arcsinh((gap / unit).clip(max=1e30))
    return [gaps, gap / size.clip(1e-300), *_ranked(*np.arcsinh(halves))]


def of_dates(sides: Sequence[pa.Array]) -> list[Array]:
    """Which parts of 20240131 agree, and whether the day and the month have changed places."""
    (year, month, day), other = (
        [pc.utf8_slice_codeunits(side, *cut) for cut in ((0, 4), (4, 6), (6, 8))] for side in sides
    )
    swapped = pc.and_(pc.equal(month, other[2]), pc.equal(day, other[1]))
    return list(map(np.asarray, [*map(pc.equal, (year, month, day), other), swapped]))


def of_vectors(left: Array, right: Array) -> list[Array]:
    gaps, norms = abs(left - right), np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    cosine = (left * right).sum(1) / norms.clip(1e-30)
    return [cosine, *np.log1p([gaps.mean(1), gaps.max(1), np.linalg.norm(gaps, axis=1)])]


def _each(scorer: Callable[..., float], left: Array, right: Array) -> Array:
    return np.asarray(process.cpdist(left, right, scorer=scorer, dtype=np.float32))


def _ranked(one: Array, other: Array) -> list[Array]:
    return [np.minimum(one, other), np.maximum(one, other)]


def _cut(texts: pa.Array, most: int = _SPELT) -> Array:
    return np.asarray(pc.utf8_slice_codeunits(texts, 0, most))


def _in_order(left: pa.Array, right: pa.Array) -> list[Array]:
    """Some scorers can tell their first argument from their second."""
    return [_cut(pick(left, right)) for pick in (pc.min_element_wise, pc.max_element_wise)]


def _initials(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"([\pL\pN])[\pL\pM\pN]*|[^\pL\pN]", r"\1")


def _longest_code(texts: pa.Array) -> pa.Array:
    tokens, rows = codes(texts)
    order = np.lexsort([pc.utf8_length(tokens).to_numpy(), rows])
    lasts = order[np.diff(rows[order], append=-1) != 0]
    picks = np.full(len(texts), -1)
    picks[rows[lasts]] = lasts
    return tokens.take(pa.array(picks, mask=picks < 0)).fill_null("")
