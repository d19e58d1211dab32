"""The learners, under the real ML_Core bundle."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from ecl.harness.workunits import CHECKOUT

EXAMPLE = re.search(r"```text\n(.*?)```", (CHECKOUT / "docs/moving.md").read_text(), re.S)[1]
# The two work items have opposite rules, so one model cannot serve both.
CELLS = """
REAL at(UNSIGNED id, UNSIGNED number) := TRANSFER(HASHMD5(id, number), UNSIGNED4) % 1000 / 500 - 1;
grid(UNSIGNED width) := DATASET(600 * width, TRANSFORM(Types.NumericField,
    SELF.wi := IF(COUNTER % 2 = 0, 1, 4), SELF.id := 7 * ((COUNTER - 1) DIV 2 % 300 + 1),
    SELF.number := 10 * ((COUNTER - 1) DIV 600 + 1), SELF.value := at(SELF.id, SELF.number)));
REAL signal(Types.NumericField c) := IF(c.wi = 1, 1, -1) * (at(c.id, 10) - at(c.id, 20));
x := grid(2);
y := PROJECT(grid(1), TRANSFORM(Types.DiscreteField,
    SELF.number := 1, SELF.value := IF(signal(LEFT) > 0, 70, -3), SELF := LEFT));
amounts := PROJECT(grid(1), TRANSFORM(Types.NumericField,
    SELF.number := 1, SELF.value := 500 + 100 * signal(LEFT), SELF := LEFT));
