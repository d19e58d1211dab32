"""Several targets of different tasks in one network."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.special import logit
from sklearn import metrics

from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.data import samples
from hpcc_dl.errors import DataError, ModelError, OptionError
from hpcc_dl.inference.explainer import Explainer
from hpcc_dl.inference.objective import Objective
from hpcc_dl.inference.scorer import Scorer, with_threshold
from hpcc_dl.jobs.cross_validate import cross_validate
from hpcc_dl.jobs.describe import describe
from hpcc_dl.jobs.training_job import TrainingJob
from hpcc_dl.models import combining
from hpcc_dl.models import model as stored
from hpcc_dl.networks.criterion import Criterion
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from hpcc_dl.review.comparison import compare
from hpcc_dl.review.curve import lift
from hpcc_dl.review.settings import LiftOptions, ThresholdOptions
from hpcc_dl.review.thresholds import best_threshold
from hpcc_dl.training.calibration import Calibration
from hpcc_dl.tuning.settings import FoldOptions
from making import Log, evaluate, fit, mlp, network, records, score

QUICK = {"epochs": 10, "learning_rate": 0.05, "batch_size": 128}
SMALL = mlp(16, dropout=0)
ALL = "churned, spend, tier"
LISTED = {"task": "poisson, regression"}


def customers(rows=1_500):
    """Each target follows a field of its own. `churned` and `spend` have gaps."""
    draw = np.random.default_rng(0)
    a, b, c = draw.normal(size=(3, rows))
    churned = np.where(2 * a - 1 > draw.logistic(size=rows), "yes", "no")
    years = draw.uniform(0.1, 2, rows)
    return {
        "a": a,
        "b": b,
        "c": c,
        "years": years,
        "churned": pa.array(churned, mask=draw.random(rows) < 0.2),
        "spend": pa.array(1e6 * (5 + b + draw.normal(0, 0.1, rows)), mask=draw.random(rows) < 0.3),
        "tier": np.array(["low", "mid", "high"])[np.digitize(c, [-0.5, 0.5])],
        "flag": (a > 0).astype(int),
        "hot": c > 0,
        "day": np.arange(rows).astype("datetime64[D]"),
        "claims": draw.poisson(years * np.exp(b / 2)),
    }


ROWS = customers()


def data(target=ALL, rows=ROWS, **selection):
    return records(rows, 600, target=target, **{"features": "a, b, c", **selection})


def known(name, values):
    """A target's values and a model's, in the rows that have it."""
    has = np.asarray(ROWS[name].is_valid())
    return np.asarray(ROWS[name].drop_null()), np.asarray(values)[has]


def task_of(model):
    return model.member.preprocessing.task.name


@pytest.fixture(scope="module")
def trained():
    return stored.from_bytes(stored.to_bytes(fit(data(), SMALL, **QUICK)))


def test_each_target_is_learnt_and_measured_on_the_rows_that_have_it(trained):
    said = {name: score(trained, ROWS, target=name).answers for name in ALL.split(", ")}
    found = {name: evaluate(trained, data(), target=name) for name in said}

    churned, chances = known("churned", said["churned"].value)
    assert [own["task"] for own in found.values()] == ["binary", "regression", "multiclass"]
    assert found["churned"]["rows"] == len(churned)
    assert found["churned"]["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(churned == "yes", chances)
    )
    assert found["churned"]["loss"] == pytest.approx(
        metrics.log_loss(churned == "yes", chances), 1e-5
    )
    assert found["spend"]["r2"] == pytest.approx(
        metrics.r2_score(*known("spend", said["spend"].value))
    )
    assert found["tier"]["accuracy"] == np.mean(ROWS["tier"] == said["tier"].prediction)
    assert found["churned"]["roc_auc"] > 0.85
    assert found["spend"]["r2"] > 0.985
    assert found["tier"]["accuracy"] > 0.95
    assert evaluate(trained, data("spend"), target="Spend") == found["spend"]


def test_with_no_target_chosen_every_one_is_answered_and_measured(trained):
    churned, spend, tier = (score(trained, ROWS, target=n).answers for n in ALL.split(", "))

    every, found = score(trained, ROWS).answers, evaluate(trained, data())

    assert every.prediction[0] == ",".join(own.prediction[0] for own in (churned, spend, tier))
    assert every.value == pytest.approx(churned.value)
    assert every.outputs == pytest.approx(
        np.column_stack([churned.value, spend.value, tier.outputs])
    )
    listed = {own["name"]: own["value"] for own in found["metrics"]}
    for name, figure in (
        ("churned", "roc_auc"),
        ("spend", "rmse"),
        ("tier", "f1"),
        ("tier", "loss"),
    ):
        alone = evaluate(trained, data(), target=name)[figure]
        assert listed[f"{name} {figure}"] == pytest.approx(alone, rel=1e-5)
    assert (found["f1"], found["rmse"]) == (listed["churned f1"], listed["spend rmse"])
    assert [own["label"] for own in found["classes"]] == ["no", "yes"]
    assert found["rows"] == 1_500


def test_no_unit_swamps_another_and_the_default_network_is_replayed():
    few = customers(400)
    tiny = few | {"spend": pa.compute.multiply(few["spend"], 2.0**-40)}

    first, second = (fit(data(rows=rows), epochs=3) for rows in (few, tiny))

    assert "replay of the step" in first.provenance.optimisations
    assert score(first, few).answers.value == pytest.approx(score(second, few).answers.value)


@pytest.mark.parametrize(
    ("target", "selection", "options", "task"),
    [
        ("flag, claims", {}, {}, "binary, regression"),
        ("claims, years", {}, {}, "regression"),
        ("flag, hot", {}, {}, "multilabel"),
        ("flag, years", {"task": "regression"}, {}, "regression"),
        ("spend, years", {}, {}, "regression, regression"),
        ("spend, years", {}, {"bad_rows": "skip"}, "regression"),
        ("spend, flag", {}, {"bad_rows": "skip"}, "regression, binary"),
        ("hot, claims", {"task": "Binary,multiclass"}, {}, "binary, multiclass"),
        ("hot, flag", {"exposure": "years"}, {}, "binary, poisson"),
        ("hot, claims", {}, {"loss": "poisson"}, "binary, poisson"),
        ("claims, spend", {"exposure": "years"}, {}, "poisson, tweedie"),
        ("claims, spend", LISTED | {"exposure": "years"}, {}, "poisson, regression"),
        ("claims, spend", LISTED, {"loss": "poisson"}, "poisson, regression"),
        ("claims, day", {"exposure": "years"}, {}, "poisson, regression"),
        ("claims, day", {}, {"loss": "poisson"}, "poisson, regression"),
        ("tier, spend", {}, {"loss": "huber", "label_smoothing": 0.1}, "multiclass, regression"),
    ],
)
def test_the_tasks_follow_from_the_targets(target, selection, options, task):
    model = fit(data(target, **selection), mlp(), epochs=1, **options)

    skips = [own for own in model.provenance.warnings if own.startswith("Skipped")]
    assert task_of(model) == task
    assert len(skips) == (task == "regression" and "spend" in target)
    assert not skips or skips[0].startswith(f"Skipped {ROWS['spend'].null_count} bad rows")


@pytest.mark.parametrize("target", ["claims, years", "flag, hot"])
def test_one_of_the_targets_that_share_a_task_can_be_chosen(target):
    model, second = fit(data(target), mlp(), epochs=1), target.split()[1]

    chosen = score(model, ROWS, target=second).answers

    assert chosen.value == pytest.approx(score(model, ROWS).answers.outputs[:, 1])
    assert evaluate(model, data(target), target=second)["rows"] == 1_500


def test_a_count_among_them_keeps_its_exposure_and_its_total():
    model = fit(data("hot, claims", exposure="years"), mlp(), epochs=2)

    claims = score(model, ROWS, target="claims").answers.value

    assert claims.sum() == pytest.approx(ROWS["claims"].sum(), rel=1e-5)
    assert score(model, ROWS).answers.outputs[:, 1] == pytest.approx(claims)
    assert evaluate(model, data("hot, claims"))["deviance"] == pytest.approx(
        metrics.mean_poisson_deviance(ROWS["claims"], claims), rel=1e-5
    )
    without = score(model, {name: ROWS[name] for name in "abc"}, target="hot").answers
    assert without.value == pytest.approx(score(model, ROWS).answers.value)


def test_a_row_that_lacks_its_count_needs_no_exposure_to_be_measured():
    is_lacking = np.arange(1_500) % 7 == 0
    rows = ROWS | {name: pa.array(ROWS[name], mask=is_lacking) for name in ("claims", "years")}
    model = fit(data("hot, claims", rows, exposure="years"), mlp(), epochs=1)

    alone, twice = (
        evaluate(own, data("hot, claims", rows))["deviance"]
        for own in (model, combining.ensemble([model, model]))
    )

    assert twice == pytest.approx(alone)


@pytest.mark.parametrize("sample_rows", [2_000, 500])
def test_every_target_s_rare_class_gets_its_share_of_validation(monkeypatch, sample_rows):
    monkeypatch.setattr(samples, "MOST_ROWS", sample_rows)
    place = np.arange(1_500)
    rows = ROWS | {"fraud": place < 20, "tier": np.where(place >= 1_490, "top", ROWS["tier"])}

    for seed in range(3):
        job = TrainingJob("", data("spend, churned, fraud, tier", rows), FitOptions(seed=seed))
        found = job.fit_preprocessing(Log()).statistics

        is_held = found.held_out(Chunk.at(1, pa.record_batch(rows)))
        assert (is_held[:20].sum(), is_held[-10:].sum()) == (2, 1)
        assert is_held.sum() == pytest.approx(150, abs=3)


def test_each_target_keeps_its_own_classes_weights_and_threshold():
    given = data("spend, churned, hot", classes="churned: yes, no")

    model = fit(given, SMALL, class_weights="yes: 3", **QUICK)
    strict = with_threshold(model, 0.99, "hot")

    for name, positive, threshold in (("churned", "no", 0.75), ("hot", "true", 0.99)):
        said = score(strict, ROWS, target=name).answers
        assert [one == positive for one in said.prediction] == list(said.value >= threshold)
    actual, chances = known("churned", score(model, ROWS, target="churned").answers.value)
    assert chances.mean() == pytest.approx(np.mean(actual == "no"), abs=0.03)


@pytest.mark.long
def test_a_second_run_on_a_small_table_calibrates_each_target_as_the_first_did(monkeypatch):
    monkeypatch.setattr(Calibration, "_temperature", lambda *_: 1.0)
    few = customers(200)
    plain = score(fit(data(rows=few)), few).answers.outputs
    monkeypatch.setattr(Calibration, "_temperature", lambda *_: 0.5)

    halved = score(fit(data(rows=few)), few).answers.outputs

    assert logit(halved[:, 0]) == pytest.approx(logit(plain[:, 0]) / 2, abs=1e-3)
    assert halved[:, 1] == pytest.approx(plain[:, 1])


def test_a_resumed_run_ends_as_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))

    def train(**options):
        given = data("churned, claims", exposure="years")
        return score(fit(given, mlp(4), schedule="constant", **options), ROWS).answers.outputs

    train(epochs=1, checkpoint="run")

    assert (train(epochs=2, checkpoint="run") == train(epochs=2)).all()


def test_keras_s_operations_which_tensorflow_uses_give_the_same_loss():
    given = data("churned, claims, tier", exposure="years")
    task = fit(given, mlp(), epochs=1).member.preprocessing.task
    chunk = Chunk.at(1, pa.record_batch(ROWS))
    targets = torch.tensor(task.expected(chunk, Problems(chunk.ordinals)), dtype=torch.float32)
    raw = torch.randn(1_500, 5)

    theirs = Criterion(task, keras.ops, None, None, keras.losses.get, None)
    ours = Objective(task, (), None, None, torch.device("cpu"))

    for name in ("training_losses", "hits"):
        torch.testing.assert_close(*(getattr(own, name)(raw, targets) for own in (theirs, ours)))


@pytest.mark.parametrize(("target", "field"), [("", "a"), ("spend", "b"), ("tier", "c")])
def test_reasons_are_the_chosen_target_s(trained, target, field):
    explainer = Explainer(Scorer(trained, EvaluateOptions(target=target)))

    found = explainer.explain(Chunk.at(1, pa.record_batch({name: [1.5] for name in "abc"})))

    assert explainer.fields[abs(found.effects[0]).argmax()] == field
    assert found.baselines + found.effects.sum(1) == pytest.approx(found.scored.answers.value)


def test_the_reviews_take_a_target_or_else_a_fitting_one(trained):
    other = fit(data("spend, churned"), mlp(), epochs=1, bad_rows="skip")

    deciles = lift(trained, LiftOptions(target="spend"), data()).result()["deciles"]
    cut = best_threshold(other, ThresholdOptions(), data("churned")).result()
    both = compare([other, trained], EvaluateOptions(target="spend"), data("spend")).result()

    actual, values = known("spend", score(trained, ROWS, target="spend").answers.value)
    assert sum(own["rows"] for own in deciles) == len(actual)
    assert deciles[0]["actual"] == pytest.approx(
        actual[values > np.quantile(values, 0.9)].mean(), 0.01
    )
    at_cut = evaluate(other, data("churned"), target="churned", threshold=cut["threshold"])
    assert cut["f1"] == pytest.approx(at_cut["f1"])
    assert {own["better"] for own in both["metrics"]} == {"challenger"}


def test_an_ensemble_and_a_warm_start_keep_each_target(trained):
    further = fit(data(), start_from=trained, epochs=1, hold="stream")
    turned = fit(data(classes="churned: yes, no"), mlp(), epochs=1)
    models = [further, turned]

    both = combining.ensemble(models)

    first, second = (score(model, ROWS).answers.outputs for model in models)
    second[:, 0] = 1 - second[:, 0]
    assert score(both, ROWS).answers.outputs == pytest.approx((first + second) / 2, rel=1e-4)
    assert evaluate(both, data())["rmse"] == pytest.approx(
        evaluate(both, data(), target="spend")["rmse"]
    )
    assert evaluate(further, data())["r2"] > 0.98
    with pytest.raises(ModelError, match='its "tier" has another task or other classes'):
        combining.ensemble([trained, fit(data(rows=ROWS | {"tier": ROWS["hot"]}), mlp(), epochs=1)])


def test_folds_and_describe_know_each_task():
    options = FitOptions(**QUICK | {"epochs": 4})

    folds = cross_validate(SMALL, data(), FoldOptions(folds=2), options, Log())

    assert all(fold["roc_auc"] > 0.8 and fold["r2"] > 0.9 for fold in folds)
    roles = {own.field: own.role for own in describe(data())}
    assert (roles["churned"], roles["spend"]) == ("binary target", "regression target")


LOSS = """
from torch import nn
def build(outputs):
    return nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, outputs))
