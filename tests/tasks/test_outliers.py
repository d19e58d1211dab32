"""A few mistaken targets or weights are bad rows, and real skew is not."""

import re

import numpy as np
import pytest

from hpcc_dl.errors import DataError
from hpcc_dl.tasks.outliers import wild_values, wild_weights
from making import evaluate, fit, mlp, records

ROWS = 300
X = np.random.default_rng(0).uniform(30, 90, ROWS)
NEAR_100 = 40 + X
QUICK = {"epochs": 10, "learning_rate": 0.05}


def spoilt(values, *bad):
    """With the bad values from row 8 on."""
    return [*values[:7], *bad, *values[7 + len(bad) :]]


@pytest.mark.parametrize(
    "bad",
    [[1e9], [1e300], [1_100], [-9_999], [-999] * 60, [1e9, -9_999, 3e8, 1e9, 20_000]],
    ids=["vast", "unsquarable", "a slipped point", "sentinel", "many sentinels", "several"],
)
def test_just_the_bad_values_are_wild(bad):
    wild = wild_values(np.array(spoilt(NEAR_100, *bad)))
    assert np.flatnonzero(wild).tolist() == list(range(7, 7 + len(bad)))


@pytest.mark.parametrize(
    ("sigma", "bad"), [(0.5, [10_000]), (1, [99_999]), (0.1, [1e3, 1e4, 1e5]), (0.1, [9_999] * 12)]
)
def test_neither_skew_nor_other_slips_hide_a_slip(sigma, bad):
    prices = 100 * np.random.default_rng(0).lognormal(0, sigma, 400)
    wild = wild_values(np.array(spoilt(prices, *bad)))
    assert np.flatnonzero(wild).tolist() == list(range(7, 7 + len(bad)))


@pytest.mark.parametrize(
    ("usual", "tier"), [(X / 3, 999), ([9.99, 49.99] * 150, 9_999), (X * 9, 999)]
)
def test_a_common_price_of_all_nines_is_a_price(usual, tier):
    assert not wild_values(np.array(spoilt(usual, *[tier] * 45))).any()


SKEWED = {
    "prices": lambda draw, rows: draw.lognormal(5, 2, rows),
    "claim sizes": lambda draw, rows: 1_000 * (1 + draw.pareto(1.5, rows)),
    "mostly no claim": lambda draw, rows: (draw.random(rows) < 0.05) * draw.lognormal(7, 2, rows),
    "returns": lambda draw, rows: draw.standard_t(2, rows),
    "often closed": lambda draw, rows: (draw.random(rows) < 0.7) * draw.normal(1_000, 5, rows),
}


@pytest.mark.parametrize("kind", SKEWED)
def test_real_skew_is_not_wild_and_does_not_hide_what_is(kind):
    draws = [SKEWED[kind](np.random.default_rng(seed), 1_000) for seed in range(100)]
    refused = sum(wild_values(values).any() for values in draws)
    assert refused <= (1 if kind == "returns" else 0)  # which have two heavy tails
    assert all(wild_values(np.append(values, 1e11))[-1] for values in draws)


def test_a_skewed_target_keeps_its_mean(prepared):
    y = SKEWED["mostly no claim"](np.random.default_rng(0), ROWS)
    assert prepared({"x": X, "y": y}).preprocessing.task.means == pytest.approx([y.mean()])


def test_a_negative_sentinel_is_wild_among_claims_that_dwarf_it():
    claims = np.append(SKEWED["claim sizes"](np.random.default_rng(0), ROWS) * 100, -9_999)
    assert np.flatnonzero(wild_values(claims)).tolist() == [ROWS]


def test_weights_that_balance_a_rare_class_are_not_wild():
    assert not wild_weights(np.append(np.ones(999), 999)).any()


