"""Counts and amounts: the losses poisson, gamma and tweedie, and an exposure."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import auc, mean_tweedie_deviance

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import DataError, ModelError, OptionError
from hpcc_dl.inference.explainer import Explainer
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models import combining
from hpcc_dl.models import model as stored
from hpcc_dl.records.source import Chunk
from making import evaluate, fit, mlp, records, score

QUICK = {"epochs": 6, "learning_rate": 0.1, "batch_size": 128}
LINEAR = mlp()


def policies(rows=2_000, seed=0):
    """Claims come at a known rate, and each costs 1,000 on average."""
    draw = np.random.default_rng(seed)
    risk, years = draw.uniform(-1, 1, rows), draw.uniform(0.1, 3, rows)
    claims = draw.poisson(years * np.exp(risk))
    return {
        "risk": risk,
        "noise": draw.normal(size=rows),
        "years": years,
        "weight": draw.integers(0, 4, rows) * (1 + claims % 2),
        "claims": claims,
        "cost": draw.gamma(2.0 * claims, 500),
        "size": draw.gamma(4, 250 * np.exp(risk)),
    }


ROWS = policies()


def data(target="claims", rows=ROWS, **selection):
    return records(rows, 700, target=target, **{"features": "risk, noise", **selection})


def changed(name, value, rows=ROWS):
    """With another value in row 8."""
    return rows | {name: np.where(np.arange(len(rows[name])) == 7, value, rows[name])}


@pytest.fixture(scope="module")
def frequency():
    model = fit(data(features="", exclude="weight, cost, size", exposure="Years"), LINEAR, **QUICK)
    return stored.from_bytes(stored.to_bytes(model))


def test_a_prediction_is_the_planted_rate_times_an_exposure_that_is_no_feature(frequency):
    rows = {"risk": [-0.8, 0.0, 0.8, 0.8], "noise": [0.0] * 4, "years": [1.0, 1.0, 1.0, 1e-3]}

    values = score(frequency, rows).answers.value

    assert [one.name for one in frequency.member.preprocessing.features] == ["risk", "noise"]
    assert values[:3] == pytest.approx(np.exp([-0.8, 0, 0.8]), rel=0.08)
    assert values[3] == pytest.approx(values[2] / 1_000)


@pytest.mark.parametrize(
    ("target", "exposure", "options", "task", "power"),
    [
        ("claims", "years", {}, "poisson", 1),
        ("claims", "", {"loss": "Poisson"}, "poisson", 1),
        ("cost", "years", {}, "tweedie", 1.5),
        ("cost", "years", {"power": 1.2}, "tweedie", 1.2),
        ("size", "", {"loss": "gamma"}, "gamma", 2),
    ],
)
def test_weighted_totals_balance_and_the_figures_are_scikit_learn_s(
    target, exposure, options, task, power
):
    def given():
        return data(target, exposure=exposure, weight="weight")

    model = fit(given(), LINEAR, **QUICK, **options)

    found, values = evaluate(model, given()), score(model, ROWS).answers.value
    actual, weights, years = ROWS[target], ROWS["weight"], ROWS["years"] if exposure else 1
    order = np.argsort(values / years)
    lorenz = [np.r_[0, np.cumsum((weights * part)[order])] for part in (years, actual)]
    assert found["task"] == task
    assert weights @ values == pytest.approx(weights @ actual, rel=1e-5)
    assert found["deviance"] == pytest.approx(
        mean_tweedie_deviance(actual, values, power=power, sample_weight=weights), rel=1e-5
    )
    assert found["gini"] == pytest.approx(1 - 2 * auc(*(c / c[-1] for c in lorenz)), abs=1e-3)
    assert found["mae"] == pytest.approx(np.average(abs(values - actual), weights=weights), 1e-5)
    assert found["gini"] > 0.2


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_the_loss_is_the_share_of_the_overall_rate_s_deviance_that_is_left(loss, power):
    model = fit(data("size", exposure="years"), LINEAR, loss=loss, validation_share=0, **QUICK)

    years, values = ROWS["years"], score(model, ROWS).answers.value
    left, whole = (
        mean_tweedie_deviance(ROWS["size"] / years, rates, power=power, sample_weight=years)
        for rates in (values / years, np.full(len(years), ROWS["size"].sum() / years.sum()))
    )
    twice = combining.ensemble([model, model])
    for each in (model, twice):
        found = evaluate(each, data("size"))
        assert found["loss"] == pytest.approx(left / whole, rel=1e-4)
        assert found["mae"] == pytest.approx(abs(values - ROWS["size"]).mean(), rel=1e-4)


def test_rows_that_are_given_to_validate_on_do_not_move_the_total():
    dearer = ROWS | {"claims": 3 * ROWS["claims"]}

    model = fit(data(exposure="years"), LINEAR, data(rows=dearer), monitor="deviance", **QUICK)

    assert score(model, ROWS).answers.value.sum() == pytest.approx(ROWS["claims"].sum(), rel=1e-5)


def test_the_default_network_is_replayed_and_no_unit_matters():
    few = policies(400)
    vast = few | {"cost": few["cost"] * 2.0**140, "years": few["years"] * 2.0**-60}

    plain, scaled = (fit(data("cost", rows, exposure="years"), epochs=3) for rows in (few, vast))

    assert "replay of the step" in plain.provenance.optimisations
    assert score(scaled, vast).answers.value == pytest.approx(
        score(plain, few).answers.value * 2.0**140, rel=1e-3
    )


def test_a_claim_on_a_tiny_exposure_ruins_nothing():
    rows = changed("cost", 5_000, changed("years", 1e-60))

    model = fit(data("cost", rows, exposure="years"), LINEAR, **QUICK)

    rates = score(model, {"risk": [-0.5, 0.5], "noise": [0, 0], "years": [1, 1]}).answers.value
    assert rates == pytest.approx(1_000 * np.exp([-0.5, 0.5]), rel=0.1)
    assert np.isfinite(evaluate(model, data("cost", rows))["deviance"])


@pytest.mark.parametrize(
    ("target", "name", "value", "loss", "message"),
    [
        ("claims", "claims", -1, None, "a target of at least 0 for poisson, received -1"),
        ("claims", "years", 0, None, "an exposure above 0, received 0"),
        ("cost", "years", np.nan, None, "an exposure above 0, received a missing value"),
        ("size", "size", 0, "gamma", "a target above 0 for gamma, received 0. The loss tweedie"),
        ("claims", "claims", 99_999, None, "a target like the others"),
        ("claims", "years", 9_999, None, "an exposure like the others"),
    ],
)
def test_a_bad_row_is_refused_or_skipped(target, name, value, loss, message):
    def train(**more):
        given = data(target, changed(name, value), exposure="years")
        return fit(given, LINEAR, loss=loss, epochs=1, **more)

    message = f'Field "{name}", row 8: expected {message}'
    with pytest.raises(DataError, match=message):
        train()
    model = train(bad_rows="skip")
    others = {name: np.delete(values, 7) for name, values in ROWS.items()}
    assert f"Skipped 1 bad row. {message}" in model.provenance.warnings[0]
    assert score(model, others).answers.value.sum() == pytest.approx(others[target].sum(), rel=1e-5)


def test_skipping_every_row_says_why():
    rows = ROWS | {"years": np.zeros(2_000)}

    with pytest.raises(DataError, match=r"all 2,000 are bad.*expected an exposure above 0"):
        fit(data(rows=rows, exposure="years"), LINEAR, bad_rows="skip")


def test_a_flag_over_an_exposure_is_a_count():
    given = data(rows=ROWS | {"claims": ROWS["claims"] > 0}, exposure="years")

    assert fit(given, LINEAR, epochs=1).member.preprocessing.task.name == "poisson"


def test_a_fleet_s_many_claims_on_its_many_years_are_no_outlier():
    rows = changed("claims", 20_000, changed("years", 20_000))

    assert not fit(data(rows=rows, exposure="years"), LINEAR, epochs=1).provenance.warnings


def test_a_row_to_score_needs_its_exposure(frequency):
    rows = {"risk": [0.0] * 3, "noise": [0.5] * 3}

    with pytest.raises(DataError, match=r'needs the field "years".*value 1 to predict a rate'):
        score(frequency, rows)
    kept = score(frequency, rows | {"years": [1.0, None, -2.0]}, keep_bad_rows=True)
    assert kept.problems == {
        1: 'Field "years", row 2: expected an exposure above 0, received a missing value.',
        2: 'Field "years", row 3: expected an exposure above 0, received -2.',
    }


def test_reasons_add_up_from_a_typical_row_of_the_same_exposure(frequency):
    rows = pa.record_batch({"risk": [0.9, 0.9], "noise": [1.0, 1.0], "years": [1.0, 4.0]})

    found = Explainer(Scorer(frequency, EvaluateOptions())).explain(Chunk.at(1, rows))

    assert found.baselines == pytest.approx([1, 4], rel=0.1)
    assert found.baselines + found.effects.sum(1) == pytest.approx(found.scored.answers.value)


def test_a_warm_start_keeps_the_exposure_and_balances_the_new_rows(frequency):
    later = ROWS | {"claims": 2 * ROWS["claims"]}
    given = data(rows=later, features="", exclude="weight, cost, size")

    model = fit(given, start_from=frequency, epochs=1, hold="stream")

    assert score(model, later).answers.value.sum() == pytest.approx(later["claims"].sum(), rel=1e-5)
    assert not [warning for warning in model.provenance.warnings if "years" in warning]
    with pytest.raises(DataError, match='exposure: the model\'s is "years"'):
        fit(data(exposure="size"), start_from=frequency)


def test_an_ensemble_is_the_mean_of_members_that_have_one_exposure(frequency):
    other = fit(data(rows=policies(300, seed=1), exposure="years"), LINEAR, epochs=1)

    values = [score(model, ROWS).answers.value for model in (frequency, other)]

    both = score(combining.ensemble([frequency, other]), ROWS).answers.value
    assert both == pytest.approx(np.mean(values, axis=0), rel=1e-5)
    with pytest.raises(ModelError, match='its exposure is "", and not "years"'):
        combining.ensemble([frequency, fit(data(task="poisson"), LINEAR, epochs=1)])


@pytest.mark.parametrize("target", ["claims", "claims, cost"])
def test_the_average_of_linear_models_is_their_geometric_mean(target):
    start = fit(data(target, exposure="years"), LINEAR, epochs=1)
    models = [
        fit(data(target, ROWS | {"claims": times * ROWS["claims"]}), start_from=start, epochs=1)
        for times in (1, 9)
    ]

    first, second = (score(model, ROWS).answers.outputs for model in models)

    mean = score(combining.average(models), ROWS).answers.outputs
    assert mean == pytest.approx(np.sqrt(first * second), rel=1e-4)


@pytest.mark.parametrize(
    ("selection", "options", "message"),
    [
        ({"exposure": "years", "features": "years"}, {}, "so it cannot be a feature"),
        ({"exposure": "claims"}, {}, "is the target, so it cannot be the exposure"),
        ({"exposure": "years", "unknown": "years: 0"}, {}, "which every row must have"),
        ({"exposure": "years", "task": "multiclass"}, {}, "expected a count or an amount"),
        ({"exposure": "years"}, {"loss": "mae"}, "mae does not suit the task, which is poisson"),
        ({"task": "poisson"}, {"loss": "gamma"}, "gamma does not suit the task"),
        ({}, {"loss": "poisson", "power": 1.5}, "power: expected the loss tweedie"),
        ({}, {"power": 2.0}, "power: expected a number above 1 and below 2"),
    ],
)
def test_what_contradicts_itself_is_refused(selection, options, message):
    with pytest.raises(OptionError, match=message):
        fit(data(**selection), LINEAR, epochs=1, **options)


@pytest.mark.parametrize(
    ("target", "network", "task"),
    [
        (ROWS["claims"] > 0, LINEAR, "binary"),
        (np.where(ROWS["claims"], "some", "none"), LINEAR, "binary"),
        (ROWS["claims"].clip(max=2), mlp(sizes=[0, 3]), "multiclass"),
        (ROWS["claims"].clip(max=1), LINEAR, "poisson"),
    ],
)
def test_keras_s_poisson_loss_stays_that_of_a_classifier(target, network, task):
    model = fit(data(rows=ROWS | {"claims": target}), network, loss="poisson", epochs=1)

    assert model.member.preprocessing.task.name == task
