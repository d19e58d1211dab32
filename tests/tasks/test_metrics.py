"""Our metrics against scikit-learn's, on predictions with many ties, whole and in parts."""

import numpy as np
import pytest
from sklearn import metrics

from hpcc_dl.errors import DataError
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.metrics import MetricSet, Outcomes
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel
from hpcc_dl.tasks.regression import Regression

ROWS = 200


@pytest.fixture(params=[False, True], ids=["even", "weighted"])
def weights(request):
    return np.random.default_rng(1).integers(0, 4, ROWS) / 2 if request.param else np.ones(ROWS)


@pytest.fixture(params=["whole", "added", "merged", "sent"])
def measured(request):
    """The parts are uneven: one is empty, and one is a single row whose weight may be 0."""

    def run(task, outputs, truth, weights):
        def empty():
            return MetricSet(task.metrics(ranking=True))

        rows, whole = Outcomes(outputs, truth, np.arange(len(truth)) / 7, weights), empty()
        cuts = [] if request.param == "whole" else [0, 1, 3, 150]
        for part in np.split(np.argsort(weights, kind="stable"), cuts):
            own = whole if request.param == "added" else empty()
            if len(part):
                own.add(Outcomes(*(values[part] for values in rows)))
            if own is not whole:
                whole.merge(empty().load(own.to_bytes()) if request.param == "sent" else own)
        found = whole.result()
        assert found["rows"] == len(truth)
        assert found["loss"] == pytest.approx(np.average(rows.losses, weights=weights))
        return found

    return run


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


def test_binary(measured, weights):
    random = np.random.default_rng(0)
    scores = random.random(ROWS).round(1)
    truth = (random.random(ROWS) < scores).astype(int)
    task = Binary([], ["no", "yes"], [1.0, 1.0], threshold=0.3)
    found = measured(task, np.column_stack([1 - scores, scores]), truth, weights)
    assert_decisions(found, truth, scores >= 0.3, weights, "binary")
    assert_areas(found, truth, scores, weights)


def test_multiclass_with_one_class_only_predicted_and_one_absent(measured, weights):
    random = np.random.default_rng(0)
    scores, truth = (
        random.random((ROWS, 5)).round(1) * [1, 1, 1, 1, 0],
        random.integers(3, size=ROWS),
    )
    found = measured(Multiclass([], list("01234"), [1.0] * 5), scores, truth, weights)
    assert_decisions(found, truth, scores.argmax(1), weights, "macro")
    assert_areas(found, np.eye(3)[truth], scores[:, :3], weights)
    matrix = np.zeros((4, 4))
    for cell in found["confusion"]:
        matrix[int(cell["actual"]), int(cell["predicted"])] = cell["rows"]
    assert (matrix == metrics.confusion_matrix(truth, scores.argmax(1))).all()
    each = metrics.f1_score(truth, scores.argmax(1), average=None, sample_weight=weights)
    assert [row["f1"] for row in found["classes"]] == pytest.approx([*each, 0])


def test_multilabel_with_an_absent_label(measured, weights):
    random = np.random.default_rng(0)
    scores = random.random((ROWS, 3)).round(1)
    truth = random.random((ROWS, 3)) < scores * [1, 1, 0]
    found = measured(Multilabel([], list("abc")), scores, truth, weights)
    assert_decisions(found, truth, scores >= 0.5, weights, "macro")
    assert_areas(found, truth[:, :2], scores[:, :2], weights)


def test_regression_in_the_targets_own_units_with_a_constant_output(measured, weights):
    outputs, truth = np.random.default_rng(0).normal(size=(2, ROWS, 3))
    truth[:, 2], means, deviations = 0, [5.0, -100.0, 0.0], [2.0, 30.0, 1.0]
    found = measured(Regression([], means, deviations), outputs, truth, weights)
    pair = truth * deviations + means, outputs * deviations + means
    functions = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
    expected = [function(*pair, sample_weight=weights) for function in functions]
    assert [found["mae"], found["rmse"], found["r2"]] == pytest.approx(expected)


def test_what_one_row_leaves_undefined_is_none(measured):
    classes, values = Binary([], ["a", "b"], [1.0, 1.0]), Regression([], [0.0], [1.0])
    assert measured(classes, np.array([[0.2, 0.8]]), np.array([1]), np.ones(1))["roc_auc"] is None
    assert measured(values, np.zeros((1, 1)), np.ones((1, 1)), np.ones(1))["r2"] is None


def test_a_small_spread_far_from_zero_survives_merging(measured, weights):
    outputs, truth = 1e9 + np.random.default_rng(0).normal(size=(2, ROWS, 1))
    found = measured(Regression([], [0.0], [1.0]), outputs, truth, weights)
    assert found["r2"] == pytest.approx(metrics.r2_score(truth, outputs, sample_weight=weights))


def test_rows_that_all_weigh_nothing_are_refused(measured):
    with pytest.raises(DataError, match="every one has a weight of 0"):
        measured(Regression([], [0.0], [1.0]), np.ones((5, 1)), np.ones((5, 1)), np.zeros(5))


def test_a_state_without_ranking_does_not_grow_with_the_rows():
    state, sizes = MetricSet(Binary([], ["a", "b"], [1.0, 1.0]).metrics(ranking=False)), set()
    for _ in range(3):
        state.add(Outcomes(np.eye(2), np.arange(2), np.zeros(2), np.ones(2)))
        sizes.add(len(state.to_bytes()))
    assert len(sizes) == 1
