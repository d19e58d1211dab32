"""Whole runs on small tables."""

import dataclasses
import math
import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import torch
from sklearn import metrics

from hpcc_dl import machine
from hpcc_dl.errors import DataError, OptionError, TrainingError
from hpcc_dl.networks.keras_json import essence
from hpcc_dl.training import loop
from hpcc_dl.training.step import Step
from hpcc_dl.training.warm_start import check_same_network
from making import evaluate, fit, history, mlp, records, score, weights


def table(rows=60, seed=0):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return {"a": a, "b": b, "y": np.where(a + noise > 0, "yes", "no"), "v": 50 + 9 * (a + noise)}


def data(target="y", **more):
    return records(table(**more), target=target, features="a, b")


def plain_network():
    parts = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    return keras.Sequential([keras.Input((2,)), *parts, keras.layers.Dense(2)]).to_json()


NETWORKS = pytest.mark.parametrize("network", [mlp(4), plain_network()], ids=["lowered", "plain"])


@NETWORKS
def test_a_seed_decides_the_run(network):
    first, again, other = (weights(fit(data(), network, epochs=2, seed=s)) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("target", "monitor", "best"),
    [
        ("y", "loss", min),
        ("y", "roc_auc", max),
        ("y", "f1", max),
        ("v", "mae", min),
        ("v", "r2", max),
    ],
)
def test_early_stopping_keeps_the_best_epoch(target, monitor, best):
    options = {"epochs": 50, "learning_rate": 0.1, "monitor": monitor, "patience": 3}
    model = fit(data(target), mlp(16), data(target, seed=1), **options)
    watched = history(model, "monitored")
    assert len(watched) == watched.index(best(watched)) + 1 + 3
    assert watched[-1] != best(watched) == watched[model.provenance.kept_epoch - 1]
    assert evaluate(model, data(target, seed=1))[monitor] == pytest.approx(best(watched))


def test_a_metric_that_stands_still_stops_training():
    model = fit(data(), mlp(), epochs=30, learning_rate=1e-9, monitor="accuracy", patience=2)
    assert history(model, "epoch") == [1, 2, 3]


def test_the_time_budget_ends_training_and_the_schedule_with_it(monkeypatch):
    taken, real = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *given: taken.append(real(*given)))
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: 5.0 * len(taken)))
    model = fit(data(), mlp(), epochs=1_000, minutes=1.5, batch_size=9, schedule="linear")
    seconds = history(model, "seconds")
    assert sum(seconds[:-1]) < 90 <= sum(seconds) <= 90 + 5
    assert history(model, "learning_rate")[-1] == pytest.approx(0.001 * 5 / 90)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, math.cos(math.pi / 8) ** 2, 0.5, math.sin(math.pi / 8) ** 2]),
        ("plateau", [1, 1, 1, 0.3, 0.3, 0.09]),
    ],
)
def test_schedules(schedule, factors):
    # At this rate nothing moves, so every epoch is a plateau.
    options = {"epochs": len(factors), "batch_size": 60, "learning_rate": 1e-20}
    rates = history(fit(data(), mlp(), schedule=schedule, **options), "learning_rate")
    assert [rate / 1e-20 for rate in rates] == pytest.approx(factors)


def test_a_loss_that_blows_up_names_the_rate():
    with pytest.raises(TrainingError, match=r"became (NaN|infinite) in epoch \d.*rate of 1e\+06"):
        fit(data("v"), mlp(8), optimizer="sgd", learning_rate=1e6, epochs=5)


def test_start_from_keeps_the_weights_and_the_preprocessing():
    first = fit(data(), mlp(4), epochs=2)
    second = fit(data(seed=5), start_from=first, epochs=1, learning_rate=1e-9, seed=3)
    assert second.member.preprocessing == first.member.preprocessing
    assert weights(second) == pytest.approx(weights(first), abs=1e-6)
    with pytest.raises(OptionError, match="the one that the starting model was trained with"):
        fit(data(), mlp(5), start_from=first)


def test_start_from_knows_a_keras_network_by_its_settings_and_not_its_names():
    def network(rate):
        parts = [keras.layers.Dense(4), keras.layers.Dropout(rate), keras.layers.Dense(2)]
        return keras.Sequential([keras.Input((3,)), *parts]).to_json()

    earlier = dataclasses.replace(fit(data(), mlp(4), epochs=1).member, description=network(0.1))
    check_same_network(network(0.1), earlier)
    with pytest.raises(OptionError, match="received another"):
        check_same_network(network(0.2), earlier)


