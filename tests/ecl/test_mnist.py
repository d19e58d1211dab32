"""From sprayed digits to predictions, through the installed bundle."""

import re
import sys
from pathlib import Path

import pytest

from ecl.harness.workunits import CHECKOUT
from hpcc_dl.models.model import from_bytes

TRAIN = """
network := model.mlp([64], ['relu', 'softmax'], [784, 10]);
digits := Datasets.mnist.testRecords;
"""
COUNTED = """
predicted := model.predict(trained, digits);
OUTPUT(predicted, ALL, NAMED('predicted'));
OUTPUT(digits, {label}, ALL, NAMED('labels'));
OUTPUT(model.test(trained, Datasets.mnist.LoadTestData()), NAMED('test'));
"""
OLD_STYLE = """
IMPORT Datasets;
IMPORT Datasets.data_types AS dt;
IMPORT model, train, layers;
optimizer := DATASET([{'Model', 'RMSprop'}, {'LR', '0.001'}, {'momentum', '0.5'}, {'decay', '0.0'},
                      {'nesterov', 'False'}, {'rho', '0.9'}, {'epsilon', 'None'}, {'beta_1', '0.9'},
                      {'beta_2', '0.999'}, {'amsgrad', 'false'}, {'schedule_decay', '0.004'},
                      {'loss_function', 'categorical_crossentropy'}], dt.optimizerRec);
parameters := DATASET([{'batch_size', 128}, {'epochs', 1}], dt.parameterRec);
shape := [28, 28, 1];
edges := layers.Conv2D(model.init(), 'relu', 4, [3, 3], shape);
network := model.add.dense(model.add.flatten(model.add.MaxPooling2D(edges, [2, 2])), 'softmax', 10);
both := Datasets.mnist.LoadData(shape);
trained := train.train(network, optimizer, parameters, both.train) : PERSIST('~tests::old_style');
OUTPUT(trained.performanceMetrics, NAMED('metrics'));
OUTPUT(trained.validationRows, NAMED('held_out'));
OUTPUT(train.test(trained, both.test), NAMED('test'));
OUTPUT(train.predict(trained, GLOBAL(CHOOSEN(Datasets.mnist.testRecords, 5), FEW)), NAMED('predicted'));
"""


def accuracy_in(line):
    return float(re.fullmatch(r"Test Loss: [\d.]+ \| Test Accuracy: ([\d.]+)", line)[1])


def classes_in(rows):
    assert all(sorted(row["class"]) == [0] * 9 + [1] for row in rows)
    return [row["class"].index(1) for row in rows]


@pytest.mark.parametrize("target", [pytest.param("hthor", marks=pytest.mark.long), "thor", "roxie"])
def test_the_mlp_example_learns_the_digits(site, target):
    workunit = site.run(CHECKOUT / "examples/mnist_mlp.ecl", target, epochs=1)

    assert accuracy_in(workunit["test"]) > 0.93
    assert classes_in(workunit["predictions"])[:5] == [7, 2, 1, 0, 4]
    assert workunit.trainings == 1
    assert any("on 54,001 rows, with 5,999 for" in line for line in workunit.messages("Info"))


@pytest.mark.parametrize("target", [pytest.param("hthor", marks=pytest.mark.long), "thor"])
def test_a_persisted_and_a_saved_model_predict_the_same_without_training(site, target):
    persisted = f"""{TRAIN}
        trained := model.fit(network, Datasets.mnist.LoadTrainData(), epochs := 1)
            : PERSIST('~tests::persisted_{target}');
        OUTPUT(trained.performanceMetrics, NAMED('metrics'));
        OUTPUT(trained.history, NAMED('history'));
        OUTPUT(trained.device, NAMED('device'));
        {COUNTED}"""

    first = site.run(persisted + f"model.save(trained, '~tests::saved_{target}');", target)
    again = site.run(persisted, target)
    loaded = site.run(f"{TRAIN} trained := model.load('~tests::saved_{target}'); {COUNTED}", target)

    assert (first.trainings, again.trainings, loaded.trainings) == (1, 0, 0)
    labels = [row["label"] for row in first["labels"]]
    pairs = zip(classes_in(first["predicted"]), labels, strict=True)
    assert (
        sum(guess == label for guess, label in pairs) / 10_000 == accuracy_in(first["test"]) > 0.85
    )
    assert first["predicted"] == again["predicted"] == loaded["predicted"]
    assert first["metrics"] == again["metrics"]
    assert [row["epoch"] for row in first["history"]] == [1]
    assert first["device"].startswith(("cpu", "cuda"))