trainX := x(id <= 1400); trainY := y(id <= 1400); testX := x(id > 1400); testY := y(id > 1400);
"""
IMPORTS = "".join(re.findall("IMPORT .*\n", EXAMPLE))


@pytest.fixture(scope="module")
def ml_core():
    if named := os.environ.get("HPCC_DL_TEST_ML_CORE"):
        return Path(named)
    if shutil.which("eclcc"):
        paths = subprocess.run(["eclcc", "-showpaths"], capture_output=True, text=True, check=True)
        bundles = Path(re.search(r"ECLCC_ECLBUNDLE_PATH=(.*)", paths.stdout)[1])
        for found in sorted(bundles.glob("_versions/ML_Core/*/ML_Core"), reverse=True):
            return found
    pytest.skip("ML_Core is not installed, and HPCC_DL_TEST_ML_CORE names no checkout of it")


@pytest.fixture(scope="module")
def run(ml_core, site, tmp_path_factory):
    """ML_Core is on the path of these programs alone, so the other tests do without it."""
    folder = tmp_path_factory.mktemp("ml_core")
    shutil.copytree(ml_core, folder / "ML_Core", ignore=shutil.ignore_patterns(".*"))
    return lambda program, target="thor": site.attempt(
        IMPORTS + CELLS + program, target, f"-I{folder}"
    )


def column(rows, name, wi):
    return [row[name] for row in sorted(rows, key=lambda row: row.get("id", 0)) if row["wi"] == wi]


def trainings(workunit):
    return sum("DeepLearning: Work item" in line for line in workunit.messages("Info"))


def never_trained_on(workunit):
    listed = re.findall("are ignored: (.*)", "\n".join(workunit.messages("Warning")))
    return sorted(map(int, re.findall(r"\d+", " ".join(listed))))


def test_ml_cores_analysis_and_cross_validation_run_on_the_learners(run):
    workunit = run(
        re.sub("IMPORT .*", "", EXAMPLE)
        + """
        OUTPUT(testY, ALL, NAMED('actual'));
        OUTPUT(learner.Classify(learner.GetModel(trainX, trainY), testX), ALL, NAMED('classes'));

        // Each row has an independent of its own, so a warning names it unless it was trained on.
        few := amounts(wi = 1, id <= 7 * 30);
        marks := PROJECT(few, TRANSFORM(Types.NumericField, SELF.number := LEFT.id, SELF := LEFT));
        regressor := learners.regressor(model.mlp([4]), epochs := 1);
        markedFolds := ML_Core.CrossValidation.NFoldCV(regressor, marks, few, 2);
        OUTPUT(markedFolds.Accuracy, NAMED('regression'));
        """
    )
    assert not workunit.failed, workunit.text
    for wi in (1, 4):
        actual, classes = (column(workunit[name], "value", wi) for name in ("actual", "classes"))
        accuracy = metrics.accuracy_score(actual, classes)
        assert accuracy > 0.9
        assert column(workunit["accuracy"], "raw_accuracy", wi) == [pytest.approx(accuracy)]
        assert column(workunit["crossValidated"], "reccnt", wi) == [200]
        assert column(workunit["crossValidated"], "raw_accuracy", wi)[0] > 0.9
    assert workunit["regression"][0]["rmse"] > 0
    assert never_trained_on(workunit) == list(range(7, 7 * 31, 7))
    assert trainings(workunit) == 2 + 2 * 3 + 2


@pytest.mark.long
@pytest.mark.parametrize("target", ["thor", "hthor"])
def test_a_model_in_a_text_file_gives_the_figures_of_scikit_learn(run, target):
    workunit = run(
        f"""
        network := model.mlp([16], dropout := 0);
        classifier := learners.classifier(network, epochs := 20, learningRate := 0.02);
        regressor := learners.regressor(network, epochs := 20, learningRate := 0.02);
        chooser := classifier.GetModel(trainX, trainY);
        scores := classifier.GetClassProbs(chooser, testX);
        kept := DATASET('~learnt::{target}', Types.Layout_Model2, XML('Dataset/Row'));
        SEQUENTIAL(
            OUTPUT(regressor.GetModel(trainX, amounts(id <= 1400)),, '~learnt::{target}', XML),
            PARALLEL(
                OUTPUT(regressor.Predict(kept, testX), ALL, NAMED('predicted')),
                OUTPUT(amounts(id > 1400), ALL, NAMED('amounts')),
                OUTPUT(regressor.Accuracy(kept, amounts(id > 1400), testX), NAMED('fit')),
                OUTPUT(testY, ALL, NAMED('actual')),
                OUTPUT(scores(class = 70), ALL, NAMED('scores')),
                OUTPUT(ML_Core.Analysis.Classification.AUC(scores, testY)(class = 70), NAMED('auc')),
                OUTPUT(classifier.AccuracyByClass(chooser, testY, testX)(class = 70), NAMED('byClass')),
                OUTPUT(classifier.ConfusionMatrix(chooser, testY, testX), NAMED('confusion'))));
        """,
        target,
    )
    assert not workunit.failed, workunit.text
    for wi in (1, 4):
        r2 = metrics.r2_score(*(column(workunit[n], "value", wi) for n in ("amounts", "predicted")))
        assert r2 > 0.95
        assert column(workunit["fit"], "r2", wi) == [pytest.approx(r2)]
        actual = np.array(column(workunit["actual"], "value", wi)) == 70
        scores = np.array(column(workunit["scores"], "prob", wi))
        auc = metrics.roc_auc_score(actual, scores)
        assert auc > 0.95
        assert column(workunit["auc"], "auc", wi) == [pytest.approx(auc)]
        recall = metrics.recall_score(actual, scores >= 0.5)
        assert column(workunit["byClass"], "recall", wi) == [pytest.approx(recall)]
        assert sum(column(workunit["confusion"], "occurs", wi)) == 100


@pytest.mark.long
def test_a_learner_takes_a_recipe(run):
    workunit = run("""
        learner := learners.regressor(model.mlp([8]), epochs := 30, learningRate := 0.02,
            optimizer := 'adamw', weightDecay := 40, clipNorm := 1, warmup := 0.1, weightAverage := 0.5);
        predicted := learner.Predict(learner.GetModel(x(wi = 1), amounts(wi = 1)), x(wi = 1));
        OUTPUT(SQRT(VARIANCE(predicted, value) / VARIANCE(amounts(wi = 1), value)), NAMED('spread'));
        """)
    assert not workunit.failed, workunit.text
    assert workunit["spread"] < 0.1  # so strong a decay leaves little but the bias


@pytest.mark.long
def test_a_learner_can_skip_an_outlier(run):
    workunit = run("""
        spoilt := PROJECT(amounts(wi = 1), TRANSFORM(Types.NumericField,
            SELF.value := IF(LEFT.id = 7, 1.0e9, LEFT.value), SELF := LEFT));
        learner := learners.regressor(model.mlp([4]), epochs := 1, badRows := 'skip');
        OUTPUT(COUNT(learner.GetModel(x(wi = 1), spoilt)));
        """)
    assert "Skipped 1 bad row" in "".join(workunit.messages("Warning")), workunit.error


@pytest.mark.long
def test_a_fault_in_one_work_item_fails_the_workunit_by_name(run):
    workunit = run("""
        learner := learners.classifier(model.mlp([4]), epochs := 1);
        OUTPUT(learner.Classify(learner.GetModel(trainX, trainY(wi = 1)), testX));
        """)
    assert "Work item 4: expected independents and dependents" in workunit.error
