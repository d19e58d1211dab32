"""ML_Core's sparse cells, laid out as in ECL/Internal/workItems.ecl, and their dense rows."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array
from hpcc_dl.records.ecl.packed import Block

CELL = np.dtype([("wi", "<u2"), ("id", "<u8"), ("number", "<u4"), ("value", "<f8")])
ANSWER = np.dtype([*CELL.descr, ("class", "<i4")])


def read(blocks: Iterable[Block]) -> Array:
    return np.frombuffer(b"".join(block.rows for block in blocks), CELL)


def by_work_item(cells: Array) -> dict[int, Array]:
    """Each one's cells, in the order of id and number."""
    cells = cells[np.lexsort((cells["number"], cells["id"], cells["wi"]))]
    items, starts = np.unique(cells["wi"], return_index=True)
    return dict(zip(items.tolist(), np.split(cells, starts)[1:], strict=True))


def check(cells: Array, name: str, may_be_missing: bool) -> None:
    """Takes one work item's cells, in order."""
    ids, numbers, values = cells["id"], cells["number"], cells["value"]
    for cell in cells[1:][(ids[1:] == ids[:-1]) & (numbers[1:] == numbers[:-1])][:1]:
        raise DataError(f"{_place(cell, name)}: expected one cell, received several.")
    for cell in cells[np.isinf(values) if may_be_missing else ~np.isfinite(values)][:1]:
        raise DataError(
            f"{_place(cell, name)}: expected a finite value, received {cell['value']:g}."
        )


def vectors(cells: Array, ids: Array, numbers: Array) -> pa.Array:
    """A row for each of `ids` and a place for each of `numbers`, both sorted. No cell means 0."""
    cells = cells[np.isin(cells["id"], ids) & np.isin(cells["number"], numbers)]
    dense = np.zeros((len(ids), len(numbers)))
    dense[ids.searchsorted(cells["id"]), numbers.searchsorted(cells["number"])] = cells["value"]
    return pa.FixedSizeListArray.from_arrays(dense.ravel(), len(numbers))


def answers(wi: int, ids: Array, number: int, values: Array, classes: Array | int = 0) -> Array:
    rows = np.empty(len(ids), ANSWER)
    for name, column in zip(ANSWER.names or (), (wi, ids, number, values, classes), strict=True):
        rows[name] = column
    return rows


def _place(cell: Array, name: str) -> str:
    return f"Work item {cell['wi']}, id {cell['id']}, {name} {cell['number']}"
