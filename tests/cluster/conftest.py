from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.config import FitOptions
from hpcc_dl.jobs import fit
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from making import Log
from processes import together

ROWS = 400


@pytest.fixture
def sorted_rows():
    """Three classes that a small network can tell apart, sorted by label."""
    random = np.random.default_rng(0)
    label = np.sort(random.integers(3, size=ROWS))
    points = np.eye(3)[label] * 3 + random.normal(size=(ROWS, 3))
    columns = {"a": points[:, 0], "b": points[:, 1], "c": points[:, 2], "y": label}
    return Chunk.at(1, pa.record_batch(columns))


@pytest.fixture
def training(sorted_rows):
    """Fits in one process, or as one of several whose shares end at the rows `ends`."""

    def one(world, log, network, ends=(ROWS,), rows=sorted_rows, validation=None, **options):
        def own(chunk):
            rank = world.rank if world else 0
            share = chunk.filter(np.searchsorted(ends, chunk.ordinals) == rank)
            return Records(Selection(target="y"), [share])

        settings = FitOptions(**{"epochs": 2, "batch_size": 32, "validation_share": 0, **options})
        given = validation and own(validation)
        return fit.fit(network, own(rows), settings, log, given, world=world)

    def several(network, ends, **options):
        results = together(len(ends), lambda world, log: one(world, log, network, ends, **options))
        (model,) = filter(None, results)
        return model

    return SimpleNamespace(
        one=one, several=several, alone=lambda network, **more: one(None, Log(), network, **more)
    )


@pytest.fixture
def checkpoint_root(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    return tmp_path
