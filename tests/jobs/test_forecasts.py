"""Training on series, and what is done with the model."""

import numpy as np
import pandas as pd
import pytest

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, DeepLearningError, OptionError
from hpcc_dl.exchange.exporting import export
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.jobs.cross_validate import cross_validate
from hpcc_dl.jobs.search import search
from hpcc_dl.models import combining
from hpcc_dl.models import model as stored
from hpcc_dl.training.optimizers import Optimizer
from hpcc_dl.tuning.settings import FoldOptions, SearchOptions
from hpcc_dl.tuning.space import Space
from making import Log, evaluate, fit, history, mlp, own, records, rows_by_worker, score, weights
from processes import together
from series import QUICK, forecast, prepared, quickly, shops

SHOPS = shops()
EARLIER = SHOPS[SHOPS["day"] < 77]


@pytest.fixture(scope="module")
def model():
    """With the defaults, and as it comes back from a file."""
    return stored.from_bytes(stored.to_bytes(fit(prepared(EARLIER.sample(frac=1, random_state=0)))))


def beside(model, past, future):
    found = forecast(model, past).astype({"name": int, "times": int})
    return found.merge(future, left_on=["name", "times"], right_on=["shop", "day"])


def test_new_series_of_any_size_are_forecast_nearly_as_well_as_can_be(model):
    table = shops(60, seed=1)

    found = beside(model, table[table["day"] < 77], table)

    assert len(found) == 60 * 7
    errors = (found["value"] - found["usual"]).abs() / found["unit"]
    assert errors.groupby(found["unit"]).mean().max() < 0.035  # last week's noise alone is 0.04
    assert 0.7 < found["sales"].between(found["low"], found["high"]).mean() < 0.93
    assert ((found["low"] <= found["value"]) & (found["value"] <= found["high"])).all()


def test_intervals_leave_one_of_few_validation_values_to_spare():
    """Five of six would be 80%, but would cover a new value only five times in seven."""
    table = shops(1, 36)
    table.loc[30:, "sales"] += 2e-6 * np.arange(6)

    trained = fit(prepared(table, horizon=6), epochs=4)

    assert trained.member.preprocessing.task.widening > 1
    assert evaluate(trained, prepared(table, horizon=6))["coverage"] == 1


def test_intervals_are_widest_where_no_width_covers_the_validation_values():
    table = shops(1, 36)
    table.loc[30:, "sales"] *= 100

    assert quickly(table, horizon=6).member.preprocessing.task.widening == 4


def test_the_step_is_replayed(model):
    assert "replay of the step" in model.provenance.optimisations


def test_a_backtest_agrees_with_arithmetic_on_the_forecasts(model):
    found = beside(model, EARLIER, SHOPS.assign(naive=SHOPS["sales"].shift(7)))
    units = EARLIER.groupby("shop")["sales"].apply(lambda sales: sales.diff(7).abs().mean())
    ours, naive = ((found[name] - found["sales"]).abs() for name in ("value", "naive"))

    metrics = evaluate(model, prepared(SHOPS))

    assert metrics == {
        "task": "forecasting",
        "rows": 12,
        "loss": metrics["loss"],
        "mase": pytest.approx((ours.groupby(found["shop"]).mean() / units).mean(), 1e-4),
        "naive_mase": pytest.approx((naive.groupby(found["shop"]).mean() / units).mean(), 1e-4),
        "mae": pytest.approx(ours.mean(), 1e-4),
        "naive_mae": pytest.approx(naive.mean(), 1e-4),
        "rmse": pytest.approx(np.sqrt((ours**2).mean()), 1e-4),
        "coverage": found["sales"].between(found["low"], found["high"]).mean(),
    }
    assert metrics["mase"] < metrics["naive_mase"]


def test_gaps_zeros_and_short_series_are_forecast(model):
    wave = SHOPS[SHOPS["shop"] == 4]
    gappy = wave[wave["day"] < 77].drop(wave.index[[3, 40, 41, 42, 72, 74]])
    gappy.loc[wave.index[60], "sales"] = np.nan
    odd = {
        "zeros": [0] * 30,
        "constant": [250] * 30,
        "one": [40],
        "three": [40, 42, 41],
        "sparse": [0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 1, 0] * 5,
        "vast": 1e12 + np.arange(70) % 7,
    }
    table = pd.concat(
        pd.DataFrame({"shop": name, "day": range(len(sales)), "sales": np.array(sales, float)})
        for name, sales in odd.items()
    )

    found = dict(list(forecast(model, table).groupby("name")))

    assert forecast(model, gappy)["value"].tolist() == pytest.approx(
        wave["usual"][-7:].tolist(), abs=0.12
    )
    assert found["zeros"]["high"].tolist() == [0] * 7
    assert found["constant"]["value"].tolist() == pytest.approx([250] * 7, 0.01)
    assert found["one"]["value"].tolist() == pytest.approx([40] * 7, 0.25)
    assert found["three"]["value"].tolist() == pytest.approx([41] * 7, 0.1)
    assert found["sparse"]["low"].min() >= 0
    assert found["sparse"]["value"].max() < 1
    assert (found["vast"]["value"] - 1e12).tolist() == pytest.approx(range(7), abs=0.3)
    assert np.isfinite(weights(quickly(table))).all()


