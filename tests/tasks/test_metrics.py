"""Our metrics against scikit-learn's, on predictions with many ties, whole and in parts."""

import numpy as np
import pytest
from sklearn import metrics

from hpcc_dl.errors import DataError
from hpcc_dl.records import serialization
from hpcc_dl.tasks import areas
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.metrics import Confusion, MetricSet, Outcomes
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel
from hpcc_dl.tasks.regression import Regression

ROWS = 200


def sent(state):
    return serialization.arrays_in(serialization.of_arrays(state.to_arrays()))[0]


@pytest.fixture(params=[False, True], ids=["even", "weighted"])
def weights(request):
    return np.random.default_rng(1).integers(0, 4, ROWS) / 2 if request.param else np.ones(ROWS)


@pytest.fixture(params=["whole", "added", "merged", "sent"])
def measured(request):
    """The parts are uneven: one is empty, and one is a single row whose weight may be 0."""

    def run(task, outputs, truth, weights):
        def empty():
            return MetricSet(task.metrics())

        rows, whole = Outcomes(outputs, truth, np.arange(len(truth)) / 7, weights), empty()
        cuts = [] if request.param == "whole" else [0, 1, 3, 150]
        for part in np.split(np.argsort(weights, kind="stable"), cuts):
            own = whole if request.param == "added" else empty()
            if len(part):
                own.add(Outcomes(*(values[part] for values in rows[:4])))
            if own is not whole:
                whole.merge(sent(own) if request.param == "sent" else own.to_arrays())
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


def in_shares(task, outputs, truth, weights, workers):
    """Each worker's state, for its own stretch of the rows."""
    for share in np.array_split(np.arange(len(truth)), workers):
        state = MetricSet(task.metrics())
        for rows in np.array_split(share, 1 + len(share) // 4_000):
            state.add(Outcomes(outputs[rows], truth[rows], weights[rows], weights[rows]))
        yield state


def merged(states):
    whole = next(states)
    for state in states:
        whole.merge(sent(state))
    return whole.result()


# Scores, from how strongly each row leans to the positive class, which is about normal.
SHAPES = {
    "even": lambda lean, random: 1 / (1 + np.exp(-lean)),
    "skewed": lambda lean, random: 1 / (1 + np.exp(40 - 5 * lean)),
    "saturated": lambda lean, random: 1 / (1 + np.exp(-15 - 3 * lean)),
    "clustered": lambda lean, random: 0.5 + 1e-6 * lean,
    "clusters among noise": lambda lean, random: np.choose(
        random.integers(3, size=len(lean)),
        [0.3 + 1e-5 * lean, 0.9 + 1e-7 * lean, random.random(len(lean))],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("rows", "order", "workers", "share"),
    [
        (600_000, "random", 2, 0.4),
        pytest.param(3_000_000, "score", 1, 0.4, marks=pytest.mark.long),
        pytest.param(3_000_000, "label", 7, 0.001, marks=pytest.mark.long),
    ],
)
def test_the_areas_of_many_rows_are_near_the_exact_ones(shape, rows, order, workers, share):
    random = np.random.default_rng(0)
    truth = (random.random(rows) < share).astype(int)
    scores = SHAPES[shape](random.normal(size=rows) + truth, random).astype(np.float32)
    weights = random.exponential(size=rows) if workers > 1 else np.ones(rows)
    places = np.argsort({"random": np.arange(rows), "score": scores, "label": truth}[order])
    outputs, task = np.column_stack([1 - scores, scores]), Binary([], ["a", "b"], [1.0, 1.0])

    found = merged(in_shares(task, outputs[places], truth[places], weights[places], workers))

    roc = metrics.roc_auc_score(truth, scores, sample_weight=weights)
    pr = metrics.average_precision_score(truth, scores, sample_weight=weights)
    assert [found["roc_auc"], found["pr_auc"]] == pytest.approx([roc, pr], abs=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("spread", [1e-4, 3], ids=["clustered", "skewed"])
def test_the_areas_of_two_thousand_classes_are_near_the_exact_ones(spread):
    random, rows, classes = np.random.default_rng(0), 40_000, 2_000
    truth = random.integers(classes, size=rows)
    outputs = random.standard_normal((rows, classes), np.float32)
    outputs[np.arange(rows), truth] += 2
    outputs = np.exp(spread * outputs, out=outputs)
    outputs /= outputs.sum(axis=1, keepdims=True)
    task = Multiclass([], list(map(str, range(classes))), [1.0] * classes)

    found = merged(in_shares(task, outputs, truth, np.ones(rows), 2))

    for name, exact in (("roc", metrics.roc_auc_score), ("pr", metrics.average_precision_score)):
        each = [exact(truth == n, outputs[:, n]) for n in range(0, classes, 5)]
        errors = np.array([row[f"{name}_auc"] for row in found["classes"][::5]]) - each
        assert abs(errors.mean()) < 1e-4
        assert abs(errors).max() < 1e-3


@pytest.mark.parametrize("shape", ["ties", "groups", "groups in turn"])
def test_the_bins_that_two_thousand_classes_get_follow_ties_and_groups(monkeypatch, shape):
    monkeypatch.setattr(areas, "_ROWS_KEPT", [areas._SCORES_KEPT // 2_000] * 2)
    monkeypatch.setattr(areas, "_BINS_OF_A_CLASS", [areas._BINS // 2_000] * 2)
    random, rows = np.random.default_rng(0), 200_000
    truth = (random.random(rows) < 0.05).astype(int)
    lean, groups = random.normal(size=rows) + 2 * truth, random.normal(size=40).repeat(rows // 40)
    logits = {
        "ties": lean.round(2),
        "groups": random.permutation(groups) + lean / 1_000,
        "groups in turn": groups + lean / 1_000,
    }[shape]
    scores = SHAPES["even"](logits, random).astype(np.float32)
    outputs, task = np.column_stack([1 - scores, scores]), Binary([], ["a", "b"], [1.0, 1.0])

    found = merged(in_shares(task, outputs, truth, np.ones(rows), 2))

    exact = [metrics.roc_auc_score(truth, scores), metrics.average_precision_score(truth, scores)]
    assert [found["roc_auc"], found["pr_auc"]] == pytest.approx(exact, abs=1e-4)


def test_a_state_stops_growing_with_the_rows():
    def size(rows):
        scores, truth = np.random.default_rng(0).random((2, rows))
        outputs, task = np.column_stack([1 - scores, scores]), Binary([], ["a", "b"], [1.0, 1.0])
        (state,) = in_shares(task, outputs, (truth < scores).astype(int), np.ones(rows), 1)
        return sum(part.nbytes for part in sent(state).values())

    assert size(3_000_000) < 1.2 * size(300_000)


def test_too_many_confusions_leave_the_commonest_and_a_cell_for_the_rest():
    actual, predicted = np.random.default_rng(0).integers(400, size=(2, 300_000))
    confusion = Confusion(list(map(str, range(400))), lambda outputs: outputs)
    for rows in np.split(np.arange(len(actual)), 10):
        confusion.add(Outcomes(predicted[rows], actual[rows], None, None))

    *cells, rest = confusion.result()["confusion"]

    matrix = metrics.confusion_matrix(actual, predicted)
    assert all(c["rows"] == matrix[int(c["actual"]), int(c["predicted"])] for c in cells)
    assert len(cells) == 100_000
    assert rest == {"actual": "", "predicted": "", "rows": np.sort(matrix, None)[:-100_000].sum()}
