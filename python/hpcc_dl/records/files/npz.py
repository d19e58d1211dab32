"""Reads NumPy's .npz archives, one array to a column."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hpcc_dl.errors import DataError, listing
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, rows_per_batch
from hpcc_dl.records.files.simple_types import simplified
from hpcc_dl.records.files.typed import tidied


def read_npz(path: Path, hints: Hints) -> Iterator[Batch]:
    arrays = _load(path)
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or () in lengths:
        shapes = listing(f'"{name}" {list(array.shape)}' for name, array in arrays.items())
        raise DataError(
            f"Expected arrays with the same number of rows, received {shapes or 'none'}. "
            "Save each split in a file of its own."
        )
    [(rows,)] = lengths
    step = rows_per_batch(rows, sum(array.nbytes for array in arrays.values()))
    starts = range(0, max(1, rows), step)
    return tidied(lambda: (_batch(arrays, slice(i, i + step)) for i in starts), hints)


def _load(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                member.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(member), allow_pickle=False
                )
                for member in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        if "allow_pickle" in str(error):
            raise DataError(
                "The file holds pickled Python objects, which are never loaded because that can "
                "run code. Save arrays of numbers or text, or use JSON Lines for ragged rows."
            ) from error
        raise DataError(
            f"The file cannot be read as .npz. Was it cut short or damaged? ({error})"
        ) from error


def _batch(arrays: dict[str, NDArray[Any]], rows: slice) -> pa.RecordBatch:
    fields, columns = zip(*(_column(name, a[rows]) for name, a in arrays.items()), strict=True)
    return pa.record_batch(list(columns), schema=pa.schema(fields))


def _column(name: str, array: NDArray[Any]) -> tuple[pa.Field, pa.Array]:
    shape = array.shape[1:]
    try:
        values = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    except pa.ArrowException as error:
        raise DataError(
            f'Array "{name}": expected numbers, text or dates, received {array.dtype}.'
        ) from error
    if not shape:
        return pa.field(name, values.type), values
    if 0 in shape:
        raise DataError(f'Array "{name}": its rows have shape {list(shape)}, so hold nothing.')
    lists = pa.FixedSizeListArray.from_arrays(simplified(values), math.prod(shape))
    return pa.field(name, lists.type, metadata={"shape": json.dumps(shape)}), lists
