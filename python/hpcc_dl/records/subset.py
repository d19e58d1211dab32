"""Some rows of a table, in an order of their own, to be taken from one column after another."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from hpcc_dl.records.columns import Array


class Subset:
    def __init__(self, positions: Array, among: int) -> None:
        self.positions, self._among = positions, among
        self._thinned: dict[int, Subset] = {}

    @classmethod
    def whole(cls, rows: int) -> "Subset":
        return cls(np.arange(rows), rows)

    def __len__(self) -> int:
        return len(self.positions)

    def thinned(self, most: int) -> "Subset":
        """About `most` of the rows, and the same ones wherever in the table they lie."""
        if len(self) <= most:
            return self
        if most not in self._thinned:
            is_kept = np.random.default_rng(0).random(len(self), np.float32) < most / len(self)
            self._thinned[most] = Subset(self.positions[is_kept], self._among)
        return self._thinned[most]

    def in_any_order(self, column: pa.ChunkedArray) -> pa.Array:
        return column.filter(self._mask).combine_chunks()

    def in_order(self, column: pa.ChunkedArray) -> pa.Array:
        found = self.in_any_order(column)  # Arrow's own `take` would first copy the whole column
        return found if self._ranks is None else found.take(self._ranks)

    @cached_property
    def _mask(self) -> pa.Array:
        mask = np.zeros(self._among, bool)
        mask[self.positions] = True
        return pa.array(mask)

    @cached_property
    def _ranks(self) -> Array | None:
        if (self.positions[1:] > self.positions[:-1]).all():
            return None
        return np.searchsorted(np.sort(self.positions), self.positions)
