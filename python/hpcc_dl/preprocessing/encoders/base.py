"""What an encoder is fitted on, and what it promises."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa

from hpcc_dl.records.columns import Array, kind_of
from hpcc_dl.records.labels import blank_out, commonest
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.subset import Subset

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
    edges: list[list[float]] = field(default_factory=list, compare=False)  # of each number's bins
    gain: float = 1.0  # on its vector, where that is joined to other feeds'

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


class Tally(NamedTuple):
    """Some values, each with the number of training rows that have it."""

    values: pa.Array
    counts: Array


@dataclass(frozen=True)
class Seen:
    """A field's training rows. Nothing is copied until an encoder asks for it."""

    field: pa.Field
    column: pa.ChunkedArray
    training: Subset  # the rows that may be looked at
    unknown: list[str]
    targets: Array | None = None  # for all rows: a class code, or a row of values or of flags
    records: int = 0  # about how many there are, of which the column may be a sample
    tally: Tally | None = None  # of those values in all of them that such a sample could miss
    is_paired: bool = False  # whether it is one side of a field that two records have

    @property
    def kind(self) -> str:
        return kind_of(self.field.type)

    @cached_property
    def values(self) -> pa.Array:
        """All the rows, in any order, unless they are too large to copy. Then any tally's."""
        own = blank_out(self.chosen(len(self.training)).in_any_order(self.column), self.unknown)
        return pa.concat_arrays([own, self.tally.values]) if self.tally else own

    def commonest(self, most: int, least_count: int) -> dict[str, int]:
        values, counts = self.tally or (self.values, None)
        return commonest(values, most, least_count, counts)

    @cached_property
    def sample(self) -> pa.Array:
        """Enough rows to judge a distribution by."""
        return self.rows(self.chosen(_SAMPLE_ROWS))

    def chosen(self, most: int) -> Subset:
        """About `most` of the training rows, or fewer where they are large."""
        # A power of two, so that the few bytes which each chunk adds do not change the rows.
        row_bytes = 2 ** (self.column.nbytes // max(1, len(self.column))).bit_length()
        return self.training.thinned(min(most, max(16, _MOST_BYTES // row_bytes)))

    def rows(self, wanted: Subset) -> pa.Array:
        return blank_out(wanted.in_order(self.column), self.unknown)


def code_type(codes: int) -> str:
    return "int16" if codes <= 2**15 else "int32"
