"""Both records as one text, for a pretrained encoder to read together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Feed, code_type
from hpcc_dl.preprocessing.encoders.categories import covering_length
from hpcc_dl.preprocessing.encoders.subwords import Subwords
from hpcc_dl.records.columns import Array

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Texts = Mapping[str, Sequence[pa.Array]]  # each field's two sides
_SIDE = 48  # tokens, unless roles ask for more
_GLANCE = 2_000  # rows


@dataclass(frozen=True)
class Passage:
    """Each field has places of its own, padded with 0. The network closes the gaps.

    A row is two halves, each with one side between the tokenizer's own marks. The shorter side
    comes first, so that swapping the sides changes nothing.
    """

    tokenizer: str  # in the JSON of the `tokenizers` library
    codes: int
    lengths: dict[str, int]  # of each field, in tokens

    @classmethod
    def fit(cls, reader: Subwords, texts: Texts, wished: Mapping[str, int]) -> Self:
        """Where the fields are too long together, the longest are cut."""
        found = cls(reader.tokenizer, reader.codes, dict.fromkeys(texts, reader.length))
        room = reader.length // 2 - 2 * found._margin
        lengths = {}
        for name, sides in texts.items():
            tokens = np.vstack([found._tokens(name, side[:_GLANCE]) for side in sides])
            lengths[name] = wished.get(name) or covering_length(np.count_nonzero(tokens, 1), room)
        for limit, spared in ((_SIDE, wished), (room, {})):
            free = [name for name in lengths if name not in spared]
            while sum(map(lengths.__getitem__, free)) > limit:
                lengths[max(reversed(free), key=lengths.__getitem__)] -= 1
        return replace(found, lengths={name: size for name, size in lengths.items() if size})

    @property
    def feed(self) -> Feed:
        return Feed("tokens", (len(self.owners),), code_type(self.codes), self.codes)

    @property
    def owners(self) -> list[str]:
        """The marks never vary, so they may be any field's."""
        names = [name for name, length in self.lengths.items() for _ in range(length)]
        return (names[:1] * self._margin + names + names[:1] * self._margin) * 2

    def blank(self, count: int) -> Array:
        rows = np.zeros((count, 2, len(self.owners) // 2), self.feed.dtype)
        opening, middle, closing = self._marks
        rows[:, 0, : len(opening)] = opening
        rows[:, 0, rows.shape[2] - len(middle) :] = middle
        rows[:, 1, rows.shape[2] - len(closing) :] = closing
        return rows.reshape(count, -1)

    def encode(self, texts: Texts, is_empty: Array) -> Array:
        left, right = (
            np.hstack([self._tokens(name, texts[name][side]) for name in self.lengths])
            for side in (0, 1)
        )
        excess = np.column_stack(
            [np.count_nonzero(left, 1) - np.count_nonzero(right, 1), left - right]
        )
        is_turned = excess[np.arange(len(left)), (excess != 0).argmax(1)] > 0
        sides = np.where(is_turned[:, None], [right, left], [left, right]) * ~is_empty[:, None]
        rows = self.blank(len(left)).reshape(len(left), 2, -1)
        rows[:, :, self._margin : -self._margin] = sides.swapaxes(0, 1)
        return rows.reshape(len(left), -1)

    def _tokens(self, name: str, texts: pa.Array) -> Array:
        """A semicolon starts each field, even an absent one, so that the encoder can count them."""
        coded, length = texts.dictionary_encode(), self.lengths[name]
        marked = pc.binary_join_element_wise(";", coded.dictionary, " ").to_pylist()
        rows = np.zeros((len(marked), length), np.int32)
        encoded = self._tokenizer.encode_batch_fast(marked, add_special_tokens=False)
        for row, tokens in zip(rows, encoded, strict=True):
            row[: len(tokens)] = np.add(tokens.ids[:length], 1)
        return np.asarray(rows[coded.indices.to_numpy()])

    @cached_property
    def _marks(self) -> list[list[int]]:
        """The codes that the tokenizer puts before, between and after two texts."""
        both = self._tokenizer.encode(";", ";")
        codes, sides = [code + 1 for code in both.ids], both.sequence_ids
        first, second = sides.index(0), sides.index(1)
        between = codes[first + sides.count(0) : second]
        return [codes[:first], between, codes[second + sides.count(1) :]]

    @cached_property
    def _margin(self) -> int:
        return max(1, *map(len, self._marks))

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
