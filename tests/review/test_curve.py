"""Lift, calibration, the curves and the best threshold."""

import numpy as np
import pytest
from scipy import stats
from sklearn import calibration, metrics

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.review import curve
from making import evaluate, fit, mlp, records, score
from reviewing import about, customers, merged, model_of, reordered, run, values

TABLE = customers(3_000)
TRUTH = TABLE["churned"]


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("workers", [1, 2])
def test_lift_and_calibration_agree_with_scikit_learn(workers):
    model = model_of("churned")
    value = values(model, TABLE)

    found = run("lift", [model], TABLE, workers)

    rows, order = found["deciles"], np.argsort(-value).reshape(10, -1)
    actual, predicted = calibration.calibration_curve(TRUTH, value, n_bins=10, strategy="quantile")
    gains = TRUTH[order].sum(axis=1).cumsum() / TRUTH.sum()
    assert column(rows, "rows") == [300] * 10
    for name, expected in {
        "actual": actual[::-1],
        "predicted": predicted[::-1],
        "minimum": value[order[:, -1]],
        "maximum": value[order[:, 0]],
        "lift": actual[::-1] / TRUTH.mean(),
        "gain": gains,
        "cumulative_lift": gains * 10 / np.arange(1, 11),
    }.items():
        assert column(rows, name) == pytest.approx(expected, rel=1e-5), name
    assert found["ks"] == pytest.approx(stats.ks_2samp(value[TRUTH], value[~TRUTH]).statistic)
    assert found["gini"] == pytest.approx(2 * metrics.roc_auc_score(TRUTH, value) - 1)


def test_ties_are_shared_out_and_a_weight_counts_as_so_many_rows():
    model, times = model_of("churned", "phoned"), (TABLE["share"] * 2).astype(int)
    repeated = reordered(TABLE, np.repeat(np.argsort(TRUTH), times[np.argsort(TRUTH)]))

    weighted = run("lift", [model], TABLE, 2, {"weight": "share"})
    plain = run("lift", [model], repeated)

    rates = [np.average(TRUTH, weights=times * (TABLE["phoned"] == own)) for own in (True, False)]
    assert column(weighted["deciles"], "actual")[::9] == pytest.approx(rates)
    assert column(weighted["deciles"], "gain") == pytest.approx(column(plain["deciles"], "gain"))
    area = metrics.roc_auc_score(TRUTH, TABLE["phoned"], sample_weight=times)
    assert weighted["gini"] == pytest.approx(2 * area - 1)


def test_more_scores_than_cells_give_close_figures_that_no_order_changes(monkeypatch):
    model = model_of("churned")
    exact, in_order = run("lift", [model], TABLE), np.argsort(values(model, TABLE))
    monkeypatch.setattr(curve, "_CELLS", 500)

    one, five = run("lift", [model], TABLE), run("lift", [model], reordered(TABLE, in_order), 5)

    assert five["deciles"] == about(one["deciles"])
    assert 0 < abs(one["gini"] - exact["gini"]) < 1e-3


def test_a_regression_s_gains_are_shares_of_its_total():
    model = model_of("spend")
    ranked = TABLE["spend"][np.argsort(-values(model, TABLE))]
    gains = np.append(0, ranked.cumsum() / ranked.sum())

    found = run("lift", [model], TABLE, 2, groups=4)
    signed = run("lift", [model], TABLE | {"spend": TABLE["spend"] - 100})

    assert column(found["deciles"], "gain") == pytest.approx(gains[750::750])
    assert found["gini"] == pytest.approx(2 * np.trapezoid(gains, dx=1 / 3_000) - 1, rel=1e-4)
    assert (found["ks"], signed["gini"], signed["deciles"][0]["lift"]) == (None, None, None)


def test_with_an_exposure_it_ranks_rates_and_has_evaluate_s_gini():
    years = np.random.default_rng(0).integers(1, 4, 3_000) / 2
    claims = np.random.default_rng(1).poisson(0.2 * years * np.exp(TABLE["usage"] / 2))
    table = {"usage": TABLE["usage"], "years": years, "claims": claims}
    model = fit(
        records(table, target="claims", exposure="years"), mlp(), epochs=3, learning_rate=0.1
    )
    order = np.argsort(-values(model, table) / years)
    top = np.interp(years.sum() / 10, years[order].cumsum(), claims[order].cumsum())

    found = run("lift", [model], table, 2)

    assert found["deciles"][0]["actual"] == pytest.approx(top / (years.sum() / 10), rel=1e-5)
    overall = np.mean(column(found["deciles"], "predicted"))
    assert overall == pytest.approx(values(model, table).sum() / years.sum(), rel=1e-5)
    assert found["gini"] == pytest.approx(evaluate(model, records(table))["gini"], abs=1e-3)