YES_OR_NO, FLAGS, GRADES = ["yes", "no"] * 150, [0, 1] * 150, [1, 2, 3] * 100
BAD = {
    "a number": ({"y": spoilt(NEAR_100, 1e9)}, {}, r"y", "from 70.* to 129.*, received 1000000000"),
    "a whole number": ({"y": spoilt(range(ROWS), -99_999)}, {}, "y", "received -99999"),
    "in a set": ({"y": [[0.5, y] for y in spoilt(NEAR_100, 1e9)]}, {}, "y", "received 1000000000"),
    "of several": ({"y": X, "z": spoilt(X, 1e9)}, {"target": "y, z"}, "z", "received 1000000000"),
    "a weight": ({"y": X, "w": spoilt([1] * ROWS, 10**6)}, {"weight": "w"}, "w", "outweighs"),
    "a word": ({"y": spoilt(YES_OR_NO, "yse")}, {}, "y", 'one of no, yes, .* received "yse"'),
    "a flag": ({"y": spoilt(FLAGS, 2)}, {}, "y", 'one of 0, 1, .* received "2"'),
    "a doubled flag": ({"y": spoilt(FLAGS, 11)}, {}, "y", 'received "11"'),
    "swapped letters": ({"y": spoilt(YES_OR_NO, "on")}, {}, "y", 'received "on"'),
    "a stated binary": ({"y": spoilt(FLAGS, 2)}, {"task": "binary"}, "y", 'received "2"'),
    "a grade": ({"y": spoilt(GRADES, 2.5)}, {}, "y", r'one of 1, 2, 3, .* received "2\.5"'),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_row_is_refused_or_skipped(prepared, fault):
    columns, given, field, complaint = BAD[fault]
    columns = {"x": X, **columns}
    clean = {name: [*values[:7], *values[8:]] for name, values in columns.items()}

    with pytest.raises(DataError, match=f"Field \"{field}\", row 8: .*{complaint}.*'skip'.*'keep'"):
        prepared(columns, chunk_rows=50, **given)
    skipping = prepared(columns, {"bad_rows": "skip"}, chunk_rows=50, **given)

    expected = prepared(clean, **given)
    assert skipping.preprocessing == expected.preprocessing
    assert skipping.mean_weight == expected.mean_weight
    assert len(skipping.examples) == ROWS - 1
    assert re.match(f'Skipped 1 bad row. Field "{field}", row 8', skipping.warnings[0])


@pytest.mark.parametrize(
    ("y", "options", "given", "classes"),
    [
        (spoilt(NEAR_100, 1e9), {"bad_rows": "keep"}, {}, []),
        (spoilt(FLAGS, 2), {"bad_rows": "keep"}, {}, ["0", "1", "2"]),
        (spoilt(FLAGS, 2), {}, {"task": "multiclass"}, ["0", "1", "2"]),
        (spoilt(FLAGS, 2), {}, {"classes": "0, 1, 2"}, ["0", "1", "2"]),
        (spoilt(FLAGS, 2), {}, {"outputs": 3}, ["0", "1", "2"]),
        (spoilt(GRADES, 2.5), {}, {"task": "regression"}, []),
        (spoilt(YES_OR_NO, *["maybe"] * 5), {}, {}, ["maybe", "no", "yes"]),
        (spoilt(["win", "loss"] * 150, *["draw"] * 3), {}, {}, ["draw", "loss", "win"]),
        (spoilt(FLAGS, 2, 2), {}, {}, ["0", "1", "2"]),
        (spoilt([0] * ROWS, 1_200, 353.2, 80.5), {}, {}, []),
    ],
)
def test_what_is_meant_is_kept(prepared, y, options, given, classes):
    fitted = prepared({"x": X, "y": y}, options, **given)
    assert (fitted.preprocessing.task.classes, len(fitted.examples)) == (classes, ROWS)


@pytest.mark.parametrize(("y", "bad"), [(NEAR_100, 1e9), (YES_OR_NO, "yse")])
def test_a_warm_start_refuses_them_too(prepared, y, bad):
    earlier = prepared({"x": X, "y": y}).preprocessing
    with pytest.raises(DataError, match='Field "y", row 8'):
        prepared({"x": X, "y": spoilt(y, bad)}, earlier=earlier)


def test_a_warm_start_does_not_learn_a_target_that_is_said_to_be_unknown(prepared):
    earlier = prepared({"x": X, "y": NEAR_100}).preprocessing
    with pytest.raises(DataError, match='Field "y", row 8: expected a target, received a missing'):
        prepared({"x": X, "y": spoilt(NEAR_100, 0)}, earlier=earlier, unknown="y: 0")


def test_validation_rows_that_are_given_are_screened():
    def rows(*bad):
        return records({"x": X, "y": spoilt(NEAR_100, *bad)}, target="y")

    with pytest.raises(DataError, match='In the validation rows: Field "y", row 8'):
        fit(rows(), mlp(), rows(1e9), **QUICK)
    model = fit(rows(-9_999, 1e9), mlp(), rows(1e9), bad_rows="skip", **QUICK)

    assert (model.provenance.training_rows, model.provenance.validation_rows) == (298, 299)
    assert model.provenance.history[-1]["validation_loss"] < 0.01
    assert evaluate(model, rows())["r2"] > 0.99
