"""Recognises fields that only tell rows apart, and so have nothing to teach about new rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.records.columns import as_floats, holds_integers
from hpcc_dl.records.retyping import numbers_in

FEWEST_ROWS = 30  # with fewer, any field's values may all differ
_KEY = re.compile(r"(?i:(^|[\W_])(id|key|row))$|[a-z]I[Dd]$")
# As in price_index, or paid. ECL's names come in lower case, so customerid is no clearer.
_MAYBE_KEY = re.compile(r"(id|(^|[\W_])(index|no|nr|number))$", re.IGNORECASE)


def is_key(seen: Seen) -> bool:
    """Whether whole numbers all differ, and the field's name says that they number the rows."""
    name = seen.field.name
    if not (_KEY.search(name) or _MAYBE_KEY.search(name)) or not all_differ(seen.sample):
        return False
    numbers = numbers_in(seen.sample)[0] if seen.kind == "string" else seen.sample
    rows = max(len(seen.column), seen.records)
    counts_up = is_rising(numbers) and np.ptp(as_floats(numbers)) < 2 * rows
    return holds_integers(numbers) and bool(_KEY.search(name) or counts_up)


def is_serial(name: str, labels: pa.Array) -> bool:
    """Whether strings all differ, and either count upwards or are named as a key."""
    return all_differ(labels) and (is_rising(labels) or bool(_KEY.search(name)))


def is_rising(column: pa.Array) -> bool:
    """Whether no value is less than the one in the row before."""
    return not pc.less(column[1:], column[:-1]).true_count


def all_differ(column: pa.Array) -> bool:
    return len(column) >= FEWEST_ROWS and len(column.unique()) == len(column)
