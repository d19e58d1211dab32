"""Sums by value, in a bounded number of cells, whatever the order in which the rows come."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk


def _float_keys(values: Array) -> Array:
    """Whole numbers in the order of the floats."""
    bits = (values + 0.0).view(np.int64)  # -0.0 becomes 0.0
    return np.where(bits < 0, bits ^ np.int64(2**63 - 1), bits)


class Ranges:
    """A cell for each number, in order, until there are too many. Then neighbours share one.

    They are those whose keys differ only in their last bits, and no more bits are dropped than must
    be. So the cells depend only on which numbers have come.
    """

    def __init__(self, most: int, width: int, keys: Callable[[Array], Array] = _float_keys) -> None:
        self._most, self._keys, self._dropped = most, keys, 0
        self.lows, self.highs, self.sums = np.zeros(0), np.zeros(0), np.zeros((0, width))

    def add(self, values: Array, sums: Array) -> None:
        self._take(values, values, sums)

    def to_arrays(self, name: str) -> dict[str, Array]:
        cells = np.column_stack([self.lows, self.highs, self.sums])
        return {name: cells, f"{name} bits": np.array([self._dropped])}

    def merge(self, arrays: Mapping[str, Array], name: str) -> None:
        cells, self._dropped = arrays[name], max(self._dropped, int(arrays[f"{name} bits"][0]))
        self._take(cells[:, 0], cells[:, 1], cells[:, 2:])

    def _take(self, lows: Array, highs: Array, sums: Array) -> None:
        if not len(lows):
            return
        lows = np.append(self.lows, lows)
        order = np.argsort(lows)
        keys = self._keys(lows := lows[order])
        while len(starts := _starts(keys >> self._dropped)) > self._most:
            self._dropped += 1
        self.lows = lows[starts]
        self.highs = np.maximum.reduceat(np.append(self.highs, highs)[order], starts)
        self.sums = np.add.reduceat(np.concatenate([self.sums, sums])[order], starts)


class Labels:
    """A cell for each label. The first of its sums counts its rows.

    Of too many it keeps only the common ones, by Misra and Gries's method. Each count is then too
    low by `shortfall` at most, which is under one row in `most`, and the other sums are of no use.
    """

    def __init__(self, most: int, width: int) -> None:
        self._most, self.shortfall = most, 0.0
        self.labels, self.sums = pa.array([], pa.string()), np.zeros((0, width))

    def add(self, labels: pa.Array, sums: Array) -> None:
        coded = pa.concat_arrays([self.labels, labels]).dictionary_encode()
        self.labels, sums = coded.dictionary, np.concatenate([self.sums, sums])
        self.sums = totals(coded.indices.to_numpy(), sums, len(self.labels))
        if len(self.labels) > self._most:
            least = float(np.sort(self.sums[:, 0])[-self._most - 1])
            self.shortfall += least
            self.sums[:, 0] -= least
            is_kept = self.sums[:, 0] > 0
            self.labels, self.sums = self.labels.filter(is_kept), self.sums[is_kept]

    def commonest_first(self) -> Array:
        table = pa.table({"rows": self.sums[:, 0], "label": self.labels})
        order = pc.sort_indices(table, [("rows", "descending"), ("label", "ascending")])
        return np.asarray(order, int)

    def to_arrays(self, name: str) -> dict[str, Array]:
        content = serialization.of_chunks([Chunk.at(1, pa.record_batch({"label": self.labels}))])
        return {
            name: np.frombuffer(content, np.uint8),
            f"{name} sums": self.sums,
            f"{name} shortfall": np.array([self.shortfall]),
        }

    def merge(self, arrays: Mapping[str, Array], name: str) -> None:
        (chunk,) = serialization.chunks_in([arrays[name].tobytes()])
        self.shortfall += float(arrays[f"{name} shortfall"][0])
        self.add(chunk.column("label"), arrays[f"{name} sums"])


def totals(places: Array, sums: Array, count: int) -> Array:
    """Adds up the rows of `sums` that have the same place."""
    return np.column_stack([np.bincount(places, own, count) for own in sums.T]).astype(float)


def _starts(keys: Array) -> Array:
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
