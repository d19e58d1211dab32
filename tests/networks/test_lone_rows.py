"""Batch normalisation, where a batch or a worker's share of it would be one row."""

import keras
import numpy as np
import pytest

from hpcc_dl.data.sampler import batch_bounds
from hpcc_dl.errors import OptionError
from hpcc_dl.training.step import Step
from making import fit, network, records, weights

SOURCE = """
from torch import nn

def build():
    return nn.Sequential(nn.BatchNorm1d(1, momentum=1.0), nn.Linear(1, 2))
"""
TORCH = network({"type": "custom", "source": SOURCE})
PARTS = [keras.layers.BatchNormalization(momentum=0.0), keras.layers.Dense(2)]
KERAS = keras.Sequential([keras.Input((1,)), *PARTS]).to_json()
NETWORKS = pytest.mark.parametrize("described", [TORCH, KERAS], ids=["torch", "keras"])


def trained(described, rows, **options):
    data = records({"x": np.arange(float(rows)), "y": np.arange(rows) % 2}, target="y")
    return fit(data, described, epochs=1, validation_share=0, **options)


def last_variance(model):
    """Without momentum, that of the last batch which was normalised by its own rows."""
    (variance,) = (w for name, w in model.member.weights.items() if "_var" in name)
    return variance.item()


@pytest.mark.parametrize(
    ("rows", "size", "sizes"),
    [(25, 8, [8, 8, 5, 4]), (26, 8, [8, 8, 8, 2]), (4, 3, [2, 2]), (1, 8, [1]), (2, 1, [1, 1])],
)
def test_the_last_two_batches_share_rather_than_leave_one_row(rows, size, sizes):
    assert np.diff(batch_bounds(rows, size)).tolist() == sizes


@NETWORKS
@pytest.mark.parametrize(("hold", "size"), [("preload", 8), ("stream", 8), ("cache", 2)])
def test_every_row_trains_and_none_is_normalised_alone(described, hold, size, monkeypatch):
    taken, real = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *given: taken.append(given[2]) or real(*given))

    model = trained(described, 17, batch_size=size, hold=hold)

    values = np.concatenate([batch.made().inputs["numbers"] for batch in taken])
    assert len(np.unique(values)) == len(values) == 17
    assert last_variance(model) > 0
    assert (weights(model) == weights(trained(described, 17, batch_size=size, hold=hold))).all()


@NETWORKS
def test_batches_of_one_are_refused(described):
    with pytest.raises(OptionError, match=r"batch size: expected at least 2, as layer \d"):
        trained(described, 4, batch_size=1)
