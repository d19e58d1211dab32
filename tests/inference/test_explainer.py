"""Explanations and hidden vectors, against causes that the data was made with and arithmetic."""

import math
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import DataError
from hpcc_dl.inference import explainer
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.combining import ensemble
from hpcc_dl.records.source import Chunk
from making import fit, mlp, records, score

QUICK = {"epochs": 12, "batch_size": 64, "learning_rate": 0.02, "validation_share": 0.0}


def explain(model, columns, keep_bad_rows=False):
    made = explainer.Explainer(Scorer(model, EvaluateOptions()))
    explained = made.explain(Chunk.at(1, pa.record_batch(columns)), keep_bad_rows)
    return explained, dict(zip(made.fields, explained.effects.T, strict=True))


def first(columns, rows):
    return {name: values[:rows] for name, values in columns.items()}


@pytest.fixture(scope="module")
def houses():
    """Twelve fields, of which five decide the price, and what each of those adds to it."""
    rng, rows = np.random.default_rng(0), 1_500
    columns = {f"noise{n}": rng.normal(size=rows) for n in range(5)}
    columns["Area"], columns["age"] = rng.uniform(50, 150, rows), rng.uniform(0, 40, rows)
    columns["town"] = rng.choice(["plain", "dear", "cheap"], rows, p=[0.5, 0.25, 0.25])
    columns["agent"] = rng.choice(["north", "south", "east"], rows)
    columns["sold"] = 20240101 + rng.integers(0, 28, rows)
    columns["notes"] = rng.choice(["a damp old house", "a nice old house", ""], rows)
    has_pool = rng.random(rows) < 0.5
    columns["photo"] = [bytes([255 * pool] * 4 + [0] * 12) for pool in has_pool.tolist()]
    causes = {
        "Area": columns["Area"] - np.median(columns["Area"]),
        "age": -1.5 * (columns["age"] - np.median(columns["age"])),
        "town": 40.0 * (columns["town"] == "dear") - 30 * (columns["town"] == "cheap"),
        "notes": -35.0 * (columns["notes"] == "a damp old house"),
        "photo": 25.0 * has_pool,
    }
    data = records(
        columns | {"price": 300 + sum(causes.values())},
        target="price",
        roles="notes: text; photo: pixels; sold: date",
    )
    return fit(data, mlp(32, dropout=0.0), **QUICK), first(columns, 100), first(causes, 100)


def test_each_cause_is_found_with_its_sign_and_size_and_nothing_else_is(houses):
    model, columns, causes = houses

    explained, effects = explain(model, columns)

    assert set(effects) == set(columns)
    for name, effect in effects.items():
        assert np.abs(effect - causes.get(name, 0)).mean() < 2, name
    assert explained.baselines == pytest.approx(300, abs=4)
    assert explained.baselines + sum(effects.values()) == pytest.approx(
        score(model, columns).answers.value, abs=1e-3
    )
    assert not effects["town"][columns["town"] == "plain"].any()


def test_a_rows_effects_depend_on_no_other_row_and_on_no_batch_size(houses, monkeypatch):
    model, columns, _ = houses
    together = explain(model, first(columns, 3))[0].effects

    monkeypatch.setattr(explainer, "_BYTES_A_PASS", 5_000)

    assert explain(model, first(columns, 2))[0].effects == pytest.approx(together[:2], abs=1e-3)


def test_a_bad_row_is_named_or_kept_with_its_problem(houses):
    model, columns, _ = houses
    columns = first(columns, 2) | {"age": [3.0, math.inf]}

    assert list(explain(model, columns, keep_bad_rows=True)[0].scored.problems) == [1]
    with pytest.raises(DataError, match='Field "age", row 2'):
        explain(model, columns)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "reconstruction", "both"])
def test_effects_are_the_shapley_values_of_what_score_gives(task):
    rng = np.random.default_rng(1)
    columns = {name: rng.normal(size=201) for name in "abc"}
    columns["kind"] = rng.choice(["usual", "odd"], 201, p=[0.7, 0.3])
    a, b, c, kind = columns.values()
    targets = {
        "multiclass": {"y": (a * b > 0).astype(int) + (c > 0)},
        "multilabel": {"y": a * b > 0, "z": kind == "odd"},
        "reconstruction": {},
    }.get(task, {"y": a * b > c})
    selection = {"target": ", ".join(targets)} if targets else {"task": task}
    options = {"epochs": 2, "validation_share": 0.0, "learning_rate": 0.05}
    model = fit(records(columns | targets, **selection), mlp(8), **options)
    if task == "both":
        other = fit(records({"b": b, **targets}, **selection), mlp(4), **options)
        model = ensemble([other, model])
    typical = {"a": np.median(a), "b": np.median(b), "c": np.median(c), "kind": "usual"}
    row = {"a": 1.5, "b": -1.0, "c": 0.7, "kind": "odd"}
    subsets = [set(chosen) for size in range(5) for chosen in combinations(row, size)]
    mixed = {name: [(row if name in own else typical)[name] for own in subsets] for name in row}
    answers = score(model, mixed).answers
    follows_class = task in ("multiclass", "multilabel")
    values = answers.outputs[:, answers.outputs[-1].argmax()] if follows_class else answers.value

    _, effects = explain(model, {name: [value] for name, value in row.items()})

    for name in row:
        shapley = sum(
            (values[subsets.index(own | {name})] - values[index]) / (4 * math.comb(3, len(own)))
            for index, own in enumerate(subsets)
            if name not in own
        )
        assert effects[name] == pytest.approx([shapley], abs=1e-5)


def test_features_are_what_the_last_layer_makes_the_answer_from():
    columns = {"x": np.linspace(-1, 1, 60), "y": np.linspace(-1, 1, 60) > 0}
    model = fit(records(columns, target="y"), mlp(5, 3), epochs=1)
    *_, kernel, bias = (weight for _, weight in sorted(model.member.weights.items()))
    chunk, scorer = Chunk.at(1, pa.record_batch(columns)), Scorer(model, EvaluateOptions())

    vectors = scorer.features(chunk, "").answers.outputs

    odds = np.exp(vectors @ kernel + bias)
    positive = odds[:, -1] / (odds.sum(axis=1) + (odds.shape[1] == 1))
    assert positive == pytest.approx(scorer.score(chunk).answers.value, abs=1e-6)
    wide = next(layer for layer in model.provenance.layers if layer["shape"] == [5])
    assert scorer.features(chunk, wide["name"]).answers.outputs.shape == (60, 5)
    twice = Scorer(ensemble([model, model]), EvaluateOptions()).features(chunk, "")
    assert twice.answers.outputs.tolist() == np.hstack([vectors, vectors]).tolist()