def test_one_vast_jump_does_not_swamp_the_loss():
    table = SHOPS.copy()
    table.loc[table["shop"] == 0, "sales"] *= np.where(np.arange(84) < 80, 1e-20, 1e28)

    assert history(quickly(table), "validation_loss")[0] < 100


def test_a_backtest_of_times_that_training_saw_says_so(model):
    (warning,) = evaluate(model, prepared(SHOPS[SHOPS["day"] < 83]))["warnings"]

    assert "trained on the times that this backtest hides" in warning


def with_fields(count=12, days=84):
    """A promotion adds to that day's sales, and visitors to those of a week later."""
    table, random = shops(count, days), np.random.default_rng(2)
    table["promotion"] = random.choice(["none", "poster"], len(table), p=[0.8, 0.2])
    table["visitors"] = random.normal(size=len(table))
    table["region"] = table["shop"] % 3
    effects = (table["promotion"] == "poster") + 0.3 * np.roll(table["visitors"], 7)
    return table.assign(sales=table["sales"] + table["unit"] * effects)


FIELDS = {"known": "promotion", "past": "visitors", "fixed": "region"}


def test_known_and_past_fields_are_learnt_from():
    table = with_fields(24)
    earlier = prepared(table[table["day"] < 77], **FIELDS)

    metrics = evaluate(fit(earlier, validation_share=0, epochs=8), prepared(table))

    # Either field alone leaves over 0.45 of the naive error, even to a perfect forecast.
    assert metrics["mase"] < 0.35 * metrics["naive_mase"]


def test_nothing_from_the_validation_times_reaches_the_weights():
    """The series end on different days, and one starts after the others' training has ended."""
    table = with_fields()
    table = table[(table["day"] < 84 - table["shop"]) & ((table["shop"] > 0) | (table["day"] > 75))]
    first = quickly(table, **FIELDS)
    cutoff = first.member.preprocessing.windowing.cutoff

    def spoilt(since):
        other = table.copy()
        other.loc[other["day"] >= since, ["sales", "visitors", "promotion"]] = -1e9, 50.0, "new"
        return quickly(other, **FIELDS)

    assert (table["day"] >= cutoff).mean() == pytest.approx(0.1, abs=0.02)
    assert (weights(later := spoilt(cutoff)) == weights(first)).all()
    assert history(later, "validation_loss") != history(first, "validation_loss")
    assert not np.array_equal(weights(spoilt(cutoff - 1)), weights(first))


def test_nothing_from_the_future_reaches_a_window_but_the_known_fields():
    table = with_fields()
    preprocessing = quickly(table, **FIELDS).member.preprocessing

    def inputs(since, **values):
        other = table.copy()
        other.loc[other["day"] >= since, list(values)] = list(values.values())
        (chunk,) = prepared(other).chunks
        return preprocessing.examples(chunk, None).inputs["window"]

    usual = inputs(84, sales=0.0)
    assert (inputs(77, sales=-1e9, visitors=50.0) == usual).all()
    for changed in (
        inputs(77, promotion="poster"),
        inputs(76, sales=0.0),
        inputs(76, visitors=9.0),
    ):
        assert (changed != usual).any(axis=1).all()


def test_a_forecast_needs_the_known_fields_of_its_own_days():
    table = with_fields()
    trained = quickly(table, known="promotion", unknown="sales: -1")
    planned = table.assign(sales=table["sales"].mask(table["day"] >= 77, -1))

    assert forecast(trained, planned)["times"].tolist() == list(map(str, range(77, 84))) * 12
    with pytest.raises(DataError, match='"promotion", series "3": expected a value at 80, since'):
        forecast(trained, planned.drop(3 * 84 + 80))
    with pytest.raises(DataError, match='"promotion", series "0": expected a value at 79, since'):
        forecast(
            trained, planned.assign(promotion=planned["promotion"].mask(table["day"] == 79, ""))
        )
    with pytest.raises(DataError, match='series "0": expected at least one value to forecast from'):
        forecast(trained, planned[planned["day"] >= 77])


def test_a_blank_that_training_had_is_a_value_of_a_known_field():
    table = with_fields().replace("none", "")
    planned = table.assign(sales=table["sales"].mask(table["day"] >= 77))

    assert len(forecast(quickly(planned, known="promotion"), planned)) == 12 * 7


@pytest.mark.parametrize("placeholder", [0, -1])
def test_future_rows_that_unknown_does_not_name_are_not_silently_history(placeholder):
    table = with_fields()
    table.loc[table["day"] >= 77, "sales"] = placeholder

    trained = quickly(table, known="promotion")

    (warning,) = trained.provenance.warnings
    assert f'Every series ends with "sales" at {placeholder}' in warning
    with pytest.raises(DataError, match=f'after the last "sales", which is {placeholder}'):
        forecast(trained, table)
    assert not quickly(table.assign(sales=1.0 * (table["day"] == 3))).provenance.warnings


