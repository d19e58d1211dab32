"""model.evaluateBy, lift, bestThreshold and compare, on Thor's two workers and on hThor's one."""

import numpy as np
import pytest
from scipy import stats
from sklearn import calibration, metrics

from reviewing import about

TRAINING = """
layout := {UNSIGNED4 id, REAL8 size, REAL8 noise, UTF8 region, UNSIGNED4 joined, UNSIGNED1 weight, BOOLEAN isLarge};
made := DATASET(600, TRANSFORM(layout,
    SELF.id := COUNTER, SELF.size := COUNTER / 600, SELF.noise := HASH32(COUNTER) % 1000,
    SELF.region := CHOOSE(COUNTER % 4, U8'Zürich "old"', U8'north', U8'north', IF(COUNTER % 40 = 0, U8'rare', U8'')),
    SELF.joined := 20240101 + (COUNTER - 1) DIV 100 * 100 + COUNTER % 28, SELF.weight := COUNTER % 3,
    SELF.isLarge := COUNTER + HASH32(COUNTER, 1) % 400 > 500));
OUTPUT(made, , '~review::rows', OVERWRITE);
trained(DATASET(Datasets.data_types.np) prepared) := model.fit(model.mlp([]), prepared, epochs := 5, learningRate := 0.1);
model.save(trained(Datasets.fromRecords(made, 'isLarge', features := 'noise')), '~review::weak');
model.save(trained(Datasets.fromRecords(made, 'isLarge', features := 'size, noise')), '~review::strong');
"""
MEASURING = (
    TRAINING.splitlines()[1]
    + """
every := DATASET('~review::rows', layout, THOR);
weak := model.load('~review::weak');
strong := model.load('~review::strong');
plain := Datasets.fromRecords(every, 'isLarge');
weighted := Datasets.fromRecords(every, 'isLarge', weight := 'weight');
OUTPUT(model.evaluateBy(strong, weighted, 'region', most := 2), NAMED('regions'));
OUTPUT(model.evaluateBy(strong, plain, 'joined', most := 2), NAMED('quarters'));
OUTPUT(model.lift(strong, plain), NAMED('deciles'));
OUTPUT(model.bestThreshold(strong, plain, falsePositiveCost := 1, falseNegativeCost := 4), NAMED('best'));
OUTPUT(model.compare(weak, strong, plain), NAMED('compared'));
OUTPUT(SORT(TABLE(model.score(strong, every), {id, weight, isLarge, value}), id), ALL, NAMED('scored'));
"""
)


@pytest.fixture(scope="module")
def on_thor(site):
    site.run(TRAINING)
    return site.run(MEASURING)


@pytest.fixture(scope="module")
def scored(on_thor):
    return [
        np.array([row[key] for row in on_thor["scored"]]) for key in ("islarge", "value", "weight")
    ]


def test_segments_agree_with_scikit_learn(on_thor, scored):
    places = np.arange(1, 601) % 4
    is_rare = np.arange(1, 601) % 40 == 0
    expected = {"north": places >= 2, 'Zürich "old"': places == 1, "(other)": is_rare}
    expected["(missing)"] = (places == 0) & ~is_rare

    assert [row["segment"] for row in on_thor["regions"]] == list(expected)
    for row, own in zip(on_thor["regions"], expected.values(), strict=True):
        truth, value, weight = (column[own] for column in scored)
        assert [
            row[name] for name in ("rowcount", "predicted", "actual", "rocauc")
        ] == pytest.approx(
            [
                own.sum(),
                *np.average([value, truth], 1, weight),
                metrics.roc_auc_score(truth, value, sample_weight=weight),
            ]
        )
    assert sum("15 of 600 rows" in text for text in on_thor.messages("Warning")) == 1
    quarters = [(row["segment"], row["minimum"], row["actual"]) for row in on_thor["quarters"]]
    first, second = map(pytest.approx, scored[0].reshape(2, -1).mean(axis=1))
    assert quarters == [("2024 Q1", 20240101, first), ("2024 Q2", 20240401, second)]


def test_lift_and_calibration_agree_with_scikit_learn(on_thor, scored):
    (truth, value, _), rows = scored, on_thor["deciles"]

    actual, predicted = calibration.calibration_curve(truth, value, n_bins=10, strategy="quantile")

    assert [row["actual"] for row in rows] == pytest.approx(actual[::-1])
    assert [row["predicted"] for row in rows] == pytest.approx(predicted[::-1])
    assert [row["gain"] for row in rows] == pytest.approx(actual[::-1].cumsum() / actual.sum())
    assert rows[0]["ks"] == pytest.approx(stats.ks_2samp(value[truth], value[~truth]).statistic)
    assert rows[0]["gini"] == pytest.approx(2 * metrics.roc_auc_score(truth, value) - 1)


