"""Infers how a field should be read from what it holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.arrays import usual_length
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import MOST_ONE_HOT, words
from hpcc_dl.preprocessing.encoders.numbers import as_days
from hpcc_dl.preprocessing.encoders.pictures import holds_images

_GLANCE = 2_000
# From 1800 to 2200. Eight-digit integers beyond that are likelier to be amounts or keys.
_PLAUSIBLE_DAYS = (-62_091, 84_006)
# A field in which this share of rows agree is taken to be regular, and the other rows to be wrong.
_NEARLY_ALL = 0.9


def infer(seen: Seen) -> str:
    """Names the role for a field that the user has given none."""
    kind = seen.kind
    if kind == "date" or (kind in ("number", "string") and _holds_dates(seen)):
        return "date"
    if kind in ("number", "boolean"):
        return "number"
    if kind == "string":
        return "text" if _holds_text(seen.sample) else "category"
    if kind == "data" and holds_images(seen):
        return "image"
    if kind == "data":
        return "pixels" if usual_length(seen)[1] >= _NEARLY_ALL else "tokens"
    if kind in ("set of number", "set of boolean"):
        element = seen.field.type.value_type
        if usual_length(seen)[1] < 1:
            return "tokens" if pa.types.is_integer(element) else "sequence"
        is_image = element == pa.uint8() and pa.types.is_fixed_size_list(seen.field.type)
        return "pixels" if is_image else "vector"
    return "sequence" if kind == "child dataset" else "tokens"


def _holds_dates(seen: Seen) -> bool:
    if as_days(seen.sample[:100])[1].any():
        return False
    days, invalid = as_days(seen.values)
    days = days[~np.isnan(days)]
    earliest, latest = _PLAUSIBLE_DAYS
    # A few far-off days, such as 99991231 for "never", do not stop a field being a date.
    is_plausible = (days >= earliest) & (days <= latest)
    return not invalid.any() and len(days) > 0 and bool(is_plausible.mean() >= 0.5)


def _holds_text(sample: pa.Array) -> bool:
    """Free text has several words a row, and seldom repeats itself."""
    glance = sample.take(np.arange(0, len(sample), 1 + len(sample) // _GLANCE))
    _, counts = words(glance)
    filled = counts[counts > 0]
    if not len(filled) or filled.mean() < 3:
        return False
    distinct = pc.count_distinct(glance).as_py()
    repeats = distinct <= len(filled) / 2
    return bool(not repeats or (filled.mean() >= 6 and distinct > MOST_ONE_HOT))
