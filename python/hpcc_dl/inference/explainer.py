"""Shares out each row's `value` among its fields, as Shapley values against a typical row.

Starting from the typical row, the fields are given the row's own values one by one, and each is
credited with the change that it makes. Its effect is the mean of that over many orders. This takes
forward passes alone, so it serves every network, and the effects add up exactly.
"""

import dataclasses
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import OptionError
from hpcc_dl.inference.member import Encoded
from hpcc_dl.inference.scorer import Scored, Scorer
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.encoders.dates import Date
from hpcc_dl.preprocessing.encoders.numbers import Number
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk

_MOST_FOR_EVERY_ORDER = 7  # fields
_ORDERS = 8  # each is also taken backwards, which is exact where only pairs of fields interact
_MOST_MIXTURES = 2_048  # for one row: with very many fields there are fewer orders
_MOST_FIELDS = 4_000  # memory grows with their square
_BYTES_A_PASS = 2**24


@dataclass(frozen=True)
class Explained:
    scored: Scored
    baselines: Array  # the typical row's value, for the class that each row's own is of
    effects: Array  # [row, field]


class Explainer:
    def __init__(self, scorer: Scorer) -> None:
        read = [member.preprocessing for member in scorer.members]
        names = {name.lower(): name for own in read for name in own.fields}
        self.fields = list(names.values())
        if len(names) > _MOST_FIELDS:
            raise OptionError(
                f"explain: expected at most {_MOST_FIELDS:,} fields, received {len(names):,}."
            )
        self._scorer = scorer
        self._mixtures, self._credits = plan(len(names))
        self._typical = [_typical_row(own) for own in read]
        self._owners = [_owners(own, list(names)) for own in read]

    def explain(
        self, chunk: Chunk, keep_bad_rows: bool = False, has_defaults: bool = False
    ) -> Explained:
        scorer, problems = self._scorer, Problems(chunk.ordinals, keep_bad_rows)
        encoded = scorer.encode_known(chunk, problems, has_defaults)
        outputs = scorer.outputs(encoded)
        scored, columns = scorer.answer(outputs, problems), scorer.task.value_columns(outputs)
        size = sum(row.nbytes for inputs in self._typical for row in inputs.values())
        per_pass = max(1, _BYTES_A_PASS // (size + outputs[0].nbytes))
        step = max(1, per_pass // len(self._mixtures))
        baselines, effects = [], []
        for start in range(0, len(chunk), step):
            rows = np.arange(start, min(start + step, len(chunk)))
            values = self._values(encoded, rows, columns, per_pass)
            baselines.append(values[:, 0])
            effects.append(values @ self._credits)
        unchanged = ~self._differs(encoded)  # rounding would give these a trace of an effect
        every = np.where(unchanged, 0, np.concatenate(effects))
        return Explained(scored, np.concatenate(baselines), every)

    def _values(self, encoded: list[Encoded], rows: Array, columns: Array, per_pass: int) -> Array:
        """The value of each mixture of each row with the typical one: [row, mixture]."""
        count, parts = len(self._mixtures), []
        for start in range(0, len(rows) * count, per_pass):
            places = np.arange(start, min(start + per_pass, len(rows) * count))
            own, mixtures = rows[places // count], self._mixtures[places % count]
            mixed = [
                {
                    name: np.where(mixtures[:, owners[name]], values[own], typical[name])
                    if name in typical
                    else values[own]  # the row keeps its exposure
                    for name, values in inputs.items()
                }
                for inputs, typical, owners in zip(
                    encoded, self._typical, self._owners, strict=True
                )
            ]
            outputs = self._scorer.task.restore(self._scorer.outputs(mixed))
            parts.append(outputs[np.arange(len(own)), columns[own]])
        return np.concatenate(parts).astype(np.float64).reshape(len(rows), count)

    def _differs(self, encoded: list[Encoded]) -> Array:
        """Which fields of each row are not the typical row's."""
        found = np.zeros((len(next(iter(encoded[0].values()))), len(self.fields)), bool)
        for inputs, typical, owners in zip(encoded, self._typical, self._owners, strict=True):
            for name, usual in typical.items():
                values, places = inputs[name], owners[name].ravel()
                differs = (values != usual).reshape(len(values), len(places), -1)
                np.logical_or.at(found.T, places, differs.any(axis=2).T)
        return found


@cache
def plan(fields: int) -> tuple[Array, Array]:
    """Which fields are the row's own in each mixture, and what its value adds to each's effect.

    The first mixture is the typical row itself.
    """
    if fields <= _MOST_FOR_EVERY_ORDER:
        turns = np.array(list(permutations(range(fields))))
    else:
        rng = np.random.default_rng(0)  # so that a row's effects never depend on the other rows
        count = int(np.clip(_MOST_MIXTURES // (2 * fields), 1, _ORDERS))
        turns = np.array([rng.permutation(fields) for _ in range(count)])
        turns = np.vstack([turns, fields - 1 - turns])
    steps = turns[:, None, :] < np.arange(fields + 1)[:, None]  # [order, step, field]
    mixtures, index = np.unique(steps.reshape(-1, fields), axis=0, return_inverse=True)
    index, credits = index.reshape(len(turns), -1), np.zeros(mixtures.shape)
    for turn, sign in ((turns + 1, 1), (turns, -1)):
        np.add.at(credits, (np.take_along_axis(index, turn, axis=1), np.arange(fields)), sign)
    return mixtures, credits / len(turns)


def _owners(preprocessing: Preprocessing, names: list[str]) -> dict[str, Array]:
    """For each input, the field that each place of a row comes from, shaped to broadcast."""
    found, numbers = {}, {name: number for number, name in enumerate(names)}
    for name, features in preprocessing.features_by_feed.items():
        fields = np.array([numbers[feature.name.lower()] for feature in features])
        if len(features) > 1:
            found[name] = np.repeat(fields, [f.encoder.feed.shape[0] for f in features])
        else:
            found[name] = fields.reshape([1] * len(preprocessing.feeds[name].shape))
    for name, own in preprocessing.pairing.owners.items() if preprocessing.pairing else ():
        found[name] = np.array([numbers[field.lower()] for field in own])
    return found


def _typical_row(preprocessing: Preprocessing) -> Encoded:
    typical = {feature.name: _typical(feature) for feature in preprocessing.features}
    row = Chunk.at(1, pa.record_batch({name: value for name, (_, value) in typical.items()}))
    retyped = [dataclasses.replace(f, kind=typical[f.name][0]) for f in preprocessing.features]
    reader = dataclasses.replace(preprocessing, features=retyped)
    inputs = reader.unpaired_inputs(row, Problems(row.ordinals, keep=True))
    return inputs | (preprocessing.pairing.undecided if preprocessing.pairing else {})


def _typical(feature: Feature) -> tuple[str, pa.Array]:
    """Training's median or commonest value, or else a blank, and its kind of type."""
    encoder = feature.encoder
    if isinstance(encoder, Number):
        return "number", pa.array([encoder.centre], pa.float64())
    if isinstance(encoder, Date):
        return "date", pa.array([round(encoder.centre * 86_400)], pa.timestamp("s"))
    if isinstance(encoder, Category) and encoder.feed.kind != "tokens":
        return "string", pa.array(encoder.vocabulary[:1] or [""])
    return feature.kind, pa.nulls(1)
