"""Rows that one worker cannot deal with by itself."""

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.records.source import Chunk
from making import mlp, network, rows_by_worker, weights
from processes import together

SOURCE = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
"""


@pytest.mark.parametrize("strategy", ["sync", "server"])
def test_a_worker_with_one_row_does_not_break_batch_normalisation(training, strategy):
    described = network({"type": "custom", "source": SOURCE})

    model = training.several(described, [399, 400], workers=2, strategy=strategy, epochs=1)

    assert rows_by_worker(model) == [399, 1]
    assert np.isfinite(weights(model)).all()


def test_a_target_is_judged_against_the_rows_of_all_the_workers(training):
    x = np.linspace(0, 1, 100)
    rows = Chunk.at(1, pa.record_batch({"x": x, "y": [*x[:-1], 1e9]}))

    def skipping(world, log):
        return training.one(world, log, mlp(), [0, 99, 100], rows, bad_rows="skip", epochs=1)

    (model,) = filter(None, together(3, skipping))

    assert model.member.preprocessing.task.means == pytest.approx([x[:-1].mean()])
    assert model.provenance.warnings[0].startswith('Skipped 1 bad row. Field "y", row 100')
