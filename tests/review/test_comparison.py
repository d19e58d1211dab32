"""Two models' differences, and their paired intervals."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from hpcc_dl.errors import DeepLearningError
from making import evaluate, fit, mlp, records, score
from reviewing import about, customers, model_of, reordered, run, values

TABLE = customers(3_000)


def compare(champion, challenger, table=TABLE, workers=1, selection=None, **options):
    found = run("compare", [champion, challenger], table, workers, selection, **options)
    return {row["metric"]: row for row in found["metrics"]}


def test_each_has_its_own_fields_and_threshold_on_any_workers():
    models = model_of("churned", "usage"), model_of("churned", "usage, calls, region", 0.3)
    truth, weights = TABLE["churned"], {"sample_weight": TABLE["share"]}

    one, three = (compare(*models, TABLE, n, {"weight": "share"}) for n in (1, 3))

    for side, model, threshold in zip(("champion", "challenger"), models, (0.5, 0.3), strict=True):
        value = values(model, TABLE)
        expected = {
            "loss": metrics.log_loss(truth, value, **weights),
            "recall": metrics.recall_score(truth, value >= threshold, **weights),
            "roc_auc": metrics.roc_auc_score(truth, value, **weights),
        }
        assert {name: one[name][side] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert list(three.values()) == about(one.values())
    assert [one[name]["better"] for name in ("loss", "roc_auc")] == ["challenger"] * 2


def test_a_regression_s_interval_is_about_that_of_a_paired_test():
    models = model_of("spend", "usage, region"), model_of("spend", "usage", loss="mae")
    first, second = (abs(values(model, TABLE) - TABLE["spend"]) for model in models)
    low, high = stats.ttest_rel(second, first).confidence_interval()

    found = compare(*models)

    assert list(found) == ["mae", "rmse", "r2"]
    assert found["mae"]["difference"] == pytest.approx((low + high) / 2, rel=1e-4)
    assert found["mae"]["high"] - found["mae"]["low"] == pytest.approx(high - low, rel=0.35)
    assert {row["better"] for row in found.values()} == {"champion"}


def test_the_champion_s_positive_class_is_the_one_judged():
    turned = model_of("churned", classes="true, false")
    churn = score(turned, TABLE).answers.outputs[:, 0]

    found = compare(model_of("churned"), turned)

    truth = TABLE["churned"]
    assert found["recall"]["challenger"] == pytest.approx(metrics.recall_score(truth, churn > 0.5))
    area = metrics.average_precision_score(truth, churn)
    assert found["pr_auc"]["challenger"] == pytest.approx(area)


@pytest.mark.parametrize("target", ["plan", "churned, phoned"])
def test_a_model_is_no_better_than_itself(target):
    model = model_of(target)

    found, alone = compare(model, model, workers=2), evaluate(model, records(TABLE))

    assert len(found) == 7
    for name, row in found.items():
        assert row["champion"] == pytest.approx(alone[name], rel=1e-4)
        assert (row["low"], row["high"], row["better"]) == (0, 0, "")


def test_targets_are_compared_one_by_one_whether_or_not_they_share_a_task():
    lacking = TABLE | {"income": np.where(TABLE["calls"] == 0, np.nan, TABLE["income"])}
    apart = fit(records(lacking, target="income, spend", features="calls"), mlp(), epochs=1)
    models = model_of("spend, income"), apart

    found = compare(*models, lacking, workers=2)

    for target, place in (("spend", 0), ("income", 1)):
        errors = [
            np.nanmean(abs(score(model, TABLE).answers.outputs[:, column] - lacking[target]))
            for model, column in zip(models, (place, 1 - place), strict=True)
        ]
        row = found[f"{target} mae"]
        assert [row["champion"], row["challenger"]] == pytest.approx(errors, rel=1e-4)
        assert row["rows"] == np.isfinite(lacking[target]).sum()
    without = compare(*models, TABLE | {"income": np.full(3_000, np.nan)})
    assert list(without) == ["spend mae", "spend rmse", "spend r2"]


def test_each_of_several_targets_has_the_champion_s_positive_class():
    turned = model_of("churned, spend", classes="churned: true, false")
    churn = 1 - score(turned, TABLE).answers.outputs[:, 0]

    found = compare(model_of("churned, spend"), turned)["churned recall"]

    assert found["challenger"] == pytest.approx(metrics.recall_score(TABLE["churned"], churn > 0.5))


def test_a_few_rows_get_no_interval():
    found = compare(model_of("spend"), model_of("spend", "calls"), reordered(TABLE, np.arange(3)))

    assert (found["mae"]["low"], found["mae"]["better"], found["mae"]["rows"]) == (None, "", 3)


def test_a_field_of_only_one_model_may_be_unseen():
    models = model_of("churned"), model_of("churned", "usage, region")
    moved = TABLE | {"region": ["mars"] * 3_000}

    with pytest.raises(DeepLearningError, match=r'Field "region": .* 100% are unlike'):
        compare(*models, moved)
    assert compare(*models, moved, allow_unseen="region")["loss"]["rows"] == 3_000


@pytest.mark.parametrize(
    ("other", "error"),
    [
        ({"target": "plan"}, 'predicts "churned", and the challenger "plan"'),
        ({"target": "churned, spend"}, "To compare them on one, pass target"),
        ({"target": "churned", "task": "regression"}, "binary, and the challenger's regression"),
    ],
)
def test_models_of_different_things_are_refused(other, error):
    with pytest.raises(DeepLearningError, match=error):
        compare(model_of("churned"), model_of(**other))


@pytest.mark.long
@pytest.mark.parametrize(("target", "rows"), [("churned", 300), ("churned", 2_000), ("spend", 300)])
def test_the_intervals_cover_the_true_differences_19_times_in_20(target, rows):
    models = model_of(target, "usage, calls"), model_of(target, "usage, region")
    many = customers(250_000, seed=1)
    first, second = (evaluate(model, records(many)) for model in models)

    samples = (
        reordered(many, np.random.default_rng(n).integers(250_000, size=rows)) for n in range(300)
    )
    found = [compare(*models, sample) for sample in samples]

    covered = {
        name: np.mean(
            [own[name]["low"] <= second[name] - first[name] <= own[name]["high"] for own in found]
        )
        for name in found[0]
    }
    assert covered == pytest.approx(dict.fromkeys(covered, 0.95), abs=0.035)
