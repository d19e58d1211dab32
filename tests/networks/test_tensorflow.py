"""backend := 'tensorflow', on real TensorFlow. One process of it serves all these tests."""

import os
import signal
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.models import model as stored
from hpcc_dl.networks.tensorflow import process
from hpcc_dl.records.source import Chunk
from making import evaluate, fit, mlp, network, records, score

pytestmark = pytest.mark.skipif(
    PathFinder.find_spec("tensorflow") is None, reason="TensorFlow is not installed"
)

SOURCE = """
import keras
import tensorflow as tf

class Net(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.first, self.last = keras.layers.Dense(16), keras.layers.Dense(outputs)

    def call(self, values):
        tf.debugging.assert_less(values, 50.0, "far too large")
        return tf.nn.softmax(self.last(tf.nn.elu(self.first(values))))

def build(outputs):
    return Net(outputs)

def loss(y_true, y_pred):
    return tf.reduce_sum(tf.square(y_true - y_pred), 1)

metrics = {"sure": lambda y_true, y_pred: tf.reduce_max(y_pred, 1)}
"""
CODES = np.arange(96) % 3
POINTS = np.eye(3)[CODES] + np.random.default_rng(0).normal(0, 0.1, (96, 3))
COLUMNS = {"x": POINTS[:, 0], "y": POINTS[:, 1], "z": POINTS[:, 2], "label": CODES.astype(str)}
TEXTS = [("", "a fine film", "a dull play")[code] for code in CODES]
QUICK = {"batch_size": 32, "learning_rate": 0.05}


def custom(text):
    return network({"type": "custom", "source": text})


def data(columns=COLUMNS, **selection):
    return records(columns, target="label", **selection)


@pytest.fixture(scope="module")
def trained():
    model = fit(data(), custom(SOURCE), backend="tensorflow", epochs=3, **QUICK)
    return stored.from_bytes(stored.to_bytes(model), allow_code=True)


def test_tensorflow_code_trains_evaluates_and_scores(trained):
    found, given = evaluate(trained, data()), score(trained, COLUMNS).answers.outputs

    assert found["accuracy"] == 1
    assert found["loss"] == pytest.approx(np.square(np.eye(3)[CODES] - given).sum(1).mean(), 1e-3)
    assert found["metrics"] == [{"name": "sure", "value": pytest.approx(given.max(1).mean())}]
    assert "TensorFlow" in trained.provenance.device


def test_neither_process_loads_the_other_s_framework(trained):
    def libraries(pid):
        return Path(f"/proc/{pid}/maps").read_text()

    theirs = libraries(process.shared().child.pid)

    assert "libtensorflow" in theirs
    assert "libtorch" not in theirs
    assert sys.modules["tensorflow"] is None
    assert "libtensorflow" not in libraries(os.getpid())


def test_a_summary_of_tensorflow_code_needs_no_backend_named():
    layers = fit_job.preview(custom(SOURCE), data())

    assert [layer.parameters for layer in layers] == [0, 4 * 16, 17 * 3]


def test_features_are_what_the_last_layer_takes(trained):
    scorer, chunk = Scorer(trained, EvaluateOptions()), Chunk.at(1, pa.record_batch(COLUMNS))

    first, taken = (scorer.features(chunk, layer).answers.outputs for layer in ("dense", ""))

    np.testing.assert_allclose(taken, np.where(first > 0, first, np.expm1(first)), atol=1e-6)


def test_an_error_inside_a_graph_is_shown_at_its_line_and_the_model_carries_on(trained):
    scorer = Scorer(trained, EvaluateOptions())
    huge = np.tile(np.float32(1e3), (2, 3))

    with pytest.raises(OptionError, match=r"line 11: InvalidArgumentError: .*far too large"):
        scorer.members[0].outputs({"numbers": huge})
    assert scorer.evaluate(data())["accuracy"] == 1


# Each trace of a training step costs a second or so, which is why most of these are long.
def rarely(*case):
    return pytest.param(*case, marks=pytest.mark.long)


REGRESSION = COLUMNS | {"label": 50 + 10 * POINTS[:, 0] + np.arange(96) / 50}
BINARY = COLUMNS | {"label": CODES == 1}


