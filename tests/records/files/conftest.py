"""Reads a file that a test describes."""

import pyarrow as pa
import pytest

from hpcc_dl.records.files import Hints, read


@pytest.fixture
def load(tmp_path):
    """Saves text or bytes under `name`, and reads them back as one table."""

    def load(content, name="data.csv", **hints):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return pa.Table.from_batches(list(read(path, Hints(**hints))))

    return load
