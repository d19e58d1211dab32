"""Infers how a field should be read from what it holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.arrays import usual_length
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import MOST_ONE_HOT, words
from hpcc_dl.preprocessing.encoders.dates import as_days, likeliest_orders
from hpcc_dl.preprocessing.encoders.pictures import holds_images
from hpcc_dl.preprocessing.keys import FEWEST_ROWS
from hpcc_dl.records.columns import as_floats, holds_integers
from hpcc_dl.records.files.text.dates import only_resemble_months
from hpcc_dl.records.labels import as_labels, distinct_labels
from hpcc_dl.records.retyping import numbers_in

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
        return "category" if _holds_long_codes(seen.sample) else "number"
    if kind == "string":
        return _of_strings(seen.sample)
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


def holds_text(sample: pa.Array) -> bool:
    """Text has several words a row. Three may be a category's name, unless others reuse them."""
    glance = _glance(sample)
    counts = words(glance)[1]
    if not counts.any() or (mean := counts[counts > 0].mean()) < 3:
        return False
    distinct = glance.unique()
    if len(distinct) > np.count_nonzero(counts) / 2 or (mean >= 6 and len(distinct) > MOST_ONE_HOT):
        return True
    # Values that recur are sentences only if nothing is lost by reading them as bags of words.
    tokens, lengths = words(distinct)
    bags = np.split(tokens.dictionary_encode().indices.to_numpy(), lengths.cumsum()[:-1])
    if len({frozenset(bag) for bag in bags}) < len(bags) or _share(distinct, r"\s|\p{Lo}") < 0.5:
        return False
    return bool(mean >= 4 or len(tokens.unique()) <= len(tokens) / 2)


def _of_strings(sample: pa.Array) -> str:
    labels, codes = distinct_labels(sample)
    counts = np.bincount(codes, minlength=len(labels))[np.asarray(pc.not_equal(labels, ""))]
    # The share of values that occur once is the chance that the next one will be new.
    seldom_repeats = len(counts) >= FEWEST_ROWS and (counts == 1).sum() >= counts.sum() / 3
    glance = _glance(sample)
    glance = glance.filter(pc.not_equal(glance, ""))
    if _spells_amounts(glance, seldom_repeats):
        return "number"
    if not holds_text(sample):
        return "name" if seldom_repeats else "category"
    return "name" if seldom_repeats and _holds_names(glance) else "text"


def _holds_names(filled: pa.Array) -> bool:
    """Tells e-mail addresses, full names and street addresses from sentences."""
    length = words(filled)[1].mean()
    has_capitals = _share(filled, r"(^|\s)\p{Ll}|[\p{Lo}\p{So}]") <= 1 - _NEARLY_ALL
    is_unbroken = _share(filled, r"[\s\p{Lo}\p{So}]") <= 1 - _NEARLY_ALL
    is_numbered = _share(filled, r"\d" if has_capitals else r"^\d+\pL?,? ") >= _NEARLY_ALL
    return is_unbroken or (has_capitals and length < 5) or (is_numbered and length < 12)


def _spells_amounts(filled: pa.Array, seldom_repeats: bool) -> bool:
    """Digits in a string may be a code, but not where they are fractions or vary in length."""
    if not len(filled) or numbers_in(filled)[1].mean() > 1 - _NEARLY_ALL:
        return False
    if _share(filled, r"^(0\d|\+|\d{16})"):
        return False
    has_many = len(filled.unique()) > MOST_ONE_HOT
    varies = len(pc.utf8_length(filled).unique()) > 1
    has_fractions = _share(filled, r"\d\.\d") > 0
    return (has_fractions and has_many) or (seldom_repeats and (has_fractions or varies))


def _holds_long_codes(sample: pa.Array) -> bool:
    """Whole numbers that recur, with more digits than any measurement has."""
    if pa.types.is_floating(sample.type):
        return False
    filled = sample.drop_null()
    if np.count_nonzero(abs(as_floats(filled)) >= 2**53) <= len(filled) / 2:
        return False
    distinct = filled.unique()
    # Many that a float can tell apart may be times in nanoseconds.
    are_codes = len(distinct) <= MOST_ONE_HOT or len(np.unique(as_floats(distinct))) < len(distinct)
    return are_codes and holds_integers(filled) and len(distinct) <= len(filled) / 2


def _holds_dates(seen: Seen) -> bool:
    sample = seen.sample.drop_null()
    # Most fields fail on a hundred rows, which spares parsing the rest.
    for column, least in ((sample[:: 1 + len(sample) // 100], 0.5), (sample, _NEARLY_ALL)):
        days, invalid = as_days(column, likeliest_orders(column, guesses=True)[0], guesses=True)
        days = days[~np.isnan(days)]
        if len(days) < least * (len(days) + invalid.sum()):
            return False
    if seen.kind == "string" and only_resemble_months(as_labels(sample).unique().to_pylist()):
        return False
    earliest, latest = _PLAUSIBLE_DAYS
    # A few far-off days, such as 99991231 for "never", do not stop a field being a date.
    return len(days) > 0 and bool(((days >= earliest) & (days <= latest)).mean() >= 0.5)


def _glance(sample: pa.Array) -> pa.Array:
    return as_labels(sample[:: 1 + len(sample) // _GLANCE])


def _share(labels: pa.Array, pattern: str) -> float:
    return float(pc.match_substring_regex(labels, pattern).true_count / len(labels))