@pytest.mark.parametrize(
    ("columns", "selection", "options"),
    [
        (
            COLUMNS | {"w": 1.0 + CODES, "text": TEXTS},
            {"weight": "w", "roles": "text: text"},
            {"class_weights": "0: 3", "epsilon": 1e-3},
        ),
        rarely(REGRESSION, {}, {"optimizer": "sgd", "momentum": 0.9, "loss": "mape"}),
        rarely(REGRESSION, {}, {"optimizer": "adagrad", "freeze": "body"}),
        rarely(BINARY, {}, {"optimizer": "rmsprop", "loss": "binary_focal_crossentropy"}),
        rarely(BINARY, {}, {"optimizer": "adadelta", "threshold": 0.2, "schedule": "linear"}),
        rarely(COLUMNS, {}, {"optimizer": "nadam", "loss": "categorical_hinge", "epsilon": 1e-3}),
        rarely(COLUMNS | {"label": [["a"], ["a", "b"], []] * 32}, {}, {"optimizer": "adamax"}),
        rarely(
            COLUMNS,
            {"target": "", "task": "reconstruction"},
            {"amsgrad": True, "decay": 0.1, "patience": 1},
        ),
    ],
)
def test_both_backends_take_the_same_steps(columns, selection, options):
    def given():
        return records(columns, **{"target": "label"} | selection)

    start = fit(given(), mlp(8, dropout=0), epochs=1)
    settings = QUICK | {"start_from": start, "epochs": 2} | options

    ours, theirs = (fit(given(), backend=name, **settings) for name in ("torch", "tensorflow"))

    assert theirs.member.framework == "tensorflow"
    for name, weight in ours.member.weights.items():
        np.testing.assert_allclose(theirs.member.weights[name], weight, atol=2e-4, err_msg=name)
    for figure in ("loss", "accuracy", "validation_loss", "learning_rate"):
        expected = [epoch[figure] or 0 for epoch in ours.provenance.history]
        found = [epoch[figure] or 0 for epoch in theirs.provenance.history]
        assert found == pytest.approx(expected, rel=1e-3)
    assert fit(given(), start_from=theirs, backend="torch", epochs=1).member.framework == "keras"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"workers": 2}, "workers"),
        ({"checkpoint": "run", "strategy": "local"}, "strategy, checkpoint"),
        ({"optimizer": "nadam", "schedule_decay": 0.004}, "schedule decay"),
    ],
)
def test_an_option_that_it_cannot_honour_is_refused_by_name(options, named):
    with pytest.raises(OptionError, match=f"cannot honour {named}\\."):
        fit(data(), mlp(8), backend="tensorflow", **options)


def test_pytorch_source_is_refused():
    with pytest.raises(OptionError, match="line 1: Source that uses PyTorch cannot run"):
        fit(data(), custom("from torch import nn"), backend="tensorflow")


def test_a_node_without_tensorflow_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(sys, "path", [])

    with pytest.raises(OptionError, match="scripts/install --with tensorflow"):
        fit(data(), mlp(8), backend="tensorflow")


@pytest.mark.long
def test_an_error_in_training_is_shown_at_its_line():
    text = SOURCE.replace("values, 50.0", "tf.shape(values)[0], 20")

    with pytest.raises(OptionError, match=r"line 11: InvalidArgumentError: .*far too large"):
        fit(data(), custom(text), backend="tensorflow", **QUICK)


@pytest.mark.long
def test_a_loaded_model_outlives_tensorflow_s_process(trained):
    scorer = Scorer(trained, EvaluateOptions())
    before, pid = scorer.evaluate(data()), process.shared().child.pid
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    assert scorer.evaluate(data()) == before
    assert not psutil.pid_exists(pid)


@pytest.mark.long
def test_a_class_and_an_amount_over_an_exposure():
    years = 1 + np.arange(96) % 4
    rows = COLUMNS | {"years": years, "cost": years * np.exp(POINTS[:, 0])}
    given = records(rows, target="label, cost", exposure="years")

    model = fit(
        given, mlp(), backend="tensorflow", power=1.2, epochs=80, validation_share=0, **QUICK
    )

    assert score(model, rows).answers.prediction[1].startswith("1,")
    costs = score(model, rows, target="cost").answers.value
    assert costs == pytest.approx(rows["cost"], rel=0.1)
    assert costs.sum() == pytest.approx(rows["cost"].sum(), rel=1e-5)
