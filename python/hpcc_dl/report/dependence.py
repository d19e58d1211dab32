"""Partial dependence: the mean prediction when every row is given like values of one field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.encoders.dates import Date, as_days
from hpcc_dl.preprocessing.encoders.numbers import Number
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.records.columns import Array, as_floats
from hpcc_dl.records.labels import blank_out, distinct_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind
from hpcc_dl.records.source import Chunk
from hpcc_dl.report.importance import with_values

_FIELDS, _BANDS, _CATEGORIES, _LINES = 6, 12, 8, 3
_ROWS = 300  # that are scored at each point


@dataclass(frozen=True)
class Dependence:
    field: str
    outputs: list[str]  # the name of each line
    places: Array  # of the bands of a number or a date
    along: Array  # [band, output]
    named: dict[str, list[float]]  # the same for each category, and under '' for a missing value


class _Groups(NamedTuple):
    """Positions among the rows."""

    places: Array
    bands: list[Array]
    named: dict[str, Array]

    @property
    def every(self) -> list[Array]:
        return [*self.bands, *self.named.values()]


def measure(scorer: Scorer, features: Sequence[Feature], rows: Chunk) -> Iterator[Dependence]:
    """For the first few numbers, dates and categories that vary among the rows.

    All have the same lines, so that a colour keeps its meaning. They are of the outputs that move
    most, among those that are some row's `value`.
    """
    task, scored, values = scorer.task, rows.slice(0, _ROWS), set[int]()

    def mean(field: str, group: Array) -> Array:
        # Each row takes another of the band's values, so that a date's weekdays even out.
        column = rows.column(field).take(np.resize(group, len(scored)))
        total: Array = np.zeros(1)
        for piece in scorer.pieces(with_values(scored, {field: column})):
            outputs = scorer.outputs(scorer.encode(piece, Problems(piece.ordinals)))
            total = total + task.restore(outputs).sum(axis=0, dtype=float)
            values.update(task.value_columns(outputs).tolist())
        return total / len(scored)

    cut = ((feature.name, _groups(feature, rows)) for feature in features)
    varied = dict(islice(((field, own) for field, own in cut if len(own.every) > 1), _FIELDS))
    means = {field: np.array([mean(field, g) for g in own.every]) for field, own in varied.items()}
    moves = np.sum([np.ptp(own, axis=0) for own in means.values()], axis=0)
    lines = sorted(sorted(values, key=lambda line: (-moves[line], line))[:_LINES])
    names = task.classes or [field.name for field in task.fields] or ["reconstruction error"]
    for field, (places, bands, named) in varied.items():
        along, others = np.split(means[field][:, lines], [len(bands)])
        by_name = dict(zip(named, others.tolist(), strict=True))
        yield Dependence(field, [names[line] for line in lines], places, along, by_name)


def _groups(feature: Feature, rows: Chunk) -> _Groups:
    encoder = feature.encoder
    if feature.is_constant or not isinstance(encoder, Number | Date | Category):
        return _Groups(np.zeros(0), [], {})
    column = blank_out(rows.column(feature.name), feature.unknown)
    if isinstance(encoder, Category) or feature.kind == "boolean":
        return _Groups(np.zeros(0), [], _categories(column))
    if isinstance(encoder, Date):
        places, bands, missing = _bands(as_days(column, encoder.order)[0])
        return _Groups((places * 86_400).astype(np.int64).astype("M8[s]"), bands, missing)
    numbers = as_kind(feature.kind, column, Problems(rows.ordinals))
    return _Groups(*_bands(as_floats(blank_out(numbers, feature.unknown))))


def _categories(column: pa.Array) -> dict[str, Array]:
    """The commonest."""
    labels, codes = distinct_labels(column)
    order = np.lexsort([pc.rank(labels).to_numpy(), -np.bincount(codes)])[:_CATEGORIES]
    return {labels[code].as_py(): np.flatnonzero(codes == code) for code in order}


def _bands(values: Array) -> tuple[Array, list[Array], dict[str, Array]]:
    """Of about equal size, with the median of each, and then the rows that have no value."""
    is_missing = np.isnan(values)
    edges, counts = np.unique(values[~is_missing], return_counts=True)
    if len(edges) > _BANDS:
        # No value counts for over one band, or one that most rows have would hide the others.
        counts = counts.clip(max=np.sort(counts)[:-1].sum() / (_BANDS - 1))
        _, firsts = np.unique((counts.cumsum() - counts) * _BANDS // counts.sum(), True)
        edges = edges[firsts]
    band = np.where(is_missing, 0, edges.searchsorted(values, "right"))
    bands = [np.flatnonzero(band == number + 1) for number in range(len(edges))]
    places = np.array([np.median(values[rows]) for rows in bands])
    return places, bands, {"": np.flatnonzero(is_missing)} if is_missing.any() else {}