@pytest.mark.long
def test_two_workers_train_the_model_that_one_does(site):
    program = f"""{TRAIN}
        trained := model.fit(network, Datasets.mnist.LoadTestData(), epochs := 1, seed := 3);
        OUTPUT(trained.performanceMetrics, NAMED('metrics'));
        OUTPUT(trained.trainingRows + trained.validationRows, NAMED('seen'));"""

    on_one, on_two = site.run(program, "hthor"), site.run(program, "thor")

    assert on_two["seen"] == 10_000
    assert on_two["metrics"] == on_one["metrics"]


def test_a_program_for_the_older_bundle_runs_with_the_ecl_folder_on_its_include_path(
    site, tmp_path
):
    (tmp_path / "old_style.ecl").write_text(OLD_STYLE)

    workunit = site.run(tmp_path / "old_style.ecl", "thor", "-I", str(CHECKOUT / "ECL"))

    figures = r"Accuracy: \S+ \| Loss: \S+ \| Validation Accuracy: \S+ \| Validation Loss: \S+"
    assert re.fullmatch(figures, workunit["metrics"])
    assert workunit["held_out"] == 12_000
    assert accuracy_in(workunit["test"]) > 0.85
    assert classes_in(workunit["predicted"]) == [7, 2, 1, 0, 4]


def test_stored_prepared_data_validates_and_warm_starts_a_model(site):
    site.run("OUTPUT(Datasets.mnist.LoadTestData(), , '~tests::prepared');")

    workunit = site.run(
        f"""{TRAIN}
        prepared := DATASET('~tests::prepared', Datasets.data_types.np, THOR);
        held := Datasets.mnist.makeNumpy(CHOOSEN(Datasets.mnist.trainRecords, 500));
        begun := model.fit(network, prepared, held, epochs := 1);
        further := model.fit(network, SORT(prepared, -ordinal), held, begun, epochs := 1);
        OUTPUT(begun.history & further.history, NAMED('history'));
        OUTPUT([further.trainingRows, further.validationRows], NAMED('counts'));"""
    )

    begun, further = workunit["history"]
    assert further["loss"] < 0.7 * begun["loss"]
    assert workunit["counts"] == [10_000, 500]


def test_a_recipe_reaches_the_model_and_the_folds(site):
    recipe = """weightDecay := 0.1, clipNorm := 2, warmup := 0.5, labelSmoothing := 0.3,
                weightAverage := 0.6"""
    workunit = site.run(
        f"""IMPORT tune FROM DeepLearning.ECL;{TRAIN}
        some := Datasets.mnist.makeNumpy(CHOOSEN(digits, 1000));
        trained := model.fit(network, some, epochs := 4, optimizer := 'muon',
                             learningRate := 0.02, {recipe});
        OUTPUT(SORT(trained.parts, part), NAMED('parts'));
        OUTPUT(trained.history, NAMED('history'));
        OUTPUT(tune.crossValidate(network, some, folds := 2, epochs := 4, optimizer := 'adamw',
                                  learningRate := 0.01, {recipe}), NAMED('folds'));"""
    )

    stored = bytes.fromhex("".join(str(part["bytes"]) for part in workunit["parts"]))
    options = from_bytes(stored).provenance.options
    names = ("weight_decay", "clip_norm", "warmup", "label_smoothing", "weight_average")
    assert [options[name] for name in ("optimizer", *names)] == ["muon", 0.1, 2, 0.5, 0.3, 0.6]
    rates = [epoch["learningrate"] for epoch in workunit["history"]]
    assert rates[0] < rates[1] > rates[2]
    # No loss can be less than the entropy of its targets, which are 0.73 and nine of 0.03.
    assert min(workunit["history"][-1][name] for name in ("loss", "validationloss")) > 1.17
    assert min(fold["accuracy"] for fold in workunit["folds"]) > 0.75


def test_spraying_replaces_its_own_files_and_nobody_elses(site, tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"bostonhousing_{split}.csv").write_text("1,2\n3,4\n")
    remove = ("dfuplus", "action=remove", "server=.")
    spray = ("--to", tmp_path, "--from", tmp_path)
    site.run(
        "OUTPUT(DATASET([{'mine'}], {STRING note}), , '~bostonhousing::train', OVERWRITE);", "hthor"
    )

    refused = site.cluster.run(
        *(Path(sys.executable).with_name("hpcc-dl"), "datasets", "spray", "bostonhousing"),
        *("--drop-zone", site.cluster.drop_zone, *spray),
    )

    assert refused.returncode == 1
    assert '"bostonhousing::train" is already there' in refused.stderr
    for split in ("train", "test"):
        site.check(*remove, f"name=bostonhousing::{split}")
    for _ in range(2):
        site.spray("bostonhousing", *spray)
    for split in ("train", "test"):
        site.check(*remove, f"name=bostonhousing::{split}")
