"""Each task's baseline, against scikit-learn's dummy models."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.counts import Poisson
from hpcc_dl.tasks.metrics import Outcomes
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel
from hpcc_dl.tasks.regression import Regression

RNG, ROWS = np.random.default_rng(0), 300
WEIGHTS = RNG.uniform(0, 2, ROWS)
WEIGHED = {"sample_weight": WEIGHTS}


def baseline(task, targets, **more):
    """From two workers' states."""
    rows = Outcomes(RNG.random((ROWS, task.width)), targets, np.zeros(ROWS), WEIGHTS, **more)
    first, second = task.baseline(), task.baseline()
    first.add(rows.at(np.arange(100)))
    second.add(rows.at(np.arange(100, ROWS)))
    first.merge(second.to_arrays())
    return {name: value for name, value in first.result().items() if name != "rows"}


def of_decisions(truth, chosen, average):
    figures = metrics.precision_recall_fscore_support(
        truth, chosen, average=average, zero_division=0, **WEIGHED
    )
    named = dict(zip(("precision", "recall", "f1"), figures, strict=False))
    return named | {"accuracy": metrics.accuracy_score(truth, chosen, **WEIGHED), "roc_auc": 0.5}


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.3, 0.7], [0.2, 0.5, 0.3]])
def test_a_classifier_s_is_the_prior(shares):
    truth, width = RNG.choice(len(shares), ROWS, p=shares), len(shares)
    dummy = DummyClassifier().fit(truth, truth, WEIGHTS)
    given = dummy.predict_proba(truth)
    task = (Binary if width == 2 else Multiclass)([], list("abc")[:width], [1.0] * width)

    expected = of_decisions(truth, dummy.predict(truth), "binary" if width == 2 else "macro")
    scores = given[:, 1] if width == 2 else given
    expected["pr_auc"] = metrics.average_precision_score(truth, scores, **WEIGHED)
    expected["loss"] = metrics.log_loss(truth, given, **WEIGHED)
    assert baseline(task, truth) == pytest.approx(expected)


def test_that_of_several_labels_chooses_none():
    truth = RNG.random((ROWS, 2)) < [0.2, 0.4]
    given = np.tile(np.average(truth, 0, WEIGHTS), (ROWS, 1))

    expected = of_decisions(truth, np.zeros_like(truth), "macro")
    expected["pr_auc"] = metrics.average_precision_score(truth, given, **WEIGHED)
    pairs = zip(truth.T, given.T, strict=True)
    expected["loss"] = np.mean([metrics.log_loss(*pair, **WEIGHED) for pair in pairs])
    assert baseline(Multilabel([], ["a", "b"]), truth) == pytest.approx(expected)


def test_a_regression_s_is_training_s_mean_and_an_imported_one_s_is_the_rows():
    truth, task = RNG.normal(110, 20, (ROWS, 1)), Regression([], [100.0], [25.0])

    def expected(answer):
        given = np.full(ROWS, answer)
        return {
            "loss": metrics.mean_squared_error(truth, given, **WEIGHED) / 25**2,
            "mae": metrics.mean_absolute_error(truth, given, **WEIGHED),
            "rmse": metrics.root_mean_squared_error(truth, given, **WEIGHED),
            "r2": metrics.r2_score(truth, given, **WEIGHED),
        }

    assert baseline(task, (truth - 100) / 25) == pytest.approx(expected(100))
    own = expected(np.average(truth[:, 0], weights=WEIGHTS)) | {"loss": None, "mae": None}
    assert baseline(task.unscaled(), truth) == pytest.approx(own)


def test_a_count_s_is_training_s_rate_times_the_exposure():
    years = RNG.uniform(0.1, 1, ROWS)
    claims, task = RNG.poisson(years), Poisson([], [0.0], [0.4], 1.0, mean_exposure=0.5)

    found = baseline(task, claims[:, None] / 0.4, exposures=years / 0.5)

    expected = metrics.mean_poisson_deviance(claims, 0.8 * years, **WEIGHED)
    assert (found["deviance"], found["gini"]) == pytest.approx((expected, 0), abs=1e-9)
