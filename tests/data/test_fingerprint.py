"""The fingerprint that a model records follows its rows, and nothing else."""

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.data.fingerprint import Fingerprint
from hpcc_dl.records.source import numbered

COLUMNS = {
    "real": pa.array([1.0, -2.0, None, 4.0]),
    "whole": pa.array([1, 2, None, 4]),
    "word": pa.array(["a", "", None, "é"]),
    "flag": pa.array([True, False, None, True]),
    "pixels": pa.array([b"12345678", b"12345679", None, b"abcdefgh"], pa.binary(8)),
    "odd": pa.array([b"123", b"124", None, b"abc"], pa.binary(3)),
    "list": pa.array([[1, 2], [2, 1], None, []]),
}


def taken(columns, chunk_rows=None):
    found = Fingerprint()
    list(found.taken_of(numbered(pa.table(columns).to_batches(chunk_rows))))
    return found.of_all(SINGLE_PROCESS)[:2]


def test_it_is_the_same_however_the_rows_are_chunked():
    assert taken(COLUMNS) == taken(COLUMNS, 1) == taken(COLUMNS, 3)
    assert taken(COLUMNS)[0] == 4


@pytest.mark.parametrize("name", COLUMNS)
def test_values_in_other_rows_give_another(name):
    orders = [0, 1, 2, 3], [1, 0, 2, 3], [0, 2, 1, 3], [0, 1, 2, 1]

    assert len({taken(COLUMNS | {name: COLUMNS[name].take(order)}) for order in orders}) == 4


def test_so_do_swapped_fields_and_any_two_changed_signs():
    x, y = np.ones(40), np.full(40, 2.0)
    signs = [np.where(np.isin(np.arange(40), [0, row]), -1, 1) for row in range(1, 40)]
    tables = [{"x": x, "y": y}, {"x": y, "y": x}, *({"x": x * s, "y": y} for s in signs)]

    assert len(set(map(taken, tables))) == len(tables)