def test_a_gaps_row_need_not_have_the_fixed_fields():
    table = with_fields()
    gappy = table.astype({"region": float})
    gappy.loc[table["day"] == 0, ["sales", "region"]] = np.nan
    trained = quickly(table, fixed="region")

    assert forecast(trained, gappy).equals(forecast(trained, table[table["day"] > 0]))


@pytest.mark.parametrize(
    "table",
    [shops(12, 3), shops(10, 20).assign(day=range(200))],
    ids=["each one window", "one after another"],
)
def test_series_that_cannot_be_validated_on_are_all_trained_on(table):
    provenance = quickly(table, horizon=2).provenance

    assert provenance.training_rows == len(table) - table["shop"].nunique()
    assert provenance.validation_rows == 0


def test_two_workers_reach_the_weights_of_one():
    table, options = shops(100, 30), FitOptions(epochs=2, optimizer="sgd", workers=2)

    def work(world, log):
        return fit_job.fit(
            mlp(4, dropout=0.0), own(prepared(table), world), options, log, world=world
        )

    (shared,) = filter(None, together(2, work))
    alone = fit(prepared(table), mlp(4, dropout=0.0), epochs=2, optimizer="sgd")

    assert min(rows_by_worker(shared)) > 0
    assert weights(shared) == pytest.approx(weights(alone), abs=1e-4)
    assert history(shared, "validation_loss") == pytest.approx(
        history(alone, "validation_loss"), 1e-4
    )


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    options, log = FitOptions(epochs=3, checkpoint="run", checkpoint_steps=5), Log()
    steps, advance = iter(range(17)), Optimizer.advance

    def failing(*given):
        if next(steps, None) is None:
            raise InterruptedError
        return advance(*given)

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "advance", failing)
        with pytest.raises(InterruptedError):
            fit_job.fit(mlp(4), prepared(SHOPS), options, Log())

    resumed = fit_job.fit(mlp(4), prepared(SHOPS), options, log)

    assert "at step 15" in log.notes[0]
    assert (weights(resumed) == weights(fit(prepared(SHOPS), mlp(4), epochs=3))).all()


def test_a_search_ranks_its_trials_by_mase():
    choices = [{"name": "learning_rate", "choices": ["1e-9", "0.01"]}]
    space = Space.of(choices, mlp(8), FitOptions(epochs=3, monitor="mase"))

    best = search(space, SearchOptions(method="grid"), prepared(SHOPS), Log())

    first, second = best.provenance.leaderboard
    assert "0.01" in first["settings"]
    assert first["score"] == min(history(best, "monitored")) < second["score"]
    assert len(forecast(best, SHOPS)) == 12 * 7


def test_a_model_trains_further_on_later_rows(model):
    further = fit(prepared(SHOPS, horizon=None), start_from=model, epochs=1, learning_rate=1e-6)

    assert weights(further) == pytest.approx(weights(model), abs=1e-4)


def test_a_further_run_validates_only_on_times_that_the_starting_model_lacks(model):
    later, older = (
        fit(prepared(SHOPS[SHOPS["day"] < days]), start_from=model, epochs=1) for days in (80, 60)
    )

    assert later.member.preprocessing.windowing.cutoff == 77
    assert not later.provenance.warnings
    assert "was trained on the times that are held out" in older.provenance.warnings[0]
    assert "may flatter" in evaluate(older, prepared(EARLIER))["warnings"][0]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: score(m, SHOPS), "no answer for a single row. Use model.forecast"),
        (lambda m: export(m, ".keras"), "Export it as .onnx"),
        (lambda m: combining.ensemble([m, m], ""), "Average their forecasts"),
        (lambda m: evaluate(m, records(SHOPS, target="sales")), "needs rows from Datasets.series"),
        (lambda m: evaluate(m, prepared(SHOPS, series="unit")), 'series: expected "shop"'),
        (lambda m: evaluate(m, prepared(SHOPS, horizon=8)), "horizon: expected 7"),
        (lambda m: evaluate(m, prepared(SHOPS, unknown="sales: -1")), "-1 .* as a real value"),
        (lambda m: fit(records(SHOPS, target="sales"), start_from=m), "forecast"),
        (lambda _: fit(prepared(SHOPS), split="random"), "always on the latest times"),
        (lambda _: fit(prepared(SHOPS), loss="huber"), "huber does not suit"),
        (
            lambda _: cross_validate("", prepared(SHOPS), FoldOptions(), FitOptions(), Log()),
            "on the future",
        ),
    ],
)
def test_what_makes_no_sense_for_series_is_refused(model, use, message):
    with pytest.raises(DeepLearningError, match=message):
        use(model)


def test_a_model_of_rows_does_not_forecast():
    with pytest.raises(OptionError, match="trained on series, received a regression model"):
        forecast(fit(records(SHOPS, target="sales"), mlp(2), **QUICK), SHOPS)
