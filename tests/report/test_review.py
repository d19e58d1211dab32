"""What the report tells a reviewer, on generated customers whose truth is known."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.inference import predict
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import from_bytes, to_bytes, with_provenance
from hpcc_dl.report import charts, dependence, judging
from hpcc_dl.report.findings import Findings
from hpcc_dl.review.drift.detection import Drift
from making import fit, mlp, records
from reporting import Page, report
from test_stored_formats import prepared

FIXTURES = Path(__file__).parents[1] / "fixtures"
BRIEF = {"epochs": 8, "learning_rate": 0.03}


def customers(rows, seed, planted=0.0):
    """`planted` raises the log-odds of one region, which no model reads."""
    rng = np.random.default_rng(seed)
    plan, region = rng.choice(["basic", "family"], rows), rng.choice(list("ABCDEFGH"), rows)
    bill, age = rng.normal(60, 20, rows), rng.integers(18, 80, rows)
    odds = np.exp(-3.5 + (bill - 60) / 20 + (plan == "basic") + planted * (region == "C"))
    churned = np.where(rng.random(rows) < odds / (1 + odds), "yes", "no")
    return {"plan": plan, "bill": bill, "age": age, "region": region, "churned": churned}


def trained(seed, described=""):
    data = records(customers(20_000, seed), target="churned", exclude="region")
    return fit(data, described, **BRIEF if described else {})


def off(model, columns):
    found = Findings(model, Scorer(model, EvaluateOptions()), records(columns))
    gaps = judging.gaps(found.segments, found.curve.lift(), are_shares=True)
    return [(row["field"], row["segment"]) for row in gaps.off]


@pytest.fixture(scope="module")
def model():
    """A logistic regression, which is what the truth is."""
    return from_bytes(to_bytes(trained(0, mlp())))


def test_it_opens_with_what_the_model_is_and_ends_with_its_layers(model):
    shown = Page(report(model, customers(4_000, 1), 4_000))

    assert shown.facts["Version"] == hashlib.sha256(to_bytes(model)[:-64]).hexdigest()
    assert shown.facts["Made"].startswith(model.provenance.created[:10])
    facts = [shown.facts[name] for name in ("Target", "Positive class", "Threshold", "Warnings")]
    assert facts == ["churned", "yes", "0.5", "None in training"]
    assert shown.facts["Split"].startswith("18,000 rows for training and 2,000 for validation")
    assert "learning rate 0.03" in shown.facts["Options"]
    assert len(shown.images["Ranking and calibration"]) == 4
    assert list(shown.rows)[-2:] == ["Where the time went", "Layers"]
    assert (shown.rows["Worst segments"], shown.rows["Drift"][1][1]) == ([], "Steady")


def test_it_names_a_planted_segment_and_a_planted_drift(model):
    columns = customers(8_000, 1, planted=1.7)
    columns["age"] += 20
    truth = (columns["churned"] == "yes")[columns["region"] == "C"]

    shown = Page(report(model, columns, 3_000))

    ((*segment, said, actual, _),) = shown.rows["Worst segments"][1:]
    assert (segment, actual) == (["region", "C", f"{len(truth):,}"], f"{truth.mean():.1%}")
    assert f"Where region is C, it predicts {said} and the truth is {actual}." in shown.warnings
    assert [row[0] for row in shown.rows["Drift"] if row[1].startswith("Drifted")] == ["age"]
    assert "These rows are unlike training's in age." in shown.warnings


@pytest.mark.parametrize("rows", [2_000, 200_000])
def test_no_other_segment_is_named_among_few_rows_or_many(model, rows):
    assert off(model, customers(rows, 2)) == []
    assert off(model, customers(rows, 3, planted=1.7)) == [("region", "C")]


def test_one_small_branch_among_hundreds_is_named(model):
    columns, rng = customers(40_000, 4), np.random.default_rng(4)
    columns["branch"] = np.char.add("no. ", rng.integers(0, 200, 40_000).astype(str))
    bad = np.flatnonzero((columns["plan"] == "family") & (abs(columns["bill"] - 70) < 3))[:120]
    assert off(model, columns) == []

    columns["branch"][bad] = "bad"  # whose customers had a chance of 4.8%
    columns["churned"][bad] = np.where(np.arange(120) < 0.218 * 120, "yes", "no")

    assert off(model, columns) == [("branch", "bad")]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(5))
def test_the_same_holds_for_the_default_network(seed):
    model = trained(10 + seed)

    for rows in (2_000, 20_000, 200_000):
        assert off(model, customers(rows, 20 + seed)) == []
        assert off(model, customers(rows, 30 + seed, planted=1.7)) == [("region", "C")]


def test_a_model_that_has_it_backwards_is_no_better_than_the_baseline(model):
    columns = customers(500, 1)
    columns["bill"], share = 120 - columns["bill"], np.mean(columns["churned"] == "no")

    text = report(model, columns, 500)

    assert re.search(r"</b>accuracy\s*<small[^>]*>baseline ([^<]*)", text)[1] == f"{share:.1%}"
    assert re.match("The model is no better than the baseline in .*ROC AUC", Page(text).warnings[0])


def test_a_loss_of_the_user_s_choosing_has_no_baseline(model):
    other = with_provenance(model, options=model.provenance.options | {"loss": "hinge"})

    texts = (report(each, customers(70, 1)) for each in (model, other))

    assert [bool(re.search(r"</b>loss\s*<small", text)) for text in texts] == [True, False]


def test_the_network_runs_once_over_each_row(model, monkeypatch):
    counts, raw_outputs = [], predict.raw_outputs

    def counted(network, loader):
        for raw, batch in raw_outputs(network, loader):
            counts.append(len(raw))
            yield raw, batch

    monkeypatch.setattr(predict, "raw_outputs", counted)
    Findings(model, Scorer(model, EvaluateOptions()), records(customers(900, 1), 400))

    assert sum(counts) == 900


def test_the_prediction_moves_as_the_truth_does():
    rng, rows = np.random.default_rng(0), 2_000
    claims = np.where(rng.random(rows) < 0.95, 0, rng.integers(1, 50, rows))
    size, kind = rng.uniform(0, 10, rows), rng.choice(["a", "b"], rows, p=[0.3, 0.7])
    days, is_blank = rng.integers(0, 1_000, rows), rng.random(rows) < 0.1
    columns = {"size": np.where(is_blank, np.nan, size), "kind": kind, "claims": claims}
    columns |= {"day": np.datetime64("2020-01-01") + days}
    columns["price"] = np.where(is_blank, 40, 3 * size) + 10 * (kind == "a") + days / 100
    model = fit(records(columns, target="price"), mlp(), epochs=30, learning_rate=0.03)
    (chunk,), features = records(columns).chunks, model.member.preprocessing.features

    found = dependence.measure(Scorer(model, EvaluateOptions()), features, chunk)

    size, kind, claims, day = found
    assert np.polyfit(size.places, size.along[:, 0], 1)[0] == pytest.approx(3, rel=0.05)
    assert size.named[""][0] == pytest.approx(40 + 3 + 5, rel=0.05)
    assert list(kind.named) == ["b", "a"]
    assert kind.named["a"][0] - kind.named["b"][0] == pytest.approx(10, rel=0.05)
    assert len(claims.places) >= 10
    slope = np.polyfit(day.places.astype("M8[D]").astype(int), day.along[:, 0], 1)[0]
    assert slope == pytest.approx(0.01, rel=0.1)


def test_a_released_model_says_what_it_lacks():
    stored = (FIXTURES / "model-1.model").read_bytes()
    (chunk,) = prepared().gather("test")

    text = report(from_bytes(stored), chunk.columns)

    facts = Page(text).facts
    assert (facts["Version"], "Fingerprint" in facts) == (stored[-64:].decode(), False)
    assert "earlier release" in facts["Made"]
    assert "<h2>Drift</h2>\n<p>The model has no summaries of its training rows" in text


@pytest.mark.parametrize(
    "selection", [{"target": "n", "exposure": "x"}, {"task": "reconstruction"}]
)
def test_its_drift_is_that_of_the_drift_job(selection):
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=600), "x": rng.uniform(0.1, 3, 600), "n": rng.poisson(2, 600)}
    model = fit(records(columns, **selection), mlp(4), epochs=2)
    scorer = Scorer(model, EvaluateOptions())

    found = Findings(model, scorer, records(columns)).drift.result()

    assert found == Drift(model, scorer).of(records(columns)).result()
    assert found["prediction"]["stability_index"] is not None


def test_the_first_and_the_last_of_all_dates_can_be_drawn():
    dates = np.array(["0001-01-01", "2024-01-31", "9999-12-31"], "M8[s]")

    for places in (dates[:2], dates[1:], dates[:1], dates[2:]):
        assert charts.dependence(places, np.ones((len(places), 1)), None).startswith("data:")


def test_it_says_that_a_small_table_was_trained_on_its_validation_rows_too(model):
    small = fit(records(customers(200, 0), target="churned"), patience=1)

    facts = [Page(report(each)).facts for each in (small, model)]

    assert facts[0]["Split"] == "200 rows for training and 20 for validation, held out at random"
    assert ["Second run" in each for each in facts] == [True, False]