def test_a_keras_graph_is_known_by_its_wiring_and_its_types_too():
    def network(skipped=0, dtype="float32", loss=None):
        values = [keras.Input((3,))]
        for _ in range(3):
            values.append(keras.layers.Dense(3, dtype=dtype)(values[-1]))
        joined = keras.layers.Add()([values[skipped], values[-1]])
        model = keras.Model({values[0].name: values[0]}, keras.layers.Dense(2)(joined * 2))
        if loss:
            model.compile(loss=loss)
        return model.to_json()

    earlier = dataclasses.replace(fit(data(), mlp(4), epochs=1).member, description=network(1))
    check_same_network(network(1), earlier)
    assert essence(network(1, loss="mse")) == essence(earlier.description)
    for other in (network(2), network(1, "mixed_float16")):
        assert essence(other) != essence(earlier.description)
        with pytest.raises(OptionError, match="received another"):
            check_same_network(other, earlier)


def test_scores_follow_the_threshold_and_agree_with_evaluate():
    model, rows = fit(data(), mlp(4), epochs=2, threshold=0.45), table(seed=1)
    for overruled, threshold in ((None, 0.45), (0.55, 0.55)):
        answers = score(model, rows, threshold=overruled).answers
        assert answers.prediction == np.where(answers.value >= threshold, "yes", "no").tolist()
        found = evaluate(model, data(seed=1), threshold=overruled)
        assert found["accuracy"] == metrics.accuracy_score(rows["y"], answers.prediction)
        assert found["loss"] == pytest.approx(metrics.log_loss(rows["y"], answers.value), 1e-5)


def test_a_row_alone_scores_as_in_a_batch():
    model, rows = fit(data(), plain_network(), epochs=1), table()
    alone = score(model, {name: values[7:8] for name, values in rows.items()}).answers.outputs
    assert alone[0] == pytest.approx(score(model, rows).answers.outputs[7], abs=1e-6)


def test_class_weights_move_the_threshold_and_not_the_probabilities():
    rows = {"a": [0.0, 1.0] * 50, "y": ["yes"] * 10 + ["no"] * 90}
    options = {"epochs": 80, "batch_size": 100, "learning_rate": 0.1, "validation_share": 0}
    model = fit(records(rows, target="y"), mlp(), class_weights="yes: 19", **options)
    answers = score(model, rows).answers
    assert answers.value == pytest.approx(0.1, abs=0.01)
    assert set(answers.prediction) == {"yes"}


@pytest.mark.parametrize("element", ["uint8", "uint16", "float16", "float64"])
def test_an_autoencoder_scores_its_own_error(element):
    rows = {"x": [row.tobytes() for row in (np.arange(80).reshape(20, 4) % 7).astype(element)]}
    selection = {"task": "reconstruction", "roles": f"x: {element}[4]"}
    model = fit(records(rows, **selection), mlp(2), epochs=1)
    loss = evaluate(model, records(rows, chunk_rows=7, **selection))["loss"]
    assert score(model, rows).answers.value.mean() == pytest.approx(loss, 1e-5)


def test_a_row_too_large_to_measure_is_named():
    rows = table()
    rows["v"][41] = 1e30
    with pytest.raises(DataError, match="Row 42: its values are too large"):
        evaluate(fit(data("v"), mlp(), epochs=1), records(rows, chunk_rows=25, target="v"))


@pytest.mark.parametrize(
    ("target", "options", "complaint"),
    [
        ("y", {"optimizer": "adamm"}, 'Did you mean "adam"'),
        ("y", {"loss": "hinj"}, 'Loss "hinj" is unknown. Did you mean "hinge"'),
        ("v", {"loss": "hinge"}, "hinge does not suit the task"),
        ("v", {"monitor": "f1"}, "expected one of loss, mae, rmse, r2"),
        ("v", {"threshold": 0.5}, "expected a binary or multilabel task"),
        ("y", {"momentum": 0.5}, "momentum is an option of sgd"),
        ("y", {"patience": 2, "validation_share": 0}, "need validation rows"),
    ],
)
def test_a_bad_option_is_refused(target, options, complaint):
    with pytest.raises(OptionError, match=re.escape(complaint)):
        fit(data(target), mlp(), **options)


def test_no_rows_are_refused():
    with pytest.raises(DataError, match="no rows to train on"):
        fit(data(rows=0))


def test_a_label_outside_the_networks_classes_is_refused():
    rows = records({"a": np.arange(12.0), "y": [0, 1, 2] * 3 + [0, 7, 1]}, target="y")
    with pytest.raises(DataError, match=r'Field "y", row 11: .*received "?7'):
        fit(rows, mlp(4, sizes=[0, 3]))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert machine.allowed_cores(tmp_path) == cores


def test_asking_for_an_absent_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(OptionError, match="expected a GPU"):
        fit(data(), device="gpu")


@NETWORKS
@pytest.mark.gpu
def test_a_model_trained_on_a_gpu_scores_the_same_on_a_cpu(network):
    model = fit(data(), network, epochs=20, learning_rate=0.03)
    assert model.provenance.device.startswith("cuda")
    assert evaluate(model, data())["accuracy"] > 0.6
    on_gpu, on_cpu = (score(model, table(), device=d).answers.outputs for d in ("gpu", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, abs=1e-4)
