"""Settles a rule by which each worker can tell which of its own rows are held out."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow.compute as pc

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data.pooling import summed
from hpcc_dl.data.samples import Sample
from hpcc_dl.errors import OptionError
from hpcc_dl.preprocessing import splits
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import one_field
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Task

Rule = Callable[[Chunk], Array]  # true for each of the rows that it picks
_VALIDATION_SHARE = 0.1
_MOST_BINS = 2**19
_ROWS_A_CLASS = 20


def nothing(chunk: Chunk) -> Array:
    return np.zeros(len(chunk), bool)


def everything(chunk: Chunk) -> Array:
    return np.ones(len(chunk), bool)


def classes_of(task: Task, chunk: Chunk) -> Array | None:
    """Each row's stratum, if the task has classes to stratify by."""
    return task.strata(task.encode_all([chunk])) if task.stratum_count > 1 else None


def strata_of(task: Task | None, chunk: Chunk) -> Array:
    """Without such classes, all the rows are one stratum."""
    classes = classes_of(task, chunk) if task else None
    return np.zeros(len(chunk), int) if classes is None else classes


def held_out(
    chunks: list[Chunk], sample: Sample, task: Task, options: FitOptions, comm: Communicator
) -> Rule:
    """Every worker calls this together. The sample has the fields to predict and to split by."""
    share = _VALIDATION_SHARE if options.validation_share is None else options.validation_share
    rows, seed = sample.rows, options.seed
    if options.split == "stratified" and classes_of(task, rows) is None:
        raise OptionError("split: stratified needs a binary or multiclass target.")
    names, classifier = rows.columns.schema.names, None if options.split == "random" else task
    name = one_field("split by", options.split_by, names) if options.split_by else None
    if not share:
        return nothing
    if not sample.is_whole:
        if not name:
            return stratified(chunks, classifier, partial(splits.quotas, share=share), seed, comm)
        keys = splits.times if options.split == "time" else partial(splits.group_keys, seed=seed)
        drawn = keys(name, sample.drawn)
        first = pc.min(drawn.filter(splits.last_share(name, splits.ranks(drawn), share)))
        return lambda chunk: np.asarray(pc.greater_equal(keys(name, chunk), first))
    if not name:
        is_held = splits.stratified(strata_of(classifier, rows), share, seed)
    elif options.split == "time":
        is_held = splits.last_share(name, splits.ranks(splits.times(name, rows)), share)
    else:
        is_held = splits.last_share(name, splits.group_ranks(name, rows.column(name), seed), share)
    ordinals = rows.ordinals
    return lambda chunk: np.asarray(is_held[ordinals.searchsorted(chunk.ordinals)])


def sampled(
    chunks: list[Chunk], task: Task | None, share: float, seed: int, comm: Communicator
) -> Rule:
    """Picks that share of each class, and more of one that is rare. It is blind to the split."""

    def quotas(counts: Array) -> Array:
        return np.asarray(np.maximum(splits.quotas(counts, share), counts.clip(max=_ROWS_A_CLASS)))

    return stratified(chunks, task, quotas, seed + 1, comm)


def stratified(
    chunks: list[Chunk],
    task: Task | None,
    quotas: Callable[[Array], Array],
    seed: int,
    comm: Communicator,
) -> Rule:
    """Picks rows at random. From the size of each stratum, `quotas` says how many.

    Each row has a random key, and those below their stratum's cut-off are picked. The workers find
    the cut-offs some bits at a time, by adding up histograms of their keys: a radix selection.
    """

    def keyed(chunk: Chunk) -> tuple[Array, Array]:
        return strata_of(task, chunk), splits.random_keys(chunk.ordinals - 1, seed)

    strata = task.stratum_count if task else 1
    cutoffs, left = np.zeros(strata, np.uint64), None
    for shift, bins in _digits(strata):
        own_counts = np.zeros(strata * bins, np.int64)
        for own, keys in map(keyed, chunks):
            digits = (keys - cutoffs[own]) >> shift  # a key below the cut-off wraps round
            is_open = digits < bins
            np.add.at(own_counts, own[is_open] * bins + digits[is_open].astype(int), 1)
        counts = summed(own_counts, comm).reshape(strata, bins)
        left = quotas(counts.sum(1)) if left is None else left
        is_below = counts.cumsum(1)[:, :-1] <= left[:, None]
        cutoffs += is_below.sum(1).astype(np.uint64) << shift
        if not (left := left - (counts[:, :-1] * is_below).sum(1)).any():
            break

    def picks(chunk: Chunk) -> Array:
        own, keys = keyed(chunk)
        return np.asarray(keys < cutoffs[own])

    return picks


def _digits(strata: int) -> Iterator[tuple[np.uint64, int]]:
    """Where each digit of a key starts, from the highest, and how many values it has."""
    bits = min(16, (_MOST_BINS // strata).bit_length() - 1)
    for top in range(64, 0, -bits):
        yield np.uint64(max(0, top - bits)), 2 ** min(bits, top)
