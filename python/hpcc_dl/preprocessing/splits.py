"""Chooses the rows that are held out for validation.

The choice depends on nothing but the seed and each row's own ordinal and values.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array, kind_of
from hpcc_dl.records.labels import distinct_labels


def random_keys(ordinals: Array, seed: int, epoch: int = 0) -> Array:
    """A random 64-bit number for each ordinal: the output function of SplitMix64."""
    key = np.random.SeedSequence([seed, epoch]).generate_state(1, np.uint64)
    mixed = ordinals.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def stratified(strata: Array, share: float, seed: int) -> Array:
    """Holds out the same share of each stratum, and never its last row. One stratum is random."""
    order = np.argsort(random_keys(np.arange(len(strata)), seed))
    order = order[np.argsort(strata[order], kind="stable")]
    counts = np.bincount(strata)
    quotas = np.minimum(np.round(counts * share), counts - 1)
    ranks = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    held_out = np.empty(len(strata), bool)
    held_out[order] = ranks < np.repeat(quotas, counts)
    return held_out


def grouped(name: str, column: pa.Array, share: float, seed: int) -> Array:
    """Holds out whole groups of rows that have the same value."""
    return _last_share(name, group_ranks(name, column, seed), share)


def group_ranks(name: str, column: pa.Array, seed: int) -> Array:
    """Each row's group, numbered from 0 in a random order."""
    _check_scalar(name, column)
    labels, groups = distinct_labels(column)
    # A group draws its key by its label's place in the alphabet, not by where its rows lie.
    ranks = np.argsort(np.argsort(random_keys(pc.rank(labels).to_numpy(), seed)))
    return np.asarray(ranks[groups])


def by_time(name: str, column: pa.Array, share: float) -> Array:
    """Holds out the latest rows. Rows of one moment stay together."""
    return _last_share(name, time_ranks(name, column), share)


def time_ranks(name: str, column: pa.Array) -> Array:
    """Each row's moment, numbered from 0."""
    _check_scalar(name, column)
    if (gap := pc.index(pc.is_null(column, nan_is_null=True), True).as_py()) >= 0:
        raise DataError(f'Field "{name}", row {gap + 1:,}: expected a time, received none.')
    return pc.rank(column, tiebreaker="dense").to_numpy().astype(int) - 1


def _last_share(name: str, ranks: Array, share: float) -> Array:
    rows_up_to = np.cumsum(np.bincount(ranks))[:-1]
    if not len(rows_up_to):
        raise DataError(f'Field "{name}": expected two values or more to split by, received one.')
    return np.asarray(ranks > np.abs(rows_up_to - (1 - share) * len(ranks)).argmin())


def _check_scalar(name: str, column: pa.Array) -> None:
    if (kind := kind_of(column.type)).startswith(("set", "child")):
        raise DataError(f'Field "{name}": expected one value a row to split by, received a {kind}.')
