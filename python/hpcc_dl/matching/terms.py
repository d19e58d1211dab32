"""Breaks records into terms, some of which two records of one thing are likely to share.

A term is a word, two words that stand close together, all the words, or four characters in a row.
Words together are rare even where each is common, and the characters survive a misspelling or a
lost space. No term knows its field, so a value in the wrong field still counts.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.matching.hits import mixed, starts
from hpcc_dl.records.columns import Array, owners, places

ROW_BITS = 28  # a term is its hash, with the position of its row in these low bits
ROW_MASK = 2**ROW_BITS - 1
_CHARACTERS_A_FIELD, _GRAM = 200, 4
_PAIRED_WORDS, _REACH = 12, 5  # each of a record's first words is paired with the next few
_BREAK = r"[^\pL\pN\pM]+|(\p{Han})"  # a Chinese character is a word, as names have so few


def terms_of(fields: Sequence[pa.Array]) -> Array:
    """Each row's terms, once each, in the order of their hashes."""
    cut = (pc.utf8_slice_codeunits(field, 0, _CHARACTERS_A_FIELD) for field in fields)
    spaced = pc.binary_join_element_wise(*cut, " ")
    by_row = pc.utf8_split_whitespace(pc.replace_substring_regex(spaced, _BREAK, r" \1 "))
    words, rows = by_row.flatten(), pc.list_parent_indices(by_row).to_numpy()
    lengths = pc.utf8_length(words).to_numpy().astype(np.int64)
    rows, lengths = rows[lengths > 0], lengths[lengths > 0]
    text = "".join(words.to_pylist()).encode("utf-32-le")
    letters = np.frombuffer(text, "<u4").astype(np.uint64)

    placed = mixed(letters + (places(lengths).astype(np.uint64) << 32))
    hashes = mixed(np.add.reduceat(placed, np.cumsum(lengths) - lengths))
    found = [(hashes, rows), (np.add.reduceat(hashes, heads := starts(rows)), rows[heads])]

    is_early = places(np.bincount(rows)) < _PAIRED_WORDS
    early, early_rows = hashes[is_early], rows[is_early]
    for gap in range(1, _REACH + 1):
        is_pair = early_rows[gap:] == early_rows[:-gap]
        found.append(((early[gap:] + early[:-gap])[is_pair], early_rows[gap:][is_pair]))

    letter_rows, count = rows[owners(lengths)], max(0, len(letters) - _GRAM + 1)
    grams = sum(letters[at : at + count] << 16 * at for at in range(_GRAM))
    is_whole = letter_rows[:count] == letter_rows[_GRAM - 1 :]
    found.append((np.asarray(grams)[is_whole], letter_rows[:count][is_whole]))

    hashes, rows = map(np.concatenate, zip(*found, strict=True))
    terms = np.sort((mixed(hashes) >> ROW_BITS + 1 << ROW_BITS).view(np.int64) | rows)
    return np.asarray(terms[starts(terms)])
