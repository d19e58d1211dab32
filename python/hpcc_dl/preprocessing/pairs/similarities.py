"""Says in numbers how alike two values are. None depends on which side is which."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Indel, JaroWinkler, Postfix, Prefix

from hpcc_dl.preprocessing.pairs import bags
from hpcc_dl.preprocessing.pairs.bags import Rarity
from hpcc_dl.preprocessing.pairs.spelling import Spelling, Tokens, joined
from hpcc_dl.records.columns import Array

LIKENESS = 2  # the place of the edit similarity among the comparisons of spellings
_SPELT = 64  # characters that are compared one by one, at a cost that grows with their square
_SEARCHED = 256  # characters of a record in which a code is looked for
_BY_LETTER = OSA, JaroWinkler, Prefix, Postfix
_BY_WORD = fuzz.token_sort_ratio, fuzz.token_set_ratio, fuzz.partial_ratio


def of_texts(
    fields: Sequence[Sequence[pa.Array]], rarities: Mapping[str, Rarity]
) -> tuple[Array, Array, list[Tokens]]:
    """For the two sides of every field at once, since a number or a date can be mistyped too.

    Gives the likeness of their spellings and the overlaps of their tokens, each as [row, field,
    comparison]. Then come the words that both sides have, and that only one has, by cell.
    """
    coded = pa.concat_arrays([side for sides in fields for side in sides]).dictionary_encode()
    picks = coded.indices.to_numpy().reshape(len(fields), 2, -1).transpose(1, 2, 0).reshape(2, -1)
    spelling, overlaps, apart = Spelling(coded.dictionary), [], {}
    for split, rarity in rarities.items():
        sides = rarity.bags(getattr(spelling, split), len(spelling.texts), list(picks))
        numbers, apart[split] = bags.overlaps(sides[0], sides[1], picks.shape[1], len(fields))
        overlaps += numbers
    spellings, shape = (
        _of_spellings(spelling, picks, len(fields)),
        (len(fields[0][0]), len(fields), -1),
    )
    return (
        np.stack(spellings, 1).reshape(shape),
        np.stack(overlaps, 1).reshape(shape),
        apart["words"],
    )


def of_amounts(left: Array, right: Array, unit: float) -> list[Array]:
    """For numbers, or days. `unit` is a gap that is usual between records that match."""
    halves = left / 2, right / 2  # whose difference cannot overflow
    gap, size = abs(halves[0] - halves[1]), abs(halves[0]) + abs(halves[1])
    with np.errstate(over="ignore"):
        gaps = np.arcsinh((gap / unit).clip(max=1e30))
    return [gaps, gap / size.clip(1e-300), *np.sort(np.arcsinh(halves), axis=0)]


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


def _of_spellings(spelling: Spelling, picks: Array, fields: int) -> list[Array]:
    """`picks` has the text of each side of each cell."""
    ranks = pc.rank(spelling.texts).to_numpy()[picks]
    in_order = np.take_along_axis(picks, ranks.argsort(axis=0), 0)  # as some scorers can tell
    texts, plain = _cut(spelling.texts)[in_order], _cut(spelling.squashed)
    sizes = np.full(picks.shape[1] // fields, fields)
    records = [_cut(joined(spelling.squashed.take(own), sizes, ""), _SEARCHED) for own in picks]
    codes, initials = _cut(spelling.longest_code)[picks], _cut(spelling.initials)[picks]
    has_code, short = codes != "", _each(Indel.normalized_similarity, initials, plain[picks[::-1]])
    opposite, found = np.array(records[::-1]).repeat(fields, 1), np.zeros(picks.shape)
    found[has_code] = _each(fuzz.partial_ratio, codes[has_code], opposite[has_code]) / 100
    return [
        picks[0] == picks[1],
        np.log1p(_each(OSA.distance, *plain[in_order])),
        *(_each(scorer.normalized_similarity, *plain[in_order]) for scorer in _BY_LETTER),
        *(_each(scorer, *texts) / 100 for scorer in _BY_WORD),
        *np.sort(np.log1p(pc.utf8_length(spelling.texts).to_numpy())[picks], axis=0),
        short.max(axis=0),
        *np.sort(found, axis=0),
        _each(Indel.normalized_similarity, *codes) * has_code.all(axis=0),
    ]


def _each(scorer: Callable[..., float], left: Array, right: Array) -> Array:
    lists = left.ravel().tolist(), right.ravel().tolist()
    return np.asarray(process.cpdist(*lists, scorer=scorer, dtype=np.float32)).reshape(left.shape)


def _cut(texts: pa.Array, most: int = _SPELT) -> Array:
    return np.asarray(pc.utf8_slice_codeunits(texts, 0, most))
