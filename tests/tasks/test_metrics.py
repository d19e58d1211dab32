"""Our metrics against scikit-learn's, on predictions with many ties."""

import numpy as np
import pytest
from sklearn import metrics

from hpcc_dl.tasks.metrics import Outcomes, measure
from hpcc_dl.tasks.targets import Classes, Labels, Values

ROWS = 200


@pytest.fixture(params=[False, True], ids=["even", "weighted"])
def weights(request):
    return np.random.default_rng(1).integers(0, 4, ROWS) / 2 if request.param else np.ones(ROWS)


def measured(target, outputs, truth, weights):
    return measure(target, Outcomes(outputs, truth, np.zeros(len(truth)), weights))


def assert_decisions(found, truth, chosen, weights, average):
    expected = metrics.precision_recall_fscore_support(
        truth, chosen, average=average, sample_weight=weights, zero_division=0
    )
    assert [found["precision"], found["recall"], found["f1"]] == pytest.approx(expected[:3])
    accuracy = metrics.accuracy_score(truth, chosen, sample_weight=weights)
    assert found["accuracy"] == pytest.approx(accuracy)


def assert_areas(found, truth, scores, weights):
    roc = metrics.roc_auc_score(truth, scores, sample_weight=weights)
    pr = metrics.average_precision_score(truth, scores, sample_weight=weights)
    assert [found["roc_auc"], found["pr_auc"]] == pytest.approx([roc, pr])


def test_binary(weights):
    random = np.random.default_rng(0)
    scores = random.random(ROWS).round(1)
    truth = (random.random(ROWS) < scores).astype(int)
    target = Classes([], ["no", "yes"], [1.0, 1.0], threshold=0.3)
    found = measured(target, np.column_stack([1 - scores, scores]), truth, weights)
    assert_decisions(found, truth, scores >= 0.3, weights, "binary")
    assert_areas(found, truth, scores, weights)


def test_multiclass_with_one_class_only_predicted_and_one_absent(weights):
    random = np.random.default_rng(0)
    scores, truth = (
        random.random((ROWS, 5)).round(1) * [1, 1, 1, 1, 0],
        random.integers(3, size=ROWS),
    )
    found = measured(Classes([], list("01234"), [1.0] * 5), scores, truth, weights)
    assert_decisions(found, truth, scores.argmax(1), weights, "macro")
    assert_areas(found, np.eye(3)[truth], scores[:, :3], weights)
    matrix = np.zeros((4, 4))
    for cell in found["confusion"]:
        matrix[int(cell["actual"]), int(cell["predicted"])] = cell["rows"]
    assert (matrix == metrics.confusion_matrix(truth, scores.argmax(1))).all()
    each = metrics.f1_score(truth, scores.argmax(1), average=None, sample_weight=weights)
    assert [row["f1"] for row in found["classes"]] == pytest.approx([*each, 0])


def test_multilabel_with_an_absent_label(weights):
    random = np.random.default_rng(0)
    scores = random.random((ROWS, 3)).round(1)
    truth = random.random((ROWS, 3)) < scores * [1, 1, 0]
    found = measured(Labels([], list("abc")), scores, truth, weights)
    assert_decisions(found, truth, scores >= 0.5, weights, "macro")
    assert_areas(found, truth[:, :2], scores[:, :2], weights)


def test_regression_in_the_targets_own_units_with_a_constant_output(weights):
    outputs, truth = np.random.default_rng(0).normal(size=(2, ROWS, 3))
    truth[:, 2], means, deviations = 0, [5.0, -100.0, 0.0], [2.0, 30.0, 1.0]
    found = measured(Values([], means, deviations), outputs, truth, weights)
    pair = truth * deviations + means, outputs * deviations + means
    functions = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
    expected = [function(*pair, sample_weight=weights) for function in functions]
    assert [found["mae"], found["rmse"], found["r2"]] == pytest.approx(expected)


def test_what_one_row_leaves_undefined_is_none():
    classes, values = Classes([], ["a", "b"], [1.0, 1.0]), Values([], [0.0], [1.0])
    assert measured(classes, np.array([[0.2, 0.8]]), np.array([1]), np.ones(1))["roc_auc"] is None
    assert measured(values, np.zeros((1, 1)), np.ones((1, 1)), np.ones(1))["r2"] is None
