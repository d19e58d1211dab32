"""Refuses what a model has never met, since it would answer that as surely as anything."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.encoders.numbers import Number
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.keys import FEWEST_ROWS, all_differ, is_rising
from hpcc_dl.records.columns import NUMERIC, SCALARS, Array, as_floats, elements, kind_of
from hpcc_dl.records.labels import PADDING, blank_out
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk

_USUAL = 0.01  # a model has learnt what to say of rows that were this share of training's
_FEW, _NEARLY_ALL = 0.2, 0.9  # of a field's values
_MANY = 100  # values
_GLANCE = range(10, 500)  # rows of a chunk: fewer are a request, which must not wait


class Watch(NamedTuple):
    """On a field whose values must not nearly all be unseen."""

    name: str
    count_unseen: Callable[[Chunk], tuple[int, int]]  # and how many values there are


@dataclass(frozen=True)
class Coverage:
    """What would be new to a model, going by its training and validation rows."""

    settled: list[str] = field(default_factory=list)  # fields that seldom had an unseen value
    knows_empty_rows: bool = True  # in which every field is missing or unseen
    knows_default_rows: bool = True  # in which every field is 0, FALSE or empty

    @classmethod
    def fit(cls, features: Sequence[Feature], training: Chunk, held_out: Chunk) -> Self:
        if len(training) < FEWEST_ROWS or not (features := _live(features)):
            return cls()
        settled = [each.name for each in features if _is_settled(each, training, held_out)]
        defaults = np.array([_is_default(training.column(feature.name)) for feature in features])
        # Zeros are values like any other in fields that have had them, and so is a lone one.
        are_numbers = all(feature.kind in NUMERIC for feature in features)
        are_meant = are_numbers and (len(features) == 1 or defaults.any(axis=1).all())
        return cls(
            settled,
            bool(_are_empty(features, training, {}).mean() >= _USUAL),
            bool(are_meant or defaults.all(axis=0).mean() >= _USUAL),
        )

    def watches(self, features: Sequence[Feature]) -> list[Watch]:
        settled = (feature for feature in features if feature.name in self.settled)
        return [Watch(feature.name, partial(_count_unseen, feature)) for feature in settled]

    def unknown_rows(
        self,
        features: Sequence[Feature],
        chunk: Chunk,
        encoded: Mapping[str, Array],
        has_defaults: bool,
    ) -> Array:
        """`encoded` has some fields' codes. With defaults, as in ECL, what is left out holds 0."""
        features, bad = _live(features), np.zeros(len(chunk), bool)
        if has_defaults and not self.knows_default_rows:
            bad |= _are_default(features, chunk)
        if not self.knows_empty_rows:
            bad |= _are_empty(features, chunk, encoded)
        return bad


def watched(watches: Sequence[Watch], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Passes rows on, unless nearly all the values that one of these fields has held are unseen."""
    totals = np.zeros((len(watches), 2), int)
    for chunk in chunks:
        if watches and len(chunk) >= _GLANCE.start:
            totals += count_unseen(watches, glance(chunk))
        check_unseen(watches, totals)
        yield chunk


def glance(chunk: Chunk) -> Chunk:
    return chunk.take(np.arange(0, len(chunk), 1 + len(chunk) // _GLANCE.stop))


def count_unseen(watches: Sequence[Watch], chunk: Chunk) -> Array:
    return np.array([watch.count_unseen(chunk) for watch in watches], int).reshape(-1, 2)


def check_unseen(watches: Sequence[Watch], counts: Array) -> None:
    for (name, _), (unseen, values) in zip(watches, counts, strict=True):
        if values >= _MANY and unseen >= _NEARLY_ALL * values:
            raise DataError(
                f'Field "{name}": expected values like those in training, but '
                f"{unseen / values:.0%} are unlike any of them. Is it the same field, in the "
                f"same spelling and unit? If so, pass allowUnseen := '{name}' or "
                f"--allow-unseen '{name}'."
            )


def _live(features: Sequence[Feature]) -> list[Feature]:
    return [feature for feature in features if not feature.is_constant]


def _is_settled(feature: Feature, training: Chunk, held_out: Chunk) -> bool:
    column = training.column(feature.name)
    is_numbered = pa.types.is_integer(column.type) and all_differ(column)
    if isinstance(feature.encoder, Number) and (is_numbered or is_rising(column)):
        return False  # later rows will lie beyond those that were numbered or timed as they came
    counts = (_count_unseen(feature, rows) for rows in (training, held_out))
    return _can_be_unseen(feature) and all(unseen <= _FEW * values for unseen, values in counts)


def _are_empty(features: list[Feature], chunk: Chunk, encoded: Mapping[str, Array]) -> Array:
    empty = np.ones(len(chunk), bool)
    for feature in features:
        if empty.any():  # the first field or two nearly always settle it
            blank, unseen = _blank_and_unseen(feature, chunk, encoded.get(feature.name))
            empty &= blank | unseen
    return empty


def _are_default(features: list[Feature], chunk: Chunk) -> Array:
    default = np.ones(len(chunk), bool)
    for feature in features:
        if default.any():
            default &= _is_default(chunk.column(feature.name))
    return default


def _count_unseen(feature: Feature, chunk: Chunk) -> tuple[int, int]:
    """How many values are unseen, and of how many."""
    blank, unseen = _blank_and_unseen(feature, chunk)
    return int((unseen & ~blank).sum()), int((~blank).sum())


def _can_be_unseen(feature: Feature) -> bool:
    """Dates cannot, as later ones are to be expected."""
    return isinstance(feature.encoder, Number) or bool(feature.encoder.feed.codes)


def _blank_and_unseen(
    feature: Feature, chunk: Chunk, codes: Array | None = None
) -> tuple[Array, Array]:
    column = chunk.column(feature.name)
    holds_nothing = _is_default if feature.role == "date" else is_blank
    blank, encoder = holds_nothing(blank_out(column, feature.unknown)), feature.encoder
    if not _can_be_unseen(feature):
        return blank, np.zeros(len(chunk), bool)
    if codes is None:
        codes = feature.encode(column, Problems(chunk.ordinals, keep=True))
    if isinstance(encoder, Number):
        return blank, np.isin(codes[:, 0], np.array(encoder.bounds, np.float32))
    return blank, codes.max(axis=1) <= (encoder.feed.kind == "tokens")


def is_blank(column: pa.Array) -> Array:
    kind = kind_of(column.type)
    if kind == "string":
        return np.asarray(pc.equal(pc.utf8_trim(column.fill_null(""), PADDING), ""))
    if kind in SCALARS or column.null_count == len(column):
        return np.asarray(column.is_null(nan_is_null=True))
    lengths = pc.binary_length(column) if kind == "data" else column.value_lengths()
    return np.asarray(lengths.fill_null(0)) == 0


def _is_default(column: pa.Array) -> Array:
    """Whether each value is the one that ECL gives a field which is left out."""
    if kind_of(column.type) in NUMERIC:
        return np.nan_to_num(as_floats(column)) == 0
    if pa.types.is_fixed_size_binary(column.type) and len(column) and not column.null_count:
        return ~elements(column)[0].to_numpy().reshape(len(column), -1).any(axis=1)
    return is_blank(column)
