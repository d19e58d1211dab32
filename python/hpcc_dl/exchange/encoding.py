"""The encoders again, as Keras operations that an exported file can hold.

They run on Keras's symbolic tensors and on torch's own alike.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from hpcc_dl.exchange.fields import is_in_two_parts
from hpcc_dl.preprocessing import features as records
from hpcc_dl.preprocessing.encoders.arrays import Raw, Vector
from hpcc_dl.preprocessing.encoders.dates import YEAR_AND_WEEK, Date
from hpcc_dl.preprocessing.encoders.numbers import (
    LINEAR_RANGE,
    UNSCALED,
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
        return _within(_scaled(values[0], encoder.centres, encoder.spreads), [encoder])
    return values[0] if kind == "tokens" else _widened(pool[0], values[0])


def _numbers(encoders: list[Any], values: list[Tensor]) -> Tensor:
    """Scales all the fields at once, and then puts each one's extra columns beside it."""
    stacked, count = ops.stack(list(map(_number, encoders, values)), axis=-1), len(values)
    centres = [0.0 if is_in_two_parts(encoder) else encoder.centre for encoder in encoders]
    parts = [_within(_scaled(stacked, centres, [e.spread for e in encoders]), encoders)]
    parts.append(ops.cast(ops.isnan(stacked), "float32"))
    order, next_cycle = [], 2 * count
    for place, encoder in enumerate(encoders):
        order.append(place)
        if isinstance(encoder, Date):
            parts.append(_cycles(values[place], encoder))
            order += range(next_cycle, next_cycle := next_cycle + parts[-1].shape[-1])
        if encoder.marks_missing:
            order.append(count + place)
    if len(order) == count:
        return parts[0]
    return ops.take(joined(parts), np.array(order, np.int32), axis=-1)


def _number(encoder: Number | Date, given: Tensor) -> Tensor:
    """A value in two parts becomes its distance from the centre, which float32 can hold."""
    if is_in_two_parts(encoder):
        coarse, fine = ops.unstack(given, 2, axis=-1)
        near = float(np.float32(encoder.centre))
        return ops.add(ops.subtract(coarse, near), ops.add(fine, near - encoder.centre))
    if isinstance(encoder, Number) and encoder.is_flag:
        return ops.where(ops.equal(given, 0), math.nan, given)
    return given


def _within(values: Tensor, encoders: list[Any]) -> Tensor:
    if not any(encoder.bounds for encoder in encoders):
        return values
    low, high = np.array([e.bounds or [-3e38, 3e38] for e in encoders], np.float32).T
    return ops.minimum(ops.maximum(values, low), high)


def _scaled(values: Tensor, centres: list[float], spreads: list[float]) -> Tensor:
    centre, spread = np.array(centres, np.float32), np.array(spreads)
    if (spread == UNSCALED).all():
        return ops.where(ops.isnan(values), centre, values)
    gain = 1 / np.where(spread > 0, spread * LINEAR_RANGE, np.inf)
    distances = ops.multiply(ops.subtract(values, centre), gain.astype(np.float32))
    return ops.multiply(ops.arcsinh(_or_zero(distances)), LINEAR_RANGE)


def _cycles(days: Tensor, encoder: Date) -> Tensor:
    days, *time = ops.unstack(days, 2, axis=-1) if encoder.has_times else [days]
    turns = [ops.multiply(ops.mod(days, float(n)), math.tau / n) for n in YEAR_AND_WEEK]
    turns += [ops.multiply(fraction, math.tau) for fraction in time]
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
    widened = widened if feed.dtype == "uint8" else _or_zero(widened)
    return _within(widened, [feature.encoder]) if isinstance(feature.encoder, Raw) else widened


def _or_zero(values: Tensor) -> Tensor:
    return ops.where(ops.isnan(values), 0.0, values)
