"""Encodes a whole set of records, without holding it in memory twice."""

import ctypes
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from hpcc_dl.records.parallel import in_order
from hpcc_dl.records.preprocessing import Examples, Preprocessing
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk


def encode_all(preprocessing: Preprocessing, chunks: list[Chunk], selection: Selection) -> Examples:
    """Empties `chunks` as it goes."""
    rows, start = sum(map(len, chunks)), 0
    weight_field = selection.weight_field(chunks[0].columns.schema.names)
    feeds = preprocessing.feeds
    inputs = {name: np.empty((rows, *feed.shape), feed.dtype) for name, feed in feeds.items()}
    targets, weights = [], []
    taken = (chunks.pop(0) for _ in range(len(chunks)))
    for part in in_order(partial(preprocessing.examples, weight_field=weight_field), taken):
        for name, values in part.inputs.items():
            inputs[name][start : start + len(part)] = values
        targets += [] if part.targets is None else [part.targets]
        weights += [] if part.weights is None else [part.weights]
        start += len(part)
        _release_freed_memory()
    return Examples(
        inputs, *(np.concatenate(parts) if parts else None for parts in (targets, weights))
    )


def _release_freed_memory() -> None:
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # a C library other than glibc
        ctypes.CDLL(None).malloc_trim(0)
