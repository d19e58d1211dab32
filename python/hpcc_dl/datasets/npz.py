"""Converts the NumPy archives of Reuters and Boston Housing."""

import io
from collections.abc import Iterator

import numpy as np

from hpcc_dl.datasets.formats import number_lines

_TRAIN_SHARE = 0.8


def convert(archive: bytes) -> Iterator[bytes]:
    # Reuters' ragged rows are pickled. These very bytes have passed their checksum.
    with np.load(io.BytesIO(archive), allow_pickle=True) as arrays:
        rows = [[y, *x] for y, x in zip(arrays["y"].tolist(), arrays["x"].tolist(), strict=True)]
    train_rows = int(len(rows) * _TRAIN_SHARE)
    yield number_lines(rows[:train_rows])
    yield number_lines(rows[train_rows:])