def test_the_best_threshold_costs_least_and_the_better_model_wins(on_thor, scored):
    (truth, value, _), (best,) = scored, on_thor["best"]
    compared = {row["metric"]: row for row in on_thor["compared"]}

    def cost(threshold):
        return np.where(value >= threshold, ~truth, 4 * truth).mean()

    assert [best["cost"], cost(best["threshold"])] == pytest.approx([min(map(cost, value))] * 2)
    assert compared["roc_auc"]["challenger"] == pytest.approx(metrics.roc_auc_score(truth, value))
    assert compared["roc_auc"]["better"] == "challenger"


@pytest.mark.parametrize("target", ["hthor", pytest.param("roxie", marks=pytest.mark.long)])
def test_one_worker_gives_the_figures_of_two(site, on_thor, target):
    workunit = site.run(MEASURING, target)

    for name in ("regions", "quarters", "deciles", "best", "compared"):
        assert workunit[name] == about(on_thor[name])


@pytest.mark.long
def test_numbers_counts_and_several_targets_agree_with_arithmetic(site):
    workunit = site.run("""
made := DATASET(400, TRANSFORM({UNSIGNED4 id, REAL8 size, REAL8 years, REAL8 spend, UNSIGNED1 claims, BOOLEAN isLarge},
    SELF.id := COUNTER, SELF.size := HASH32(COUNTER) % 1000, SELF.years := 1 + COUNTER % 3,
    SELF.spend := SELF.size + HASH32(COUNTER, 1) % 300, SELF.claims := HASH32(COUNTER, 2) % (2 + SELF.size DIV 200),
    SELF.isLarge := SELF.spend > 600));
amounts := Datasets.fromRecords(made, 'spend', features := 'size');
counts := Datasets.fromRecords(made, 'claims', features := 'size', exposure := 'years');
both := Datasets.fromRecords(made, 'isLarge, spend', features := 'size');
trained(DATASET(Datasets.data_types.np) prepared) := model.fit(model.mlp([]), prepared, epochs := 5, learningRate := 0.1);
OUTPUT(model.evaluateBy(trained(amounts), amounts, 'id', most := 2), NAMED('halves'));
OUTPUT(model.lift(trained(amounts), amounts, groups := 4), NAMED('quarters'));
OUTPUT(model.compare(trained(amounts), trained(both), amounts, target := 'spend'), NAMED('one'));
OUTPUT(model.compare(trained(both), trained(both), both), NAMED('every'));
OUTPUT(model.evaluateBy(trained(counts), counts, 'years'), NAMED('years'));
OUTPUT(SORT(TABLE(model.score(trained(amounts), made), {id, spend, value}), id), ALL, NAMED('spend'));
OUTPUT(SORT(TABLE(model.score(trained(counts), made), {id, claims, value}), id), ALL, NAMED('claims'));
""")

    (spend, value), (claims, expected) = (
        np.array([[row[name], row["value"]] for row in workunit[name]]).T
        for name in ("spend", "claims")
    )
    for row, own in zip(workunit["halves"], np.arange(400).reshape(2, -1), strict=True):
        figures = [own[-1] + 1, spend[own].mean(), metrics.r2_score(spend[own], value[own])]
        assert [row["maximum"], row["actual"], row["r2"]] == pytest.approx(figures, rel=1e-5)
    gains = spend[np.argsort(-value)].cumsum()[99::100] / spend.sum()
    assert [row["gain"] for row in workunit["quarters"]] == pytest.approx(gains, rel=1e-3)
    every, mae = {row["metric"]: row for row in workunit["every"]}, workunit["one"][0]
    assert mae["champion"] == pytest.approx(abs(spend - value).mean(), rel=1e-5)
    assert every["spend mae"]["champion"] == pytest.approx(mae["challenger"])
    assert every["islarge roc_auc"]["difference"] == 0
    for years, row in zip((1, 2, 3), workunit["years"], strict=True):
        own = 1 + np.arange(1, 401) % 3 == years
        deviance = metrics.mean_poisson_deviance(claims[own], expected[own])
        figures = [claims[own].mean() / years, expected[own].mean() / years, deviance]
        assert [row["actual"], row["predicted"], row["deviance"]] == pytest.approx(figures, 1e-5)
