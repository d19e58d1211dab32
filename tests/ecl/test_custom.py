"""model.custom and backend := 'tensorflow', from ECL."""

import json
from contextlib import suppress

import keras
import psutil
import pytest

from ecl.harness.workunits import CHECKOUT, wait_for

WARM_START = """
earlier := model.load('~models::smoothed', allowCode := TRUE);
further := model.fit(model.init(), Datasets.mnist.LoadTrainData(), startFrom := earlier, epochs := 1,
                     batchSize := 256, seed := 1);
OUTPUT(earlier.history[1].loss, NAMED('before'));
OUTPUT(further.history[1].loss, NAMED('after'));
OUTPUT(model.evaluate(further, Datasets.mnist.LoadTestData()), NAMED('evaluation'));
"""
# With a tenth of the probability spread over ten classes, no network's loss can be less than
# -(0.91 ln 0.91 + 9 * 0.01 ln 0.01). Plain cross-entropy is far below that after one epoch.
LEAST_SMOOTHED_LOSS = 0.5


@pytest.fixture
def patient(site, monkeypatch):
    monkeypatch.setattr(site, "patience", 900)
    return site


def test_a_model_with_its_own_loss_is_saved_and_trained_further_in_another_workunit(site):
    first = site.run(CHECKOUT / "examples/custom_torch.ecl", epochs=1)
    refused = site.attempt("OUTPUT(model.load('~models::smoothed').task);")
    second = site.run(WARM_START)

    (own,), (before,), (after,) = first["own"], first["evaluation"], second["evaluation"]
    assert own["name"] == "top_two"
    assert own["value"] > before["accuracy"] > 0.9
    assert "allowCode := TRUE" in refused.error
    assert LEAST_SMOOTHED_LOSS < second["after"] < second["before"]
    assert LEAST_SMOOTHED_LOSS < after["loss"] < before["loss"]


@pytest.mark.long
def test_an_error_reaches_the_workunit_with_the_user_s_line(site):
    program = """
    network := model.custom('''
        def build(shape):
            raise ValueError('size', shape[0], ord("é"))
    ''');
    OUTPUT(model.summary(network, Datasets.mnist.LoadTestData()));
    """

    error = site.attempt(program).error

    assert "line 3: ValueError: ('size', 784, 233)\n  line 3: raise ValueError('size'" in error


@pytest.mark.long
def test_the_tensorflow_example_learns_and_its_process_ends_with_the_job(patient):
    workunit = patient.run(CHECKOUT / "examples/custom_tensorflow.ecl", epochs=1)

    assert "TensorFlow" in workunit["device"]
    assert workunit["evaluation"][0]["accuracy"] > 0.93
    wait_for(lambda: not any(map(_is_tensorflow, patient.cluster.processes())), "TensorFlow to end")


def _is_tensorflow(process):
    with suppress(psutil.NoSuchProcess):
        return "hpcc_dl.networks.tensorflow" in process.cmdline()


def keras_json():
    layers = keras.layers
    stack = [layers.Dense(256, "relu"), layers.Dropout(0.1), layers.Dense(10, "softmax")]
    return json.dumps(json.loads(keras.Sequential([keras.Input([784]), *stack]).to_json()))


@pytest.mark.long
@pytest.mark.parametrize("way", ["mlp", "layers", "keras", "pytorch", "tensorflow"])
def test_the_same_mlp_reaches_97_5_per_cent_however_it_is_written(patient, way):
    mlp = "model.mlp([256], dropout := 0.1)"
    network = {
        "layers": "model.add.dense(model.add.dropout(model.add.dense(model.init(), 'relu', 256), 0.1), 'softmax', 10)",
        "keras": f"'{keras_json()}'",
        "pytorch": """model.custom('''
            from torch import nn
            def build():
                return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10))
        ''')""",
    }.get(way, mlp)
    backend = "tensorflow" if way == "tensorflow" else "torch"

    workunit = patient.run(f"""
        trained := model.fit({network}, Datasets.mnist.LoadTrainData(), epochs := 6,
                             learningRate := 0.003, backend := '{backend}');
        OUTPUT(SUM(trained.layers, parameters), NAMED('parameters'));
        OUTPUT(model.evaluate(trained, Datasets.mnist.LoadTestData()).accuracy, NAMED('accuracy'));
        OUTPUT(model.predict(trained, CHOOSEN(Datasets.mnist.testRecords, 1))[1].class[8], NAMED('seven'));
    """)

    print(way, workunit["accuracy"])
    assert workunit["parameters"] == 785 * 256 + 257 * 10
    assert workunit["accuracy"] >= 0.975
    assert workunit["seven"] == 1
