"""Cuts rows into the folds of a cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing import splits
from hpcc_dl.records.columns import Array


class Fold(NamedTuple):
    """A flag for each row."""

    training: Array
    testing: Array


def stratified(strata: Array, labels: Sequence[str] | None, count: int, seed: int) -> list[Fold]:
    """Each fold tests a like share of each class. With labels, every fold must get each."""
    sizes = np.bincount(strata) if labels else np.array([len(strata)])
    rarest = int(np.where(sizes > 0, sizes, len(strata) + 1).argmin())
    if sizes[rarest] < count:
        which = f' of the class "{labels[rarest]}"' if labels else ""
        raise DataError(f"folds: {count} folds need {count} rows{which}, received {sizes[rarest]}.")
    order = np.argsort(splits.random_keys(np.arange(len(strata)), seed))
    order = order[np.argsort(strata[order], kind="stable")]
    tested_in = np.empty(len(strata), int)
    tested_in[order] = np.arange(len(strata)) % count
    return [Fold(tested_in != fold, tested_in == fold) for fold in range(count)]


def grouped(name: str, column: pa.Array, count: int, seed: int) -> list[Fold]:
    """No group has rows on both sides of a fold."""
    tested_in = _slices(name, splits.group_ranks(name, column, seed), count)
    return [Fold(tested_in != fold, tested_in == fold) for fold in range(count)]


def by_time(name: str, times: pa.Array, count: int) -> list[Fold]:
    """Each fold trains on all the rows that are earlier than those it tests."""
    period = _slices(name, splits.ranks(times), count + 1)
    return [Fold(period < fold, period == fold) for fold in range(1, count + 1)]


def _slices(name: str, ranks: Array, count: int) -> Array:
    """Cuts consecutive ranks into slices that are as even as they can be, and none empty."""
    sizes = np.bincount(ranks)
    if len(sizes) < count:
        raise DataError(
            f'Field "{name}": these folds need {count} different values, received {len(sizes)}.'
        )
    rows_up_to, ends = np.cumsum(sizes), [-1]
    for cut in range(1, count):
        nearest = int(np.abs(rows_up_to - cut * len(ranks) / count).argmin())
        ends.append(min(max(nearest, ends[-1] + 1), len(sizes) - 1 - (count - cut)))
    return np.searchsorted(ends[1:], ranks)
