"""The forms in which texts are compared. A pattern is slow to compile, so these work on bytes."""

from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase, digits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.categories import words
from hpcc_dl.preprocessing.splits import text_keys
from hpcc_dl.records.columns import Array, elements, owners, places

SPLITS = ("words", "trigrams", "codes", "numbers")
Tokens = tuple[Array, Array]  # hashes of 32 bits, and the text that each is in

_LONGEST = 2_000  # characters of a value that are read
_BYTES = np.arange(256)
_IS_DIGIT = np.isin(_BYTES, list(digits.encode()))
_IS_IN_WORD = _IS_DIGIT | np.isin(_BYTES, list(ascii_lowercase.encode())) | (_BYTES > 127)
_NUMBER_BYTES = np.where(_IS_DIGIT | (ord(".") == _BYTES), _BYTES, ord(" ")).astype(np.uint8)
_PLAIN = {
    # Only the marks that Latin, Greek and Cyrillic letters take: other scripts' are vowels.
    **dict.fromkeys(range(0x300, 0x370), ""),
    **dict.fromkeys([0xAD, *range(0x200B, 0x2010), 0xFEFF], ""),  # which are invisible
    # Unicode does not take these letters apart.
    **dict(zip(map(ord, "øłđħ\u0131æœ"), [*"oldhi", "ae", "oe"], strict=True)),
    **{code: str(int(chr(code))) for code in range(0x660, 0x1900) if chr(code).isdecimal()},
}


def folded(labels: pa.Array) -> pa.Array:
    """In lower case, without accents or repeated spaces, and with ASCII's digits and marks."""
    text = pc.utf8_slice_codeunits(labels, 0, _LONGEST)
    if (is_foreign := pc.invert(pc.string_is_ascii(text))).true_count:
        parted = pc.utf8_normalize(text.filter(is_foreign), "NFKD").to_pylist()
        foreign = pa.array([each.casefold().translate(_PLAIN) for each in parted], pa.string())
        if pc.string_is_ascii(foreign).false_count:
            foreign = pc.replace_substring_regex(foreign, r"[^\x00-\x7f\pL\pM\pN]", "-")
        text = pc.replace_with_mask(text, is_foreign, foreign)
    spaced = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pc.ascii_lower(text)))
    return pc.binary_join(spaced, " ")


def joined(parts: pa.Array, lengths: Array, between: str) -> pa.Array:
    """One string of each row's parts."""
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, parts), between)


@dataclass(frozen=True)
class Spelling:
    texts: pa.Array  # folded

    @cached_property
    def squashed(self) -> pa.Array:
        """Without spaces or punctuation, so that "o'neil" is "o neil", and "ab-12" is "ab12"."""
        return _only(self.texts, _IS_IN_WORD)

    @property
    def initials(self) -> pa.Array:
        tokens, lengths = self._words
        return joined(pc.utf8_slice_codeunits(tokens, 0, 1), lengths, "")

    @property
    def longest_code(self) -> pa.Array:
        tokens, rows = self._codes
        order = np.lexsort([pc.binary_length(tokens).to_numpy(), rows])
        lasts = order[np.diff(rows[order], append=-1) != 0]
        return joined(tokens.take(lasts), np.bincount(rows[lasts], minlength=len(self.texts)), "")

    @property
    def words(self) -> Tokens:
        tokens, lengths = self._words
        return _hashed(tokens), owners(lengths)

    @property
    def trigrams(self) -> Tokens:
        """Of bytes, with the start and the end marked."""
        marked = pc.binary_join_element_wise("", self.squashed, "", " ")
        content, lengths = elements(marked.cast(pa.binary()))
        first, rows = content.to_numpy().astype(np.uint32), owners(lengths)
        fits = places(lengths) + 2 < lengths[rows]
        return (first << 16 | np.roll(first, -1) << 8 | np.roll(first, -2))[fits], rows[fits]

    @property
    def codes(self) -> Tokens:
        """Whatever has a digit and stands between spaces, squashed."""
        tokens, rows = self._codes
        return _hashed(tokens), rows

    @property
    def numbers(self) -> Tokens:
        """7, 07 and 7.0 are one number."""
        content, lengths = elements(self.texts.cast(pa.binary()))
        tokens, rows = _with_digits(_strings(_NUMBER_BYTES[content.to_numpy()], lengths.cumsum()))
        plain = pc.replace_substring_regex(pc.ascii_ltrim(tokens, "0."), r"\.0*$", "")
        return _hashed(plain), rows

    @cached_property
    def _words(self) -> tuple[pa.Array, Array]:
        return words(self.texts)

    @cached_property
    def _codes(self) -> tuple[pa.Array, Array]:
        return _with_digits(_only(self.texts, _IS_IN_WORD | (ord(" ") == _BYTES)))


def _with_digits(texts: pa.Array) -> tuple[pa.Array, Array]:
    tokens, lengths = elements(pc.ascii_split_whitespace(texts))
    has_digit = pc.binary_length(_only(tokens, _IS_DIGIT)).to_numpy() > 0
    return tokens.filter(has_digit), owners(lengths)[has_digit]


def _only(texts: pa.Array, is_wanted: Array) -> pa.Array:
    content, lengths = elements(texts.cast(pa.binary()))
    is_kept = is_wanted[content := content.to_numpy()]
    return _strings(content[is_kept], np.append(0, is_kept.cumsum())[lengths.cumsum()])


def _strings(content: Array, ends: Array) -> pa.Array:
    buffers = np.append(0, ends).astype(np.int32), content
    return pa.StringArray.from_buffers(len(ends), *map(pa.py_buffer, buffers))


def _hashed(tokens: pa.Array) -> Array:
    coded = tokens.dictionary_encode()
    return text_keys(coded.dictionary, seed=0).astype(np.uint32)[coded.indices.to_numpy()]
