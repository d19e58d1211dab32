"""The jobs behind ML_Core's interfaces, on cells that a test makes."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, ModelError
from hpcc_dl.jobs import ml_core
from hpcc_dl.models import work_item
from hpcc_dl.records.ecl.cells import CELL
from making import Log, mlp, network

FIXTURE = Path(__file__).parents[1] / "fixtures/work-item-1.json"
ROWS = np.random.default_rng(0).normal(size=(120, 2)).clip(min=0)
IDS = [2**63 + 3 * row for row in range(len(ROWS))]


def cells(table, numbers, wi=1):
    return np.array(
        [
            (wi, row_id, number, value)
            for row_id, row in zip(IDS, table, strict=False)
            for number, value in zip(numbers, row, strict=True)
        ],
        CELL,
    )


X, Y = cells(ROWS, [5, 9]), cells(ROWS @ [[2], [-1]], [1])


def learn(x=X, y=Y, task="regression", described=None, epochs=30):
    options = FitOptions(epochs=epochs, batch_size=16, learning_rate=0.03)
    found = ml_core.learn(described or mlp(8, dropout=0), task, x, y, options, Log())
    return np.concatenate(list(found))


def apply(model, x=X, wanted="values", described="", log=None):
    return np.concatenate(list(ml_core.apply(described, wanted, model, x, log or Log())))


@pytest.fixture(scope="module")
def model():
    return learn()


def test_sparse_cells_in_any_order_give_the_model_of_dense_ones(model):
    sparse = np.random.default_rng(1).permutation(X[X["value"] != 0])
    assert apply(learn(sparse, Y[::-1])).tolist() == apply(model[::-1]).tolist()


def test_rows_are_answered_by_id_however_they_are_cut(model, monkeypatch):
    monkeypatch.setattr(ml_core, "_CHUNK_VALUES", 50)
    found = apply(model, X[::-1])
    assert found["id"].tolist() == IDS
    assert np.abs(found["value"] - Y["value"]).mean() < 0.1


def test_each_dependent_has_its_own_classes_and_rows():
    first, second = np.where(ROWS[:, 0] > 0.5, 2**31 - 1, -7), (ROWS[:, 1] > 0.5) + 10
    y = np.concatenate([cells(first[:, None], [1]), cells(second[:100, None], [3])])
    found = apply(learn(X, y, "multiclass"), wanted="classes")
    assert (found["class"][found["number"] == 1] == first).mean() > 0.9
    assert (found["class"][found["number"] == 3] == second).mean() > 0.9


def test_an_independent_that_training_never_met_is_ignored_with_a_warning(model):
    log = Log()
    found = apply(model, np.concatenate([X, cells(ROWS[:, :1], [7])]), log=log)
    assert found.tolist() == apply(model).tolist()
    assert log.warnings[0].endswith("are ignored: 7.")


def test_an_independent_that_most_rows_had_does_not_become_zero_in_all():
    model = learn(cells(ROWS + 1, [5, 9]), epochs=1)

    for rows, numbers, lacking in ((120, [5, 10], "9"), (1, [1, 2], "5, 9")):
        with pytest.raises(DataError, match=f"Work item 1: expected the independents {lacking},"):
            apply(model, cells(ROWS[:rows], numbers))
    zeros = apply(model, cells([[2, 0]] * 120, [5, 9]))
    assert apply(model, cells([[2]], [5]))["value"] == pytest.approx(zeros["value"][:1])


@pytest.mark.parametrize(
    ("x", "y", "complaint"),
    [
        (np.concatenate([X, X[3:4]]), Y, f"id {IDS[1]}, independent 9: expected one cell"),
        (cells([[np.inf]], [5]), Y, "independent 5: expected a finite value, received inf"),
        (X, cells([[np.nan]], [2]), "dependent 2: expected a finite value, received nan"),
        (X, Y[:0], "received only independents"),
        (X[:0], Y, "received only dependents"),
        (X[:2], Y[1:], "none in common"),
        (X, cells(np.ones((120, 1)), [2]), "dependent 2: .* expected a target that varies"),
    ],
)
def test_bad_cells_are_named(x, y, complaint):
    with pytest.raises(DataError, match=f"^Work item 1.*{complaint}"):
        learn(x, y)


def test_a_wrong_model_is_refused(model):
    altered = model.copy()
    altered["value"][2] += 1
    for rows in (model[1:], model[:-1], model[:1], altered, np.concatenate([model, model])):
        with pytest.raises(ModelError, match=r"Work item 1: .* do not match its checksum"):
            apply(rows)
    with pytest.raises(ModelError, match=r"Work item 2: .* only those of 1"):
        apply(model, cells(ROWS, [5, 9], wi=2))
    with pytest.raises(ModelError, match="Expected a classifier's model, received a regressor's"):
        apply(model, wanted="classes")
    with pytest.raises(ModelError, match="of format 2"):
        work_item.from_values(np.array([2.0, zlib.crc32(np.float64(2).tobytes())]))


def test_only_the_learners_own_source_runs():
    source = "import torch\ndef build():\n    return torch.nn.Linear(2, 1)\n"
    described = network({"type": "custom", "source": source})
    model = learn(described=described)
    assert np.abs(apply(model, described=described)["value"] - Y["value"]).mean() < 0.1
    for other in (mlp(8), network({"type": "custom", "source": source + "#"})):
        with pytest.raises(ModelError, match="source that is not this learner's"):
            apply(model, described=other)


@pytest.mark.parametrize("size", range(1, 14))
def test_bytes_survive_as_values_of_fifteen_digits(size):
    models = {1: b"\xff" * size, 2**32 - 1: bytes(range(size))}
    values = work_item.to_values(work_item.WorkItem(np.array([5, 9]), models))
    item = work_item.from_values(np.array([float(f"{value:.15g}") for value in values]))
    assert (item.independents.tolist(), item.models) == ([5, 9], models)


def test_the_first_format_still_loads():
    """It was trained on twice independent 5, less independent 9."""
    values = json.loads(FIXTURE.read_text())
    model = np.array([(1, place, 1, value) for place, value in enumerate(values, 1)], CELL)
    found = apply(model, cells([[1, 0], [0, 1]], [5, 9]))
    assert found["value"] == pytest.approx([2, -1], abs=0.2)
