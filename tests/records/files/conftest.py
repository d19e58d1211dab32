"""Reads a file that a test describes."""

import pyarrow as pa
import pytest

from hpcc_dl.records.files import Dialect, read


@pytest.fixture
def load(tmp_path):
    """Saves text or bytes under `name`, and reads them back as one table."""

    def load(content, name="data.csv", *, as_text=(), as_numbers=(), **dialect):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        batches = read(path, as_text=as_text, as_numbers=as_numbers, dialect=Dialect(**dialect))
        return pa.Table.from_batches(list(batches))

    return load
