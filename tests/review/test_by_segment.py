"""evaluateBy's segments and their figures."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import metrics

from hpcc_dl.errors import DeepLearningError
from hpcc_dl.review import by_segment
from making import evaluate, score
from reviewing import about, customers, evaluate_by, model_of, reordered, values
from test_stored_formats import prepared, stored_model

ROWS = 6_000
TABLE = customers(ROWS)
PLACES = np.arange(ROWS)


def sizes(column, workers=2, **options):
    found = evaluate_by(model_of("churned"), TABLE | {"it": column}, "it", workers, **options)
    return {row["segment"]: row["rows"] for row in found["segments"]}


@pytest.mark.parametrize(("workers", "weight"), [(1, ""), (2, ""), (3, "share")])
def test_a_classifier_s_segments_agree_with_scikit_learn(workers, weight):
    model = model_of("churned")

    found = evaluate_by(model, TABLE, "Region", workers, {"weight": weight}, threshold=0.3)

    names = [row["segment"] for row in found["segments"]]
    assert sorted(names[:2]) + names[2:] == ["east", "north", "south", "west", "(missing)"]
    for row in found["segments"]:
        own = TABLE["region"] == row["segment"].replace("(missing)", "")
        truth, value = TABLE["churned"][own], values(model, TABLE)[own]
        weights = {"sample_weight": TABLE[weight][own] if weight else None}
        expected = {
            "rows": own.sum(),
            "predicted": np.average(value, weights=weights["sample_weight"]),
            "actual": np.average(truth, weights=weights["sample_weight"]),
            "loss": metrics.log_loss(truth, value, **weights),
            "f1": metrics.f1_score(truth, value >= 0.3, **weights),
            "roc_auc": metrics.roc_auc_score(truth, value, **weights),
            "pr_auc": metrics.average_precision_score(truth, value, **weights),
        }
        if not weight:
            test = stats.binomtest(truth.sum(), len(truth))
            expected["low"], expected["high"] = test.proportion_ci(method="wilson")
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_regression_s_bands_agree_with_arithmetic():
    model = model_of("spend")

    found = evaluate_by(model, TABLE, "income", 2)["segments"]

    assert [row["rows"] for row in found] == pytest.approx([ROWS / 10] * 10, rel=0.03)
    for row in found:
        own = (TABLE["income"] >= row["minimum"]) & (TABLE["income"] <= row["maximum"])
        truth, value = TABLE["spend"][own], values(model, TABLE)[own]
        ends = stats.ttest_1samp(truth - value, 0).confidence_interval() + value.mean()
        expected = [own.sum(), truth.mean(), metrics.r2_score(truth, value), *ends]
        names = ("rows", "actual", "r2", "low", "high")
        assert [row[name] for name in names] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("target", "label"), [("plan", "C"), ("churned, phoned", "phoned")])
def test_of_many_classes_it_judges_the_likeliest_or_the_one_named(target, label):
    model, table = model_of(target), TABLE | {"it": ["all"] * ROWS}
    outputs = score(model, TABLE).answers.outputs
    truth = TABLE["plan"][:, None] == ["a", "b", "c"]
    truth = truth if target == "plan" else np.column_stack([TABLE["churned"], TABLE["phoned"]])

    (likeliest,) = evaluate_by(model, table, "it")["segments"]
    (named,) = evaluate_by(model, table, "it", label=label)["segments"]

    assert likeliest["predicted"] == pytest.approx(outputs.max(axis=1).mean())
    assert likeliest["actual"] == pytest.approx(truth[PLACES, outputs.argmax(axis=1)].mean())
    assert named["predicted"] == pytest.approx(outputs[:, -1].mean())
    assert named["actual"] == pytest.approx(truth[:, -1].mean())


@pytest.mark.parametrize("field", ["usage", "income", "joined", "region"])
def test_segments_are_the_same_on_any_workers_and_in_any_order(field):
    model, in_order = model_of("churned"), reordered(TABLE, np.argsort(TABLE[field]))

    one, five = evaluate_by(model, TABLE, field), evaluate_by(model, in_order, field, 5)

    assert five["segments"] == about(one["segments"])


@pytest.mark.parametrize(
    ("days", "first", "last"),
    [
        (20, "2023-01-01", "2023-01-20"),
        (700, "2023-01", "2024-11"),
        (2_000, "2023 Q1", "2028 Q2"),
        (6_000, "2023", "2039"),
    ],
)
def test_dates_are_cut_into_periods_however_they_are_stored(days, first, last):
    dates = np.datetime64("2023-01-01") + PLACES % days
    written = dates.astype(str)
    forms = written, np.char.replace(written, "-", "").astype(int), dates.astype("M8[s]") + 4_000

    found = sizes(dates)

    assert [*found][:: len(found) - 1] == [first, last]
    until = {20: "2023-01-02", 700: "2023-02-01", 2_000: "2023-04-01", 6_000: "2024-01-01"}[days]
    assert found[first] == (written < until).sum()
    assert [sizes(form) for form in forms] == [found] * 3


def test_many_years_are_joined_and_a_date_of_0_is_missing():
    born = np.where(PLACES < 600, 0, (1940 + PLACES % 60) * 10_000 + 615)

    assert sizes(born, most=2) == {"1940 to 1969": 2_700, "1970 to 1999": 2_700, "(missing)": 600}


def test_numbers_are_no_dates_if_one_worker_has_others():
    found = sizes(np.where(PLACES < ROWS - 1, 20240131, 7))

    assert found == {"7": 1, "20240131": ROWS - 1}


def test_a_common_number_has_its_own_band_and_unknown_ones_are_missing():
    column = np.select([PLACES < 4_000, PLACES < 5_000], [0, PLACES - 3_999], -1.0)
    column[-5:] = np.nan

    found = sizes(column, selection={"unknown": "it: -1"})

    assert found == {"0": 4_000, "1 to 500": 500, "501 to 1000": 500, "(missing)": 1_000}


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        (float, ["19.995", "1200.5", "1234567.25"]),
        (np.float32, ["0.1", "19.995", "1234567.25"]),
        (np.uint64, ["7", "18446744073709551614", "18446744073709551615"]),
    ],
)
def test_each_of_a_few_numbers_is_a_segment_with_all_its_digits(kind, written):
    column = np.repeat([kind(text) for text in written], ROWS // 3)

    assert sizes(column, 3) == dict.fromkeys(written, ROWS // 3)


def test_bands_are_of_the_rows_that_have_the_chosen_target():
    table = TABLE | {"it": PLACES, "spend": np.where(PLACES < 100, TABLE["spend"], np.nan)}

    found = evaluate_by(model_of("churned, spend"), table, "it", 2, target="spend", most=2)

    assert [row["segment"] for row in found["segments"]] == ["0 to 49", "50 to 99"]


def test_a_stated_role_makes_codes_of_numbers():
    assert len(sizes(PLACES % 30)) == 10
    assert len(sizes(PLACES % 30, selection={"roles": "it: category"})) == 30


def test_a_feature_s_spellings_are_one_segment_as_they_are_one_category():
    model = model_of("churned", "usage, region")
    untidy = TABLE | {
        "region": np.where(PLACES % 2, np.char.upper(TABLE["region"]), TABLE["region"])
    }

    assert evaluate_by(model, untidy, "region") == evaluate_by(model, TABLE, "region")


def test_rare_values_share_a_segment_and_a_warning_says_so():
    found = evaluate_by(model_of("churned"), TABLE, "region", most=2)

    rest = np.isin(TABLE["region"], ["south", "west"]).sum()
    assert [(row["kind"], row["rows"]) for row in found["segments"]][2] == ("other", rest)
    assert f"{rest:,} of 6,000 rows" in found["warnings"][0]


@pytest.mark.parametrize("workers", [1, 4])
def test_among_too_many_values_to_count_the_common_are_found_exactly(monkeypatch, workers):
    monkeypatch.setattr(by_segment, "_LABELS_COUNTED", 400)
    column = PLACES.astype("U9").astype(object) + "x"
    column[::100], column[-30:], column[1:30] = "spread", "late", "too rare"

    assert sizes(column, workers) == {"spread": 60, "late": 30, "(other)": ROWS - 90}


def test_a_segment_of_one_class_or_no_weight_has_what_figures_it_can():
    table = TABLE | {"share": TABLE["churned"] * 1.0}

    stayed, left = evaluate_by(model_of("churned"), table, "churned", 2, {"weight": "share"})[
        "segments"
    ]

    assert (stayed["rows"], stayed["actual"], stayed["loss"]) == (
        (~TABLE["churned"]).sum(),
        None,
        None,
    )
    assert (left["actual"], left["high"], left["roc_auc"]) == (1, 1, None)


@pytest.mark.parametrize("field", ["size", "colour", "day", "note"])
def test_a_released_model_s_segments_add_up_to_its_evaluation(field):
    model, (chunk,) = stored_model(), prepared().gather("test")

    found = evaluate_by(model, chunk.columns, field, 2)["segments"]

    rows, accuracies = ([row[name] for row in found] for name in ("rows", "accuracy"))
    assert sum(rows) == 140
    assert np.average(accuracies, weights=rows) == pytest.approx(
        evaluate(model, prepared())["accuracy"]
    )


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"by": "regoin"}, 'Did you mean "region"'),
        ({"by": "region, plan"}, "expected one field, received 2"),
        ({"by": "calls made"}, "a number or a date, received a set of number"),
        ({"by": "region", "label": "maybe"}, '"maybe" is unknown'),
        ({"by": "region", "most": 201}, "from 1 to 200"),
        ({"by": "region", "selection": {"roles": "region: date"}}, "row 1: expected a date"),
    ],
)
def test_what_cannot_be_done_is_refused(options, error):
    table = TABLE | {"calls made": pa.array([[1]] * ROWS)}

    with pytest.raises(DeepLearningError, match=error):
        evaluate_by(model_of("churned"), table, **options)