def loss(outputs, targets):
    return ((outputs - targets) / outputs.new_tensor([1, 1e6, 1, 1, 1])).square().mean(1)
"""
DENSE = {"type": "Dense", "units": 16, "activation": "relu"}


@pytest.mark.parametrize(
    "described",
    [
        network(DENSE, *({"type": "head", "targets": n} for n in ("tier", "spend", "churned"))),
        network({"type": "custom", "source": LOSS}),
    ],
    ids=["heads", "own loss"],
)
def test_other_networks_learn_them_too(described):
    found = evaluate(fit(data(), described, **QUICK), data())

    listed = {own["name"]: own["value"] for own in found["metrics"]}
    assert min(found["roc_auc"], found["r2"], listed["tier accuracy"]) > 0.85


def test_a_field_that_gives_one_target_away_is_named():
    model = fit(data("spend, hot"), mlp(), epochs=1)

    assert [own[:31] for own in model.provenance.warnings] == ['Field "c" gives the target away']


@pytest.mark.parametrize(
    ("selection", "options", "message"),
    [
        ({"task": "binary, regression"}, {}, "one for each of the 3 targets, received 2"),
        ({"task": "binary, regresion, binary"}, {}, 'Did you mean "regression"'),
        ({"task": "binary, regression, regression"}, {}, 'regression cannot have "tier"'),
        ({"classes": "yes, no"}, {}, "each target's after its name"),
        (
            {"target": "churned, spend"},
            {},
            r'"churned", row \d+: expected a target, received a missing',
        ),
        ({"rows": ROWS | {"spend": pa.nulls(1_500, pa.float64())}}, {}, "but no row has it"),
        ({}, {"class_weights": "yse: 2"}, 'the class "yse" is unknown'),
        ({}, {"loss": "hinge"}, "hinge does not suit"),
        ({}, {"monitor": "gini"}, "monitor: expected one of"),
    ],
)
def test_mistakes_are_named(selection, options, message):
    with pytest.raises((OptionError, DataError), match=message):
        fit(data(**selection), mlp(), epochs=1, **options)


def test_a_target_that_the_model_lacks_is_refused(trained):
    with pytest.raises(OptionError, match='Did you mean "spend"'):
        score(trained, ROWS, target="spent")
    with pytest.raises(DataError, match='predicts "spend", but the data names "tier"'):
        evaluate(trained, data("tier"), target="spend")
