"""The encoders again, as Keras operations that an exported file can hold.

They run on Keras's symbolic tensors and on torch's own alike.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from hpcc_dl.preprocessing import features as records
from hpcc_dl.preprocessing.encoders.arrays import Vector
from hpcc_dl.preprocessing.encoders.numbers import (
    LINEAR_RANGE,
    UNSCALED,
    YEAR_AND_WEEK,
    Date,
    Number,
)
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import Preprocessing

Tensor = Any


def encode(preprocessing: Preprocessing, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """From a tensor for each field, to the network's own inputs."""
    return {name: _pooled(pool, given) for name, pool in preprocessing.features_by_feed.items()}


def joined(parts: Sequence[Tensor]) -> Tensor:
    return ops.concatenate(list(parts), axis=-1) if len(parts) > 1 else parts[0]


def _pooled(pool: list[Feature], given: Mapping[str, Tensor]) -> Tensor:
    values, encoder = [given[feature.name] for feature in pool], pool[0].encoder
    kind = encoder.feed.kind
    if kind == "numbers":
        return _numbers([feature.encoder for feature in pool], values)
    if kind == "flags":
        return joined(list(map(_one_hot, pool, values)))
    if kind == "ids":
        starts = np.cumsum([0, *(feature.encoder.feed.codes for feature in pool[:-1])])
        return ops.add(ops.stack(values, axis=-1), starts.astype(np.int32))
    if isinstance(encoder, records.Sequence):
        steps = [given[f"{pool[0].name}.{member.name}"] for member in encoder.members]
        is_step = ops.expand_dims(values[0], -1)
        return ops.multiply(joined([*map(_member, encoder.members, steps), is_step]), is_step)
    if isinstance(encoder, Vector):
        return _scaled(values[0], encoder.centres, encoder.spreads)
    return values[0] if kind == "tokens" else _widened(pool[0], values[0])


def _numbers(encoders: list[Any], values: list[Tensor]) -> Tensor:
    """Scales all the fields at once, and then puts each one's extra columns beside it."""
    stacked, count = ops.stack(values, axis=-1), len(values)
    parts = [_scaled(stacked, [e.centre for e in encoders], [e.spread for e in encoders])]
    parts.append(ops.cast(ops.isnan(stacked), "float32"))
    order, next_cycle = [], 2 * count
    for place, encoder in enumerate(encoders):
        order.append(place)
        if isinstance(encoder, Date):
            parts.append(_cycles(values[place], encoder))
            order += range(next_cycle, next_cycle + 4)
            next_cycle += 4
        if encoder.marks_missing:
            order.append(count + place)
    if len(order) == count:
        return parts[0]
    return ops.take(joined(parts), np.array(order, np.int32), axis=-1)


def _scaled(values: Tensor, centres: list[float], spreads: list[float]) -> Tensor:
    centre, spread = np.array(centres, np.float32), np.array(spreads)
    if (spread == UNSCALED).all():
        return ops.where(ops.isnan(values), centre, values)
    gain = 1 / np.where(spread > 0, spread * LINEAR_RANGE, np.inf)
    distances = ops.multiply(ops.subtract(values, centre), gain.astype(np.float32))
    return ops.multiply(ops.arcsinh(_or_zero(distances)), LINEAR_RANGE)


def _cycles(days: Tensor, encoder: Date) -> Tensor:
    turns = [ops.multiply(ops.mod(days, float(n)), math.tau / n) for n in YEAR_AND_WEEK]
    waves = ops.stack([wave(turn) for turn in turns for wave in (ops.sin, ops.cos)], axis=-1)
    return ops.multiply(_or_zero(waves), float(encoder.spread > 0))


def _one_hot(feature: Feature, codes: Tensor) -> Tensor:
    """The flag of the code 0 stays off."""
    flagged = np.array([-1, *range(1, feature.encoder.feed.codes)], np.int32)
    return ops.cast(ops.equal(ops.expand_dims(codes, -1), flagged), "float32")


def _member(feature: Feature, steps: Tensor) -> Tensor:
    is_number = isinstance(feature.encoder, Number | Date)
    return _numbers([feature.encoder], [steps]) if is_number else _one_hot(feature, steps)


def _widened(feature: Feature, values: Tensor) -> Tensor:
    feed = feature.encoder.feed
    widened = ops.add(ops.multiply(ops.cast(values, "float32"), feed.scale), feed.shift)
    return widened if feed.dtype == "uint8" else _or_zero(widened)


def _or_zero(values: Tensor) -> Tensor:
    return ops.where(ops.isnan(values), 0.0, values)
