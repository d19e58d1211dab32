"""The search of every field for segments that a model gets wrong, and the means' intervals."""

import numpy as np
import pytest

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.combining import task_of
from hpcc_dl.review.means import Means, Sums
from hpcc_dl.review.segments import Segments
from hpcc_dl.tasks.metrics import Outcomes
from making import records
from reviewing import about, customers, merged, model_of, reordered, values

ROWS = 6_000
KEPT = ("usage", "calls", "region", "income", "joined", "churned", "spend")


def searched(target, table, workers):
    scorer = Scorer(model_of(target), EvaluateOptions())

    def measure(data):
        found = Segments(scorer, data.selection)
        scorer.measure(data, also=[found.add])
        return found

    return merged(measure, {name: table[name] for name in (*KEPT[:5], target, "id")}, workers)


@pytest.fixture(scope="module")
def table():
    return customers(ROWS) | {"id": [f"c{n}" for n in range(ROWS)]}


@pytest.mark.parametrize("target", ["churned", "spend"])
def test_a_planted_segment_is_the_worst_on_any_workers(table, target):
    one = searched(target, table, 1)
    four = searched(target, reordered(table, np.argsort(table["income"])), 4)

    worst, own = one.worst()[0], table["region"] == "west"
    assert (worst["field"], worst["segment"], worst["rows"]) == ("region", "west", own.sum())
    assert worst["actual"] == pytest.approx(table[target][own].mean())
    assert worst["predicted"] == pytest.approx(values(model_of(target), table)[own].mean())
    assert four.result() == about(one.result())
    assert {row["field"] for row in one.result()} == set(KEPT[:5])


@pytest.mark.parametrize("target", ["churned", "spend"])
def test_a_model_that_is_right_has_no_worst_segment(table, target):
    random, value = np.random.default_rng(1), values(model_of(target), table)
    truth = random.random(ROWS) < value if target == "churned" else random.normal(value, 5)

    assert searched(target, table | {target: truth}, 2).worst() == []


def test_a_model_s_other_target_is_not_cut_into_segments(table):
    scorer = Scorer(model_of("churned, spend"), EvaluateOptions(target="churned"))
    data = records({name: table[name] for name in KEPT})
    found = Segments(scorer, data.selection)

    scorer.measure(data, also=[found.add])

    assert {row["field"] for row in found.result()} == set(KEPT[:5])


@pytest.mark.parametrize("kind", ["sampled class", "claims", "few numbers"])
def test_the_interval_of_a_mean_covers_the_truth(kind):
    random, rows = np.random.default_rng(0), {"few numbers": 6}.get(kind, 400)
    means = Means(task_of(model_of("churned" if kind == "sampled class" else "spend")).unscaled())

    def sums(count):
        weights, outputs = np.ones(count), np.full((count, 1), 0.0)
        if kind == "sampled class":  # one negative row in ten was kept
            targets = (random.random(count) < 0.5).astype(int)
            weights, outputs = np.where(targets, 1.0, 10), np.full((count, 2), 0.5)
        elif kind == "claims":
            targets = random.poisson(0.01, (count, 1)).astype(float)
        else:
            targets = random.normal(3, 2, (count, 1))
        return Sums(*means.of_rows(Outcomes(outputs, targets, weights, weights))[1].sum(axis=0))

    truth, whole = {"sampled class": 1 / 11, "claims": 0.01}.get(kind, 3), sums(50_000)
    found = [means.figures(sums(rows), whole) for _ in range(1_000)]

    assert 0.93 <= np.mean([own["low"] <= truth <= own["high"] for own in found]) <= 0.975
