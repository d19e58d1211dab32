"""Encodes text with the tokenizer that a pretrained network came with."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Feed, code_type
from hpcc_dl.records.columns import Array
from hpcc_dl.records.labels import as_text
from hpcc_dl.records.problems import Problems

if TYPE_CHECKING:
    from tokenizers import Tokenizer

ROLE = "subwords"
# A tokenizer reads all of a text before it cuts it, and takes a second over a megabyte.
_MOST_CHARACTERS_A_TOKEN = 128
_ROWS_AT_ONCE = 1_024


@dataclass(frozen=True)
class Subwords:
    """The first `length` tokens of each row. A code is the token's id plus 1, and 0 is padding."""

    tokenizer: str  # in the JSON of the `tokenizers` library
    codes: int
    length: int

    @property
    def feed(self) -> Feed:
        return Feed("tokens", (self.length,), code_type(self.codes), self.codes)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        most = _MOST_CHARACTERS_A_TOKEN * self.length
        texts = pc.utf8_slice_codeunits(pc.ascii_rtrim(as_text(column), " "), 0, most)
        padded = np.zeros((len(texts), self.length), self.feed.dtype)
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            some = texts[start : start + _ROWS_AT_ONCE].to_pylist()
            for row, tokens in enumerate(self._tokenizer.encode_batch_fast(some), start):
                padded[row, : len(tokens)] = np.add(tokens.ids, 1)
        return padded

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.length)
        return tokenizer
