"""Rows that one worker cannot deal with by itself."""

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.config import FitOptions
from hpcc_dl.jobs.fit import fit
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from making import mlp, network, rows_by_worker, score, weights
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


def test_each_worker_may_have_only_one_of_the_targets():
    place = np.arange(200)
    x, is_first = place % 50 / 50, place < 100
    claims, kind = pa.array(place % 50 // 10, mask=is_first), pa.array(x > 0.5, mask=~is_first)
    columns = {"x": x, "years": 1 + place % 3, "claims": claims, "kind": kind}
    rows = Chunk.at(1, pa.record_batch(columns))

    def train(world, log):
        own = [rows.filter(place // 100 == world.rank)]  # the third has none
        data = Records(Selection(target="kind, claims", exposure="years"), own)
        options = FitOptions(workers=2, epochs=10, batch_size=32, learning_rate=0.1)
        return fit(mlp(), data, options, log, world=world)

    (model,) = filter(None, together(3, train))

    chances, expected = score(model, columns).answers.outputs.T
    assert np.mean((chances > 0.5) == (x > 0.5)) > 0.9
    assert expected[~is_first].sum() == pytest.approx(claims.sum().as_py(), rel=1e-5)
