"""Workers' evaluations and findings, merged, are those of all their rows."""

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import DataError
from hpcc_dl.inference import evaluation
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.records import serialization
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.report import findings
from making import fit, mlp, network, records, score

RANDOM, ROWS = np.random.default_rng(0), 600
TABLE = {
    "mass": RANDOM.normal(size=ROWS),
    "region": RANDOM.choice(["north", "south"], ROWS),
    "y": RANDOM.choice(["a", "b", "c"], ROWS),
}
SOURCE = """
from torch import nn
def build(shape, outputs):
    return nn.Linear(shape[0], outputs)
metrics = {"own": lambda logits, classes: logits.softmax(1).max(1).values%s}
"""


@pytest.fixture(scope="module")
def model():
    return fit(records(TABLE, target="y"), mlp(), epochs=1)


@pytest.fixture(scope="module")
def scorer(model):
    return Scorer(model, EvaluateOptions())


def merged(measure, columns, cuts):
    whole, rows = measure(Records(Selection(), [])), Chunk.at(1, pa.record_batch(columns))
    for share in np.split(np.arange(len(rows)), cuts):
        own = measure(Records(Selection(), map(rows.take, np.array_split(share, 3))))
        whole.merge(serialization.arrays_in(serialization.of_arrays(own.to_arrays()))[0])
    return whole


def test_unseen_values_are_judged_over_all_the_workers(scorer):
    half_new = TABLE | {"region": ["mars"] * 300 + ["north"] * 300}
    all_new = {name: values[:150] for name, values in half_new.items()}

    assert merged(scorer.measure, half_new, [300]).result()["rows"] == ROWS
    with pytest.raises(DataError, match=r'Field "region": .* 100% are unlike'):
        merged(scorer.measure, all_new, [50, 100]).result()  # each has too few to tell


@pytest.mark.parametrize(("ending", "over_rows"), [("", np.mean), (".min()", np.min)])
def test_a_network_s_own_metrics_cover_every_row(monkeypatch, ending, over_rows):
    monkeypatch.setattr(evaluation, "_VALUES_A_CALL", 500)
    described = network({"type": "custom", "source": SOURCE % ending})
    model = fit(records(TABLE, target="y"), described, epochs=1)

    found = merged(Scorer(model, EvaluateOptions()).measure, TABLE, [0, 100])

    expected = over_rows(score(model, TABLE).answers.confidence)
    assert found.result()["metrics"] == [{"name": "own", "value": pytest.approx(expected)}]


def test_the_sample_and_the_mistakes_are_the_same_on_any_workers(monkeypatch, model, scorer):
    monkeypatch.setattr(findings, "_MOST_BYTES", 100_000)
    columns = TABLE | {"note": ["x" * size for size in RANDOM.integers(1_000, size=ROWS)]}

    one, three = (
        merged(lambda data: findings.Findings(model, scorer, data), columns, cuts)
        for cuts in ([], [0, 200])
    )

    assert three.sample.rows.columns == one.sample.rows.columns
    assert three.sample.rows.columns.nbytes == pytest.approx(100_000, rel=0.02)
    assert three.worst.rows.ordinals.tolist() == one.worst.rows.ordinals.tolist()
