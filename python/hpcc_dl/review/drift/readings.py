"""Reads a field of any role as a few numbers for each row, whose distributions drift compares.

A list gives one of its elements for each row, so that a long one cannot count as many witnesses.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.models.model import PREDICTION
from hpcc_dl.preprocessing.coverage import is_blank
from hpcc_dl.preprocessing.encoders.arrays import Vector
from hpcc_dl.preprocessing.encoders.categories import Category, Tokens
from hpcc_dl.preprocessing.encoders.dates import Date, as_days
from hpcc_dl.preprocessing.encoders.names import Name
from hpcc_dl.preprocessing.encoders.numbers import UNSCALED, Number
from hpcc_dl.preprocessing.features import Feature, Sequence, members_of
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import SCALARS, Array, as_floats, elements, kind_of
from hpcc_dl.records.labels import blank_out
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Task

UNREADABLE, UNSEEN = -np.inf, np.inf  # among the values, in which NaN is for a missing one
_MOST_PLACES = 64  # of a vector, that are each compared
_VALUES_AT_ONCE = 2**21
_BITS = 17  # of a network's outputs, that every device and size of batch agree on


class Reading(NamedTuple):
    field: str
    role: str
    aspect: str  # what of the field it measures
    values: Array
    is_coded: bool = False  # whether they are places among the known values, in alphabetical order
    is_used: bool = True  # by the model, which ignores a field that never varied and a key


class FieldReader:
    def __init__(self, feature: Feature, name: str = "") -> None:
        self._feature, self._name = feature, name or feature.name

    def read(self, column: pa.Array, ordinals: Array) -> Iterator[Reading]:
        feature, encoder = self._feature, self._feature.encoder
        problems = Problems(ordinals, keep=True, name=self._name)
        if pa.types.is_null(column.type):
            column = as_kind(feature.kind, column, problems)
        column = blank_out(column, feature.unknown)
        if isinstance(encoder, Sequence):
            yield from self._of_steps(as_kind(feature.kind, column, problems), ordinals)
            return
        blank = np.zeros(len(column), bool) if isinstance(encoder, Date) else is_blank(column)
        for aspect, values, is_coded in list(self._aspects(column, problems)):
            values = values.astype(np.float64)
            values[list(problems.found)] = UNREADABLE
            values[blank] = np.nan
            is_used = not feature.is_constant
            yield Reading(self._name, feature.role, aspect, values, is_coded, is_used)

    def _aspects(self, column: pa.Array, problems: Problems) -> Iterator[tuple[str, Array, bool]]:
        feature, encoder = self._feature, self._feature.encoder
        encode = partial(feature.encode, column, replace(problems, name=""))  # which names it
        if isinstance(encoder, Date):
            column = (
                column if kind_of(column.type) in SCALARS else as_kind("date", column, problems)
            )
            coded = column.dictionary_encode(null_encoding="encode")
            days, invalid = as_days(coded.dictionary, encoder.order)
            yield "values", np.where(invalid, UNREADABLE, days)[coded.indices.to_numpy()], False
        elif isinstance(encoder, Number):
            column = blank_out(as_kind(feature.kind, column, problems), feature.unknown)
            values = problems.finite(as_floats(column))
            yield "values", np.where(encoder.is_flag & (values == 0), np.nan, values), False
        elif feature.is_constant:
            yield "values", np.zeros(len(column)), False
        elif isinstance(encoder, Category):
            codes = encode()[:, 0].astype(int)
            if isinstance(encoder, Name) and encoder.hashes:
                codes = (codes - 1 - len(encoder.hashes)).clip(0)
            yield "values", self._places[codes], True
        elif encoder.feed.kind == "tokens":
            codes = encode()
            lengths = np.count_nonzero(codes, axis=1)
            yield "lengths", lengths, False
            picked = codes[np.arange(len(codes)), _pick(problems.ordinals, lengths)].astype(int)
            has_unknowns = isinstance(encoder, Tokens)  # a pretrained tokenizer can spell anything
            yield "tokens", self._places[picked - 1] if has_unknowns else picked, True
        else:
            rows = encode().reshape(len(column), -1)
            yield "means", _steady(rows.mean(1, np.float32)), False
            yield "spreads", _steady(rows.std(1, np.float32)), False
            if isinstance(encoder, Vector) and rows.shape[1] <= _MOST_PLACES:
                for place, values in enumerate(rows.T, 1):
                    yield f"values at place {place}", _steady(values), False

    def _of_steps(self, column: pa.Array, ordinals: Array) -> Iterator[Reading]:
        steps, lengths = elements(column)
        yield Reading(self._name, "sequence", "lengths", np.where(lengths, lengths, np.nan))
        picks = (lengths.cumsum() - lengths + _pick(ordinals, lengths))[lengths > 0]
        members = {name.lower(): own for name, own in members_of(steps.take(picks)).items()}
        for name, reader in self._members.items() if len(picks) else ():
            yield from reader.read(members.get(name, pa.nulls(len(picks))), ordinals[lengths > 0])

    @cached_property
    def _members(self) -> dict[str, "FieldReader"]:
        is_child = self._feature.kind == "child dataset"
        return {
            own.name.lower(): FieldReader(
                own, f"{self._name}.{own.name}" if is_child else self._name
            )
            for own in getattr(self._feature.encoder, "members", [])
        }

    @cached_property
    def _places(self) -> Array:
        """By code. Values that start alike, as the postcodes of a town do, then share a bin."""
        vocabulary = pa.array(getattr(self._feature.encoder, "vocabulary", []), pa.string())
        return np.append(UNSEEN, pc.rank(vocabulary).to_numpy())


def watched(preprocessing: Preprocessing) -> list[Feature]:
    """The features, and any exposure, which predictions rest on as much."""
    if not (exposure := preprocessing.task.exposure):
        return preprocessing.features
    as_number = Number(0.0, UNSCALED, marks_missing=False)
    return [*preprocessing.features, Feature(exposure.name, "number", "exposure", [], as_number)]


def of_predictions(task: Task, outputs: Array, bad_rows: Collection[int] = ()) -> Iterator[Reading]:
    """None of them depends on a threshold. A row that `score` would refuse has none."""
    is_good = np.asarray(np.isfinite(outputs).all(axis=1))
    is_good[list(bad_rows)] = False
    for part in task.parts:
        for own in of_predictions(part.task, part.outputs_in(outputs), bad_rows):
            yield own._replace(aspect=f"{own.aspect} of {part.name}")
    if task.parts:
        return
    for aspect, values, is_coded in (
        ("values", _steady(task.answer(outputs).value), False),
        ("likeliest classes", task.value_columns(outputs), True),
    ):
        yield Reading(PREDICTION, "prediction", aspect, np.where(is_good, values, np.nan), is_coded)


def pieces(preprocessing: Preprocessing, chunk: Chunk) -> Iterator[Chunk]:
    """So few rows at a time that they are small once decoded, and so are their outputs."""
    widths = [math.prod(feed.shape) for feed in preprocessing.feeds.values()]
    size = max(16, _VALUES_AT_ONCE // max(preprocessing.task.width, *widths))
    return chunk.pieces(size)


def _pick(ordinals: Array, lengths: Array) -> Array:
    """A place in each row's list, which does not depend on the worker that has the row."""
    keys = random_keys(ordinals, seed=1, epoch=2**31)
    return (keys % lengths.clip(1).astype(np.uint64)).astype(int)


def _steady(values: Array) -> Array:
    fraction, exponent = np.frexp(values.astype(np.float64))
    return np.ldexp(np.round(fraction * 2**_BITS), exponent - _BITS)
