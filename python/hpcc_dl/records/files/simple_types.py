"""Reduces Arrow's many types to the few that the encoders know."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SIMPLER = {
    pa.null(): pa.float64(),
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.date64(): pa.date32(),
}


def _as_floats(values: pa.Array) -> pa.Array:
    if types.is_decimal(kind := values.type):
        # The direct cast does not always give the nearest float.
        return values.cast(pa.string()).cast(pa.float64())
    ticks = values.view(pa.int64() if kind.bit_width == 64 else pa.int32())
    return pc.divide(ticks.cast(pa.float64(), safe=False), _TICKS_PER_SECOND[kind.unit])


def simplified(values: pa.Array, convert: Callable[[pa.Array], pa.Array] = _as_floats) -> pa.Array:
    """The same values as booleans, numbers, text, bytes, dates, or lists and structs of those.

    `convert` is for decimals and times. By default they become floats, and times are in seconds.
    """
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return simplified(values.storage, convert)
    if types.is_dictionary(kind):
        return simplified(values.dictionary_decode(), convert)
    if types.is_struct(kind):
        children = [simplified(child, convert) for child in values.flatten()]
        return pa.StructArray.from_arrays(children, kind.names, mask=values.is_null())
    if types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return simplified(values.cast(pairs), convert)
    if types.is_nested(kind):
        ends = pc.cumulative_sum(pc.list_value_length(values).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(
            offsets, simplified(values.flatten(), convert), mask=values.is_null()
        )
    is_time = types.is_timestamp(kind) or types.is_time(kind) or types.is_duration(kind)
    if is_time or types.is_decimal(kind):
        return convert(values)
    return values.cast(_SIMPLER.get(kind, kind))


def are_whole_days(moments: pa.Array) -> bool:
    """Whether timestamps lose nothing by becoming dates."""
    in_utc = moments.cast(pa.timestamp(moments.type.unit))
    return bool(pc.floor_temporal(in_utc, unit="day").equals(in_utc))
