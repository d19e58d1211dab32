"""Recognises fields that only tell rows apart, and so have nothing to teach about new rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.records.columns import as_floats, holds_integers
from hpcc_dl.records.retyping import numbers_in

FEWEST_ROWS = 30  # with fewer, any field's values may all differ
_NAMED_AS_KEY = re.compile(r"(?i:(^|[\W_])(id|key|row|index|no|nr))$|[a-z]I[Dd]$")


def is_key(seen: Seen) -> bool:
    """Whether whole numbers all differ, and the field's name says that they number the rows."""
    name = seen.field.name
    is_named = bool(_NAMED_AS_KEY.search(name))
    if not (is_named or name.lower().endswith("id")) or not all_differ(seen.sample):
        return False
    numbers = numbers_in(seen.sample)[0] if seen.kind == "string" else seen.sample
    # ECL's names come in lower case, and "customerid" ends as "paid" does, but has few gaps.
    is_dense = np.ptp(as_floats(numbers)) < 2 * len(seen.column)
    return holds_integers(numbers) and bool(is_named or is_dense)


def is_serial(name: str, labels: pa.Array) -> bool:
    """Whether strings, in their records' order, are named as a key or count upwards."""
    rising = pc.less(labels[:-1], labels[1:]).true_count == len(labels) - 1
    return all_differ(labels) and (
        rising or name.lower().endswith("id") or bool(_NAMED_AS_KEY.search(name))
    )


def all_differ(column: pa.Array) -> bool:
    return len(column) >= FEWEST_ROWS and len(column.unique()) == len(column)