def test_the_curves_are_scikit_learn_s():
    scorer, value = (
        Scorer(model_of("churned"), EvaluateOptions()),
        values(model_of("churned"), TABLE),
    )

    def measure(data):
        found = curve.Curve(scorer.task)
        scorer.measure(data, also=[found.add])
        return found

    found = merged(measure, TABLE, 2)

    precision, recall, _ = metrics.precision_recall_curve(TRUTH, value)
    roc = metrics.roc_curve(TRUTH, value, drop_intermediate=False)[:2]
    assert np.array(found.roc(most=None)) == pytest.approx(np.array(roc))
    assert np.array(found.precision_recall(None)) == pytest.approx(
        np.array([recall, precision])[:, -2::-1]
    )
    assert len(found.roc()[0]) <= 200
    assert metrics.auc(*found.roc()) == pytest.approx(metrics.auc(*roc), abs=1e-3)


@pytest.mark.parametrize("features", ["usage, calls", "calls"])
@pytest.mark.parametrize(
    "goal",
    [
        {},
        {"metric": "accuracy"},
        {"metric": "balanced_accuracy"},
        {"precision": 0.35},
        {"recall": 0.8},
        {"false_positive_cost": 1, "false_negative_cost": 7},
        {"false_positive_cost": 1e9, "false_negative_cost": 1},
        {"false_positive_cost": 1, "false_negative_cost": 1e9},
    ],
)
def test_no_threshold_serves_a_goal_better_than_the_best(features, goal):
    model, weights = model_of("churned", features), TABLE["share"]
    value = values(model, TABLE)

    def merit(thresholds):
        chosen = value >= np.array(thresholds, np.float32)[:, None]
        hits, alarms = chosen @ (weights * TRUTH), chosen @ (weights * ~TRUTH)
        misses, rejections = weights @ TRUTH - hits, weights @ ~TRUTH - alarms
        precision, recall = hits / (hits + alarms).clip(1e-9), hits / (hits + misses)
        if "precision" in goal or "recall" in goal:
            return (
                recall * (precision >= 0.35) if "precision" in goal else precision * (recall >= 0.8)
            )
        if "false_positive_cost" in goal:
            return -alarms * goal["false_positive_cost"] - misses * goal["false_negative_cost"]
        return {
            "f1": 2 * hits / (2 * hits + alarms + misses),
            "accuracy": hits + rejections,
            "balanced_accuracy": recall + rejections / (rejections + alarms),
        }[goal.get("metric", "f1")]

    found = run("best threshold", [model], TABLE, 2, {"weight": "share"}, **goal)

    assert merit([found["threshold"]])[0] == pytest.approx(merit([*np.unique(value), 1]).max())
    then = evaluate(model, records(TABLE, weight="share"), threshold=found["threshold"])
    for name in ("precision", "recall", "f1", "accuracy"):
        assert found[name] == pytest.approx(then[name])


@pytest.mark.parametrize(
    ("target", "options", "truth"),
    [
        ("plan", {"label": "c"}, TABLE["plan"] == "c"),
        ("phoned, churned", {"label": "churned"}, TRUTH),
        ("phoned, churned", {"target": "churned"}, TRUTH),
    ],
)
def test_one_class_of_many_has_a_threshold_of_its_own(target, options, truth):
    model = model_of(target)

    found = run("best threshold", [model], TABLE, **options)

    chosen = score(model, TABLE).answers.outputs[:, -1] >= found["threshold"]
    assert found["f1"] == pytest.approx(metrics.f1_score(truth, chosen))


@pytest.mark.parametrize(
    ("target", "truth", "options", "error"),
    [
        ("spend", TRUTH, {}, "Expected a classifier"),
        ("plan", TRUTH, {}, "label: expected the class .* It has: a, b, c"),
        ("churned", TRUTH & False, {}, "all are negative"),
        ("churned", ~TABLE["phoned"], {"precision": 0.99}, "precision: expected at most 0.4"),
        ("churned", TRUTH, {"precision": 0.5, "recall": 0.5}, "received precision and recall"),
        ("churned", TRUTH, {"false_positive_cost": 2}, "costs of both"),
    ],
)
def test_a_threshold_that_cannot_be_found_is_refused(target, truth, options, error):
    with pytest.raises(DeepLearningError, match=error):
        run("best threshold", [model_of(target, "calls")], TABLE | {"churned": truth}, **options)
