"""Reads NumPy's .npz archives, one array to a column."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from hpcc_dl import bounded, disk, machine
from hpcc_dl.errors import DataError, listing
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, check_row, check_width, rows_per_batch
from hpcc_dl.records.files.simple_types import simplified
from hpcc_dl.records.files.typed import tidied

_PIECE_BYTES = 1 << 20
# NumPy parses an array's header as Python, and zipfile refuses versions that it does not know.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
    *(ValueError, TypeError, SyntaxError, TokenError, RecursionError),
)


def read_npz(path: Path, hints: Hints) -> Iterator[Batch]:
    return tidied(partial(_batches, path), hints)


class _Array:
    """One of the archive's arrays, which is unpacked as its rows are asked for."""

    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self.name = member.filename.removesuffix(".npy")
        self._file = bounded.open_member(archive, member.filename)
        self.shape, self.is_by_column, self._type = _header(self._file)
        if self._type.hasobject:
            raise DataError(
                "The file holds pickled Python objects, which are never loaded because that can "
                "run code. Save arrays of numbers or text, or use JSON Lines for ragged rows."
            )
        self.row_bytes = math.prod(self.shape[1:]) * self._type.itemsize
        if not self.row_bytes:
            raise DataError(
                f'Array "{self.name}": its rows have shape {list(self.shape[1:])} and type '
                f"{self._type}, so hold nothing."
            )
        self.size = math.prod(self.shape) * self._type.itemsize
        if self.size > member.file_size or min(self.shape, default=0) < 0:
            raise DataError(
                f'Array "{self.name}": expected {self.size:,} bytes for its shape '
                f"{list(self.shape)}, received {member.file_size:,}. Was it cut short or damaged?"
            )

    def pieces(self, step: int) -> Iterator[NDArray[Any]]:
        rows, *shape = self.shape
        whole = self._read(self.size).reshape(self.shape, order="F") if self.is_by_column else None
        for start in range(0, max(1, rows), step):
            if whole is None:
                yield self._read(min(step, rows - start) * self.row_bytes).reshape(-1, *shape)
            else:
                yield whole[start : start + step]

    def _read(self, size: int) -> NDArray[Any]:
        content = np.empty(size, np.uint8)
        for start in range(0, size, _PIECE_BYTES):
            piece = content[start : start + _PIECE_BYTES]
            if len(found := self._file.read(len(piece))) < len(piece):
                raise EOFError(f"{self.name} ends early")
            piece[:] = np.frombuffer(found, np.uint8)
        return content.view(self._type)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    # Later versions can state a header of gigabytes, which NumPy would read and then refuse.
    length = file.read(4)
    header = file.read(min(int.from_bytes(length, "little"), _PIECE_BYTES))
    return npy.read_array_header_2_0(io.BytesIO(length + header))


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_width(len(archive.infolist()))
            arrays = [_Array(archive, member) for member in archive.infolist()]
            _check_sizes(arrays)
            step = rows_per_batch(1, sum(array.row_bytes for array in arrays))
            names = [array.name for array in arrays]
            for pieces in zip(*(array.pieces(step) for array in arrays), strict=True):
                fields, columns = zip(*map(_column, names, pieces), strict=True)
                yield pa.record_batch(list(columns), schema=pa.schema(fields))
    except _DAMAGE as error:
        raise DataError(
            f"The file cannot be read as .npz. Was it cut short or damaged? ({error})"
        ) from error


def _check_sizes(arrays: list[_Array]) -> None:
    lengths = {array.shape[:1] for array in arrays}
    if len(lengths) != 1 or () in lengths:
        shapes = listing(f'"{array.name}" {list(array.shape)}' for array in arrays)
        raise DataError(
            f"Expected arrays with the same number of rows, received {shapes or 'none'}. "
            "Save each split in a file of its own."
        )
    check_row(sum(array.row_bytes for array in arrays))
    held = sum(array.size for array in arrays if array.is_by_column)
    if held and held > (free := machine.available_memory()):
        raise DataError(
            f"Its arrays in Fortran's order must be held whole, in {disk.megabytes(held)}, and "
            f"{disk.megabytes(free)} is free. Save them through np.ascontiguousarray."
        )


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
    lists = pa.FixedSizeListArray.from_arrays(simplified(values), math.prod(shape))
    return pa.field(name, lists.type, metadata={"shape": json.dumps(shape)}), lists
