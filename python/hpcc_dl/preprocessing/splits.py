"""Chooses the rows that are held out for validation.

The choice depends on nothing but the seed and each row's own ordinal and values.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array, elements, kind_of, places
from hpcc_dl.records.labels import distinct_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk


def random_keys(ordinals: Array, seed: int, epoch: int = 0) -> Array:
    """A random 64-bit number for each ordinal: the output function of SplitMix64."""
    key = np.random.SeedSequence([seed, epoch]).generate_state(1, np.uint64)
    mixed = ordinals.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def is_drawn(ordinals: Array, share: float, stream: int = 0) -> Array:
    """Which rows are in a random sample of that share. Each `stream` draws another."""
    return np.asarray(random_keys(ordinals, seed=0, epoch=stream) / 2.0**64 <= share)


def text_keys(labels: pa.Array, seed: int) -> Array:
    """A random 64-bit number for each string or DATA, which depends on nothing else."""
    content, lengths = elements(labels.cast(pa.binary()))
    keys = random_keys(places(lengths) * 256 + content.to_numpy(), seed)
    sums, ends = np.append(np.uint64(0), keys.cumsum()), lengths.cumsum()
    return random_keys(sums[ends] - sums[ends - lengths], seed)


def quotas(counts: Array, share: float) -> Array:
    """The same share of each stratum, and never its last row."""
    return np.asarray(np.minimum(np.round(counts * share), counts - 1).clip(0).astype(int))


def stratified(strata: Array, share: float, seed: int) -> Array:
    """Holds out each stratum's quota. With one stratum, that is a random split."""
    order = np.argsort(random_keys(np.arange(len(strata)), seed))
    order = order[np.argsort(strata[order], kind="stable")]
    counts = np.bincount(strata)
    ranks = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    held_out = np.empty(len(strata), bool)
    held_out[order] = ranks < np.repeat(quotas(counts, share), counts)
    return held_out


def group_keys(name: str, chunk: Chunk, seed: int) -> pa.Array:
    """A random number for each row's group, for when the groups are too many to rank."""
    _check_scalar(name, column := chunk.column(name))
    labels, groups = distinct_labels(column)
    return pa.array(text_keys(labels, seed)[groups])


def group_ranks(name: str, column: pa.Array, seed: int) -> Array:
    """Each row's group, numbered from 0 in a random order."""
    _check_scalar(name, column)
    labels, groups = distinct_labels(column)
    # A group draws its key by its label's place in the alphabet, not by where its rows lie.
    ranks = np.argsort(np.argsort(random_keys(pc.rank(labels).to_numpy(), seed)))
    return np.asarray(ranks[groups])


def times(name: str, chunk: Chunk) -> pa.Array:
    _check_scalar(name, column := chunk.column(name))
    is_missing = np.asarray(column.is_null(nan_is_null=True))
    Problems(chunk.ordinals, name=name).flag(
        is_missing, lambda _: "expected a time, received none."
    )
    return column


def ranks(column: pa.Array) -> Array:
    """Each row's value, numbered from 0."""
    return pc.rank(column, tiebreaker="dense").to_numpy().astype(int) - 1


def last_share(name: str, ranks: Array, share: float) -> Array:
    """Holds out the rows that rank last. Rows of one rank stay together."""
    rows_up_to = np.cumsum(np.bincount(ranks))[:-1]
    if not len(rows_up_to):
        raise DataError(f'Field "{name}": expected two values or more to split by, received one.')
    return np.asarray(ranks > np.abs(rows_up_to - (1 - share) * len(ranks)).argmin())


def _check_scalar(name: str, column: pa.Array) -> None:
    if (kind := kind_of(column.type)).startswith(("set", "child")):
        raise DataError(f'Field "{name}": expected one value a row to split by, received a {kind}.')
