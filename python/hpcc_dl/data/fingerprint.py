"""A number that tells one set of rows from another, however the rows are chunked or sharded."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import SCALARS, Array, as_floats, as_seconds, kind_of, places
from hpcc_dl.records.source import Chunk


def fingerprint(chunks: Iterable[Chunk]) -> int:
    """A checkpoint's, which must never change. Those of several shares add up, modulo 2**64."""
    total = 0
    for chunk in chunks:
        rows = _chained(random_keys(chunk.ordinals, seed=0), chunk.columns.columns)
        total += int(rows.sum())
    return total % 2**64


class Fingerprint:
    """The one that a model records, of rows that pass by once.

    Every training waits for it, so it mixes values by one product, where a checkpoint's takes many.
    """

    def __init__(self) -> None:
        self._rows, self._sums = 0, Counter[str]()

    def taken_of(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in filter(len, chunks):
            keys, columns = _odd_keys(chunk.ordinals), chunk.columns
            for name, own in zip(columns.schema.names, map(_quickly, columns.columns), strict=True):
                # A product's low bits ignore a value's high ones, where 1.0 and 2.0 differ.
                self._sums[name.lower()] += int(keys @ (own ^ (own >> np.uint64(32))))
            self._rows += len(chunk)
            yield chunk

    def of_all(self, comm: Communicator, fields: Iterable[str] = ()) -> tuple[int, str, list[int]]:
        """All the workers' rows, their fingerprint, and a short checksum of each of `fields`."""
        rows, shares = zip(*comm.all_gather([self._rows, self._sums]), strict=True)
        sums = {name: sum(s.get(name, 0) for s in shares) % 2**64 for name in max(shares, key=len)}
        total = np.array(list(sums.values()), np.uint64) @ _odd_keys(-np.arange(len(sums)))
        checksums = [sums[name] >> 48 for name in map(str.lower, fields) if name in sums]
        return sum(rows), f"{total:016x}", checksums


def _odd_keys(numbers: Array) -> Array:
    return random_keys(numbers, seed=0) | np.uint64(1)


def _quickly(column: pa.Array) -> Array:
    """Pixels and the like, four bytes at a time."""
    if not pa.types.is_fixed_size_binary(column.type) or (width := column.type.byte_width) % 4:
        return _of_values(column)
    words = np.frombuffer(
        column.buffers()[1], "<u4", len(column) * width // 4, column.offset * width
    )
    sums = np.einsum("ij,j", words.reshape(len(column), -1), _odd_keys(np.arange(width // 4)))
    return _with_gaps(column, sums)


def _chained(hashes: Array, columns: Iterable[pa.Array]) -> Array:
    for column in columns:
        hashes = random_keys(hashes + _of_values(column), seed=0)
    return hashes


def _of_values(column: pa.Array) -> Array:
    if pa.types.is_struct(column.type):
        hashes = _chained(np.zeros(len(column), np.uint64), column.flatten())
    elif hasattr(column, "value_lengths"):  # a list
        lengths = column.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        ends = np.cumsum(lengths)
        items = _chained(random_keys(places(lengths), seed=1), [column.flatten()])
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(items)])
        hashes = sums[ends] - sums[ends - lengths]
    elif pa.types.is_integer(column.type):
        hashes = column.fill_null(0).to_numpy().astype(np.uint64)
    elif pa.types.is_timestamp(column.type):
        hashes = np.nan_to_num(as_seconds(column)).view(np.uint64)
    elif kind_of(column.type) == "number":
        hashes = as_floats(column).view(np.uint64)
    elif kind_of(column.type) not in SCALARS:
        hashes = _checksums(column)
    else:  # values recur, so each is worked out once
        coded = column.dictionary_encode(null_encoding="encode")
        hashes = _checksums(coded.dictionary)[coded.indices.to_numpy()]
    return _with_gaps(column, hashes)


def _with_gaps(column: pa.Array, hashes: Array) -> Array:
    if not column.null_count:
        return hashes
    return np.where(column.is_valid().to_numpy(zero_copy_only=False), hashes, np.uint64(2**63 + 1))


def _checksums(column: pa.Array) -> Array:
    values = (v if isinstance(v, bytes) else str(v).encode() for v in column.to_pylist())
    return np.fromiter(map(zlib.crc32, values), np.uint64, len(column))
