"""What an encoder is fitted on, and what it promises."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from hpcc_dl.records.columns import Array, blank_out, kind_of
from hpcc_dl.records.problems import Problems

_SAMPLE_ROWS = 100_000
_MOST_BYTES = 2**29


@dataclass(frozen=True)
class Feed:
    """An array that feeds a network, as it is stored between batches."""

    kind: Literal[
        "numbers",  # a table's scaled values
        "flags",  # category codes, which become one-hot a batch at a time
        "ids",  # category codes, to be embedded
        "tokens",  # codes in order, padded with 0
        "steps",  # [step, value], padded with zeros
        "array",  # values of any shape and type, scaled a batch at a time
    ]
    shape: tuple[int, ...]
    dtype: str = "float32"
    codes: int = 0  # how many different codes there are
    scale: float = 1.0
    shift: float = 0.0

    @property
    def network_shape(self) -> tuple[int, ...]:
        return (self.codes,) if self.kind == "flags" else self.shape

    @property
    def is_embedded(self) -> bool:
        return self.kind in ("ids", "tokens")


class Encoder(Protocol):
    """A frozen dataclass whose fields are plain JSON, as they are stored with the model."""

    @property
    def feed(self) -> Feed: ...

    def encode(self, column: pa.Array, problems: Problems) -> Array: ...


@dataclass(frozen=True)
class Seen:
    """A field's training rows. Nothing is copied until an encoder asks for it."""

    field: pa.Field
    column: pa.ChunkedArray
    training: Array  # true for each row that may be looked at
    unknown: list[str]

    @property
    def kind(self) -> str:
        return kind_of(self.field.type)

    @cached_property
    def values(self) -> pa.Array:
        """All the rows, unless they are too large to copy."""
        return self.rows(self.chosen(len(self.training)))

    @cached_property
    def sample(self) -> pa.Array:
        """Enough rows to judge a distribution by."""
        return self.rows(self.chosen(_SAMPLE_ROWS))

    def chosen(self, most: int) -> Array:
        """True for about `most` of the training rows, or for fewer where they are large."""
        # A power of two, so that the few bytes which each chunk adds do not change the rows.
        row_bytes = 2 ** (self.column.nbytes // max(1, len(self.column))).bit_length()
        return _thinned(self.training, min(most, max(16, _MOST_BYTES // row_bytes)))

    def rows(self, wanted: Array) -> pa.Array:
        return blank_out(self.column.filter(wanted).combine_chunks(), self.unknown)


def _thinned(wanted: Array, most: int) -> Array:
    """Keeps about `most` of the true places, and the same ones every time."""
    count = np.count_nonzero(wanted)
    if count <= most:
        return wanted
    kept: Array = wanted & (_draws(len(wanted)) < most / count)
    return kept


@lru_cache(maxsize=1)  # every field asks for the same ones
def _draws(rows: int) -> Array:
    return np.random.default_rng(0).random(rows, np.float32)


def code_type(codes: int) -> str:
    return "int16" if codes <= 2**15 else "int32"
