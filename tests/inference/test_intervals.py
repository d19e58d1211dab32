"""Intervals are judged on new rows, from generators whose noise is known."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm

from hpcc_dl.config import EvaluateOptions, FitOptions, IntervalOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.inference import intervals
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.jobs.search import search
from hpcc_dl.models import combining
from hpcc_dl.models import model as stored
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.conformal import Fields, HeldOut, Ranges
from hpcc_dl.tuning.settings import SearchOptions
from hpcc_dl.tuning.space import Space
from making import Log, fit, mlp, own, records, score
from processes import together

QUICK = {"epochs": 4, "batch_size": 128, "learning_rate": 0.02, "validation_share": 0.4}
NETWORK = mlp(16, dropout=0)


def noisy(rows, seed):
    """The noise follows `b` and `kind`, which say nothing about the mean."""
    rng = np.random.default_rng(seed)
    a, b, kind = rng.normal(size=rows), rng.uniform(size=rows), rng.choice(list("pqr"), rows)
    noise = (0.5 + 2 * b) * np.where(kind == "q", 3, 1)
    return {"a": a, "b": b, "kind": kind, "y": 10 * a + noise * rng.normal(size=rows)}, noise


def classes(rows, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, 4))
    label = (2 * points + rng.gumbel(size=points.shape)).argmax(1)
    chances = np.exp(2 * points) / np.exp(2 * points).sum(1, keepdims=True)
    return {**dict(zip("abcd", points.T, strict=True)), "y": np.array(list("wxyz"))[label]}, chances


NEW, NOISE = noisy(8_000, 1)


def added(model, columns, coverage=0.9, target=""):
    scorer = Scorer(stored.from_bytes(stored.to_bytes(model)), EvaluateOptions(target=target))
    return intervals.Intervals(scorer, coverage).score(Chunk.at(1, pa.record_batch(columns)))[1]


def inside(model, columns=NEW, coverage=0.9):
    found = added(model, columns, coverage)
    return (found["low"] <= columns["y"]) & (columns["y"] <= found["high"])


@pytest.fixture(scope="module")
def trained():
    return fit(records(noisy(8_000, 0)[0], target="y"), NETWORK, **QUICK)


@pytest.mark.parametrize(("coverage", "slack"), [(0.5, 0.03), (0.9, 0.02), (0.99, 0.006)])
def test_any_coverage_can_be_chosen_after_training(trained, coverage, slack):
    assert inside(trained, coverage=coverage).mean() == pytest.approx(coverage, abs=slack)


def test_the_width_follows_noise_that_the_prediction_knows_nothing_of(trained):
    found, covered = added(trained, NEW), inside(trained)

    errors = np.hypot(NOISE, score(trained, NEW).answers.value - 10 * NEW["a"])
    ratios = np.subtract(found["high"], found["low"]) / (2 * norm.ppf(0.95) * errors)
    assert np.percentile(ratios, [5, 95]) == pytest.approx(1, abs=0.25)
    for rows in np.array_split(np.argsort(NOISE), 4):
        assert covered[rows].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("count", [19, 60])
def test_few_rows_and_many_useless_fields_still_cover_nine_in_ten_on_average(count):
    rng, ranges, covered = np.random.default_rng(0), Ranges(lambda values: values), []

    def drawn(rows):
        predicted = rng.uniform(1, 5, (rows, 1))
        truth = predicted * rng.standard_t(4, (rows, 1))
        fields = Fields(rng.normal(size=(rows, 15)), [False] * 15)
        return HeldOut(fields, predicted, predicted + truth, np.ones(rows))

    for _ in range(150):
        fitted, new = ranges.fit(drawn(count)), drawn(200)
        found = ranges.apply([(fitted, new.fields)], new.outputs, 0.9)
        covered.append((found["lows"] <= new.targets) & (new.targets <= found["highs"]))

    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


def test_coverage_goes_by_the_rows_weights():
    def weighed(rows, seed):  # no feature tells the heavy rows, which are the noisy ones
        rng = np.random.default_rng(seed)
        a, weight = rng.normal(size=rows), rng.choice([0, 1, 1, 1, 9], rows)
        return {"a": a, "weight": weight, "y": a + np.maximum(weight, 1) * rng.normal(size=rows)}

    model = fit(records(weighed(8_000, 0), target="y", weight="weight"), NETWORK, **QUICK)

    new = weighed(20_000, 1)
    assert np.average(inside(model, new), weights=new["weight"]) == pytest.approx(0.9, abs=0.03)


def test_each_number_of_a_target_has_its_own_range():
    def pairs(rows, seed):
        columns, _ = noisy(rows, seed)
        return columns | {"z": 5_000 + 100 * np.random.default_rng(seed + 9).normal(size=rows)}

    model = fit(records(pairs(5_000, 0), target="y, z"), NETWORK, **QUICK)

    found, truth = added(model, new := pairs(5_000, 1)), np.column_stack([new["y"], new["z"]])
    covered = (found["lows"] <= truth) & (truth <= found["highs"])
    assert covered.mean(0) == pytest.approx(0.9, abs=0.025)
    assert np.mean(found["highs"], 0)[1] == pytest.approx(5_000 + 164.5, abs=15)
    assert added(model, new, target="Z")["high"] == pytest.approx(np.array(found["highs"])[:, 1])


def test_targets_of_different_tasks_are_each_calibrated_on_the_rows_that_have_them():
    def both(rows, seed):
        columns, _ = noisy(rows, seed)
        luck = np.random.default_rng(seed + 9).logistic(size=rows)
        return columns | {"sign": np.where(2 * columns["a"] > luck, "up", "down")}

    columns = both(8_000, 0)
    lacking = pa.array(columns["y"], mask=np.arange(8_000) % 2 == 0)
    model = fit(records(columns | {"y": lacking}, target="sign, y"), NETWORK, **QUICK)

    new = both(8_000, 1)
    ranges, sets = added(model, new, target="y"), added(model, new, target="sign")["classes"]
    covered = (ranges["low"] <= new["y"]) & (new["y"] <= ranges["high"])
    assert covered.mean() == pytest.approx(0.9, abs=0.025)
    assert np.mean(list(map(list.__contains__, sets, new["sign"]))) == pytest.approx(0.9, abs=0.02)
    with pytest.raises(OptionError, match="Pass target"):
        added(model, new)


def test_amounts_that_are_mostly_zero_reach_zero_and_go_no_lower():
    def claims(rows, seed):
        rng = np.random.default_rng(seed)
        a = rng.uniform(size=rows)
        return {"a": a, "y": (rng.random(rows) < 0.1 + a / 2) * rng.gamma(2, 100, rows)}

    model = fit(records(claims(4_000, 0), target="y"), NETWORK, **QUICK)

    assert set(added(model, new := claims(4_000, 1))["low"]) == {0}
    assert inside(model, new).mean() == pytest.approx(0.95, abs=0.02)


def test_a_count_s_range_follows_its_exposure_and_is_never_below_zero():
    def policies(rows, seed):
        rng = np.random.default_rng(seed)
        a, years = rng.normal(size=rows), np.exp(rng.uniform(-3, 4, rows))
        return {"a": a, "years": years, "y": rng.poisson(years * np.exp(a / 2))}

    model = fit(records(policies(6_000, 0), target="y", exposure="years"), NETWORK, **QUICK)

    new = policies(6_000, 1)
    found, covered, mean = (
        added(model, new),
        inside(model, new),
        new["years"] * np.exp(new["a"] / 2),
    )
    assert min(found["low"]) == 0
    assert all(covered[rows].mean() > 0.87 for rows in np.array_split(np.argsort(mean), 4))
    widths = np.subtract(found["high"], found["low"]) / (2 * norm.ppf(0.95) * np.sqrt(mean))
    assert np.median(widths[mean > 10]) == pytest.approx(1, abs=0.15)


def test_a_classifier_s_sets_are_as_small_as_the_true_probabilities_would_make_them():
    model = fit(records(classes(8_000, 0)[0], target="y"), NETWORK, **QUICK)
    new, chances = classes(8_000, 1)

    sets = added(model, new)["classes"]

    covered = np.mean([label in own for label, own in zip(new["y"], sets, strict=True)])
    assert covered == pytest.approx(0.9, abs=0.02)
    ranked = -np.sort(-chances, axis=1)
    gains = ranked[:, 0].sum() + np.sort(ranked[:, 1:], axis=None)[::-1].cumsum()
    least = 1 + gains.searchsorted(covered * len(sets)) / len(sets)
    assert np.mean(list(map(len, sets))) == pytest.approx(least, rel=0.05)
    assert np.mean([own[0] for own in sets] == np.array(list("wxyz"))[chances.argmax(1)]) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_are_alike_are_not_all_left_out_of_their_sets(seed):
    def two_kinds(rows, seed):  # leaving out the rarest pair of kind and class would cover 85%
        rng = np.random.default_rng(seed)
        kind = rng.choice(["p", "q"], rows)
        return {"kind": kind, "y": rng.random(rows) < np.where(kind == "p", 0.3, 0.6)}

    model = fit(records(two_kinds(1_500, seed), target="y"), NETWORK, **QUICK)

    assert [len(own) for own in added(model, {"kind": ["p", "q"]})["classes"]] == [2, 2]


@pytest.mark.parametrize(("loss", "zeros", "wanted"), [("gamma", 0, 0.9), ("tweedie", 0.5, 0.95)])
def test_an_amount_on_a_log_link_is_covered(loss, zeros, wanted):
    def amounts(rows, seed):
        rng = np.random.default_rng(seed)
        a = rng.normal(size=rows)
        return {"a": a, "y": rng.gamma(2, np.exp(a)) * (rng.random(rows) >= zeros)}

    model = fit(records(amounts(3_000, 0), target="y"), NETWORK, **QUICK, loss=loss)

    assert inside(model, amounts(4_000, 1)).mean() == pytest.approx(wanted, abs=0.025)


def test_two_workers_draw_the_sample_of_one_and_store_little(trained, monkeypatch):
    monkeypatch.setattr(intervals, "_MOST_ROWS", 1_000)
    columns, options = noisy(8_000, 0)[0], FitOptions(**QUICK, workers=2)

    def work(world, log):
        data = own(records(columns, target="y"), world)
        return fit_job.fit(NETWORK, data, options, log, world=world)

    (shared,) = filter(None, together(2, work))
    alone = fit(records(columns, target="y"), NETWORK, **QUICK)

    assert len(shared.provenance.workers) == 2
    assert shared.member.intervals["rows"] == pytest.approx(1_000, rel=0.1)
    assert added(shared, NEW)["high"] == pytest.approx(added(alone, NEW)["high"], abs=0.01)
    assert len(json.dumps(trained.member.intervals)) < 8_000  # for 3,200 rows


@pytest.mark.long
def test_a_small_table_s_second_training_keeps_the_intervals_of_its_first():
    model = fit(records(noisy(1_500, 0)[0], target="y"))

    assert (model.provenance.training_rows, model.member.intervals["rows"]) == (1_500, 150)
    assert inside(model).mean() == pytest.approx(0.9, abs=0.05)


def test_a_warm_start_calibrates_anew_and_an_ensemble_takes_the_mean(trained):
    columns, _ = noisy(5_000, 2)
    further = fit(records(columns, target="y"), start_from=trained, **QUICK)

    assert further.member.intervals["rows"] == 2_000
    assert inside(further).mean() == pytest.approx(0.9, abs=0.025)
    assert inside(combining.ensemble([trained, further])).mean() == pytest.approx(0.9, abs=0.025)
    with pytest.raises(OptionError, match="the model has none, since its weights are an average"):
        added(combining.average([trained, further]), NEW)


def test_a_warm_start_allows_for_validation_rows_that_the_starting_model_has_learnt_by_heart():
    def wide(first, last):
        rng = np.random.default_rng(0)
        points, luck = rng.normal(size=(30, 5_000))[:, first:last], rng.normal(size=(2, 5_000))
        y, sign = points[0] + luck[:, first:last]
        return {f"x{n}": x for n, x in enumerate(points)} | {"y": y, "sign": sign > 0}

    options = {"batch_size": 128, "learning_rate": 0.02, "validation_share": 0.4}
    old, more = (records(wide(*rows), target="y, sign") for rows in [(0, 1_000), (101, 1_100)])
    first = fit(old, mlp(64, dropout=0), epochs=30, **options)

    further, new = fit(more, start_from=first, epochs=1, **options), wide(2_000, 5_000)

    ranges, sets = added(further, new, target="y"), added(further, new, target="sign")["classes"]
    assert 0.87 < np.mean((ranges["low"] <= new["y"]) & (new["y"] <= ranges["high"])) < 0.97
    truth = np.where(new["sign"], "true", "false")
    assert 0.87 < np.mean(list(map(list.__contains__, sets, truth))) < 0.97


def test_a_resumed_run_and_a_search_end_with_the_intervals_of_a_plain_run(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    columns, options = noisy(1_000, 0)[0], QUICK | {"patience": 4}
    space = Space.of([{"name": "hidden", "choices": ["16"]}], NETWORK, FitOptions(**options))

    plain, resumed = (
        fit(records(columns, target="y"), NETWORK, **options, checkpoint="run") for _ in range(2)
    )
    best = search(space, SearchOptions(method="grid"), records(columns, target="y"), Log())

    assert added(resumed, NEW) == added(plain, NEW) == added(best, NEW)


def test_a_model_that_was_not_calibrated_on_unseen_rows_says_why(trained):
    columns = noisy(200, 0)[0]
    unvalidated = fit(records(columns, target="y"), NETWORK, epochs=1, validation_share=0)
    again = fit(records(columns, target="y"), start_from=unvalidated, epochs=1)
    validated = fit(records(columns, target="y"), NETWORK, epochs=1)
    released = replace(validated, members=[replace(validated.member, intervals={})])
    resplit = fit(records(columns, target="y"), start_from=released, epochs=1, seed=5)
    flags = columns | {"y": columns["a"] > 0, "z": columns["b"] > 0.5}
    multilabel = fit(records(flags, target="y, z"), NETWORK, epochs=1)

    for model, why in [
        (unvalidated, "no validation rows"),
        (again, "was trained on its validation rows"),
        (resplit, "was trained on its validation rows"),
        (released, "a release that had none"),
        (combining.ensemble([trained, unvalidated]), "member 2 has none"),
        (multilabel, "received a multilabel model"),
    ]:
        with pytest.raises(OptionError, match=why):
            added(model, columns)


def test_a_coverage_that_the_rows_cannot_show_is_refused():
    model = fit(records(noisy(190, 0)[0], target="y"), NETWORK, epochs=1)

    assert len(added(model, NEW, 0.9)["low"]) == len(NOISE)
    with pytest.raises(
        OptionError, match=r"0.95 needs 39 validation rows, .* 19, .* at most 0.9\."
    ):
        added(model, NEW, 0.95)


@pytest.mark.parametrize("coverage", [90, 1, 0, -0.9, float("nan")])
def test_a_coverage_is_a_share(coverage):
    with pytest.raises(OptionError, match=r"above 0 and below 1, such as 0\.9, received"):
        IntervalOptions(interval=coverage)
