import re
import struct
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import RobustScaler

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.preprocessing.encoders.numbers import scaled
from hpcc_dl.records.problems import Problems

ROWS = range(160)
DAYS = [date(2023, 12, 1) + timedelta(row) for row in ROWS]
# For each name: the role that is inferred, and a column.
COLUMNS = {
    "integer": ("number", [row % 7 for row in ROWS]),
    "amount": ("number", [20_000_000 + 7_919 * row for row in ROWS]),
    "class": ("number", [row % 3 == 0 for row in ROWS]),
    "day": ("date", DAYS),
    "integer_day": ("date", [int(f"{day:%Y%m%d}") for day in DAYS]),
    "real_day": ("date", [float(f"{day:%Y%m%d}") for day in DAYS]),
    "string_day": ("date", [str(day) for day in DAYS]),
    "town": ("category", [["Kraków", "Stoke on Trent", "Oslo"][row % 3] for row in ROWS]),
    "shop": ("category", [f"s{row // 2}" for row in ROWS]),
    "moment": ("date", [datetime(2024, 1, 1) + timedelta(hours=7 * row) for row in ROWS]),
    "string_amount": ("number", [f"{row * 1.25:.2f}" for row in ROWS]),
    "surname": ("name", [f"{row * 7919 % 997:x}{['sson', 'escu'][row % 2]}" for row in ROWS]),
    "note": ("text", [f"Order {row} came late, café shut" for row in ROWS]),
    "image": ("pixels", [bytes([row, 0, 255]) for row in ROWS]),
    "blob": ("tokens", [bytes(row % 4) for row in ROWS]),
    "ids": ("tokens", [list(range(row % 5)) for row in ROWS]),
    "tags": ("tokens", [["a", "b"][: row % 3] for row in ROWS]),
    "place": ("vector", [[row / 3, -row] for row in ROWS]),
    "switches": ("vector", [[row % 3 == 0, True] for row in ROWS]),
    "readings": ("sequence", [[row / 7] * (row % 4) for row in ROWS]),
    "orders": (
        "sequence",
        [
            [{"sum": row / 3, "by": "card", "to": {"zip": row}, "lines": [1]}] * (row % 3)
            for row in ROWS
        ],
    ),
}
TABLE = {name: pa.array(column) for name, (_, column) in COLUMNS.items()}


def only(inputs):
    (values,) = inputs.values()
    return values


def compressed(standardised):
    return 3 * np.arcsinh(np.asarray(standardised) / 3)


def test_roles_are_inferred(prepared):
    roles = {feature.name: feature.role for feature in prepared(TABLE).preprocessing.features}
    assert roles == {name: role for name, (role, _) in COLUMNS.items()}


def test_chunking_changes_nothing(prepared):
    options = {"validation_share": 0.2}
    whole, parts = prepared(TABLE, options), prepared(TABLE, options, chunk_rows=33)
    assert parts.preprocessing == whole.preprocessing
    assert_array_equal(parts.held_out, whole.held_out)
    np.testing.assert_equal(parts.examples.inputs, whole.examples.inputs)


@pytest.mark.parametrize("rows", [slice(0, 0), slice(0, 1), slice(61, 62), slice(7, 50)])
def test_a_stored_model_encodes_any_rows_as_training_did(prepared, encoded, rows):
    fitted = prepared(TABLE)
    shuffled = {name.upper(): column[rows] for name, column in reversed(TABLE.items())}
    expected = {name: values[rows] for name, values in fitted.examples.inputs.items()}
    np.testing.assert_equal(encoded(fitted, shuffled), expected)


def test_held_out_rows_leave_no_trace_in_the_encoders(prepared):
    fitted = prepared(TABLE, {"validation_share": 0.4})
    training = {name: column.filter(~fitted.held_out) for name, column in TABLE.items()}
    training["y"] = np.array(ROWS)[~fitted.held_out] % 2
    stored, alone = (each.preprocessing.to_json() for each in (fitted, prepared(training)))
    assert stored["features"] == alone["features"]


@pytest.mark.parametrize("name", TABLE)
def test_nulls_train_and_score_in_every_kind_of_column(prepared, encoded, name):
    column = TABLE[name]
    gap = pa.nulls(1, column.type)
    fitted = prepared({"x": pa.concat_arrays([gap, column])})
    assert fitted.preprocessing.features[0].role == COLUMNS[name][0]
    expected = only(fitted.examples.inputs)[:1]
    assert np.isfinite(expected).all()
    # A file cannot tell the type of a column that is all empty.
    for blank in (gap, pa.nulls(1, pa.float64()), pa.nulls(1, pa.string())):
        assert_array_equal(only(encoded(fitted, {"x": blank})), expected)


@pytest.mark.parametrize("name", TABLE)
def test_a_column_that_was_all_null_still_scores_real_values(prepared, encoded, name):
    fitted = prepared({"x": pa.nulls(40, TABLE[name].type)})
    assert np.isfinite(only(encoded(fitted, {"x": TABLE[name]}))).all()


@pytest.mark.parametrize(
    ("constant", "later", "role"),
    [
        (0.1, 5.0, "number"),
        (nan, 5.0, "number"),
        (0, 20240131, "date"),
        (20240101, 20240131, "date"),
        ("", "Oslo", "category"),
        ("Bergen", "Oslo", "category"),
    ],
)
def test_a_field_that_never_varied_is_ignored_when_it_does(
    prepared, encoded, constant, later, role
):
    fitted = prepared({"x": [constant] * 10}, roles=f"x: {role}")
    assert_array_equal(only(encoded(fitted, {"x": [later]})), only(fitted.examples.inputs)[:1])


def test_scaling_is_numpys_arcsinh_at_every_size_and_is_always_finite():
    values = np.outer([1, -1], 10.0 ** np.arange(-12, 38, 0.1)).ravel()
    assert scaled(values, 0.0, 1.0) == pytest.approx(3 * np.arcsinh(values / 3), 1e-6, 1e-6)
    ends = scaled(np.array([np.nan, 0.0, 1e300, -np.inf]), 0.0, 1.0)
    assert ends == pytest.approx([0, 0, 266, -266], rel=0.01)


def test_numbers_are_scaled_robustly_and_gaps_are_marked(prepared):
    x = np.append(np.random.default_rng(0).standard_cauchy(200), nan)
    robust = RobustScaler(unit_variance=True).fit_transform(x[:, None])[:, 0]
    expected = np.column_stack([compressed(np.nan_to_num(robust)), np.isnan(x)])
    assert_allclose(only(prepared({"x": x}).examples.inputs), expected, atol=1e-3)


def test_a_date_gives_its_place_in_time_and_in_the_week(prepared):
    values = only(prepared({"x": [*COLUMNS["integer_day"][1], 0]}).examples.inputs)
    weekdays = np.array([(day.weekday() - 3) % 7 for day in DAYS])  # 1970 began on a Thursday
    assert_allclose(values[:-1, 3], np.sin(weekdays * 2 * np.pi / 7), atol=1e-5)
    assert (np.diff(values[:-1, 0]) > 0).all()
    assert values[-1].tolist() == [0, 0, 0, 0, 0, 1]


def test_categories_are_ranked_by_count_and_unseen_ones_share_a_code(prepared, encoded):
    fitted = prepared({"x": ["b", "a ", "a", "a", "b", None]})
    assert only(encoded(fitted, {"x": ["a  ", "b", "", "z", "A"]})).tolist() == [
        [code] for code in (1, 2, 3, 0, 1)
    ]


def test_text_is_lower_case_words_padded_or_cut(prepared, encoded):
    fitted = prepared({"x": ["Été, été; cat!", "été cat once"]}, roles="x: text(length = 3)")
    codes = only(encoded(fitted, {"x": ["CAT—ÉTÉ", "once cat cat été", "", "?!"]}))
    assert codes.tolist() == [[3, 2, 0], [1, 3, 3], [1, 0, 0], [1, 0, 0]]


def test_a_sequence_keeps_its_last_steps_at_its_end(prepared):
    steps = [[{"by": by, "id": 1} for by in row] for row in ("aab", "a", "")]
    for choice in ({"exclude": "x.id"}, {"features": "X.By"}):
        fitted = prepared({"x": steps}, roles="x: sequence(length = 2)", **choice)
        a, b, padding = [0, 1, 0, 1], [0, 0, 1, 1], [0] * 4
        assert only(fitted.examples.inputs).tolist() == [[a, b], [padding, a], [padding] * 2]


def test_data_is_read_as_the_stated_type_and_a_gap_is_the_mean(prepared):
    rows = [struct.pack("<2f", 10, 30), struct.pack("<2f", 20, nan), b""]
    fitted = prepared({"x": rows}, roles="x: float32[2, 1]")
    assert_allclose(only(fitted.examples.inputs), [[[10], [30]], [[20], [20]], [[20], [20]]])
    feed = only(fitted.preprocessing.feeds)
    assert 30 * feed.scale + feed.shift == pytest.approx(10 / np.std([10, 20, 30]))


@pytest.mark.parametrize(
    ("marked", "nulled", "unknown"),
    [
        ([0, -1, 3, 4], [None, None, 3, 4], "x: 0, -1, ''"),
        (pa.array([-9.9, 1, 2], pa.float32()), [None, 1, 2], "*: n/a, -9.9"),
        (["n/a ", "a; b", "", "c"], [None, None, None, "c"], "X: 'n/a', \"a; b\", ''"),
        ([date(9999, 12, 31), *DAYS], [None, *DAYS], "x: 99991231"),
        ([[-1.0, 2], [3, 4], [5, 6]], [[None, 2], [3, 4], [5, 6]], "x: -1"),
        ([[{"n": n}] for n in (-1, 2, 3)], [[{"n": n}] for n in (None, 2, 3)], "x: -1"),
        ([[{"n": n}] for n in (-1, 2, 3)], [[{"n": n}] for n in (None, 2, 3)], "x.n: -1"),
        (*[pa.array([[0, 9], [9, 0]], pa.list_(pa.uint8(), 2))] * 2, "*: 0"),
        ([b"\0", b"\1"], [b"\0", b"\1"], "*: 00"),
    ],
)
def test_unknown_values_count_as_missing(prepared, marked, nulled, unknown):
    found = prepared({"x": marked}, unknown=unknown).examples.inputs
    np.testing.assert_equal(found, prepared({"x": nulled}).examples.inputs)


@pytest.mark.parametrize(
    ("trained", "scored", "role"),
    [
        ([1, 2, None], [1.0, 2.0, nan], "number"),
        ([0, 12_345_678_901, None], [-0.0, 12_345_678_901.0, nan], "category"),
        ([True, False, None], [1, 0, None], "category"),
        ([1, 0, 0], [True, False, False], "number"),
        (DAYS, COLUMNS["integer_day"][1], "date"),
        ([[], ["a", "a"]], pa.array([[]], pa.list_(pa.float64())), "tokens"),
    ],
)
def test_the_same_values_in_another_type_encode_alike(prepared, encoded, trained, scored, role):
    fitted = prepared({"x": trained}, roles=f"x: {role}")
    expected = only(fitted.examples.inputs)[: len(scored)]
    assert_array_equal(only(encoded(fitted, {"x": scored})), expected)


INFINITE = "expected a finite number, received an infinite one"
OTHER = {"sequence": [{"n": 2.0}]}  # since a field that never varied is not read


@pytest.mark.parametrize(
    ("good", "bad", "role", "why"),
    [
        (1.0, inf, "number", INFINITE),
        (1.0, -inf, "category", INFINITE),
        ([1.0, 2.0], [inf, 2.0], "vector", INFINITE),
        ([1.0, 2.0], [inf], "tokens", INFINITE),
        ([{"n": 1.0}] * 2, [{"n": inf}], "sequence", INFINITE),
        (struct.pack("<f", 1), struct.pack("<f", inf), "float32", INFINITE),
        (20240229, 20230229, "date", "expected a date such as 20240131, received 20230229"),
        (b"abcd", b"abc", "pixels[2, 2]", "expected 4 bytes for shape [2, 2], received 3"),
        ([1, 2], [1, 256], "pixels", "expected pixels from 0 to 255, received 256"),
        ([1, 2], [1], "vector", "expected 2 values for shape [2], received 1"),
    ],
)
def test_a_bad_value_is_refused_or_kept_by_field_and_row(prepared, encoded, good, bad, role, why):
    message = rf'Field "x(\.n)?", row 4: {re.escape(why)}'
    rows = [good, None, good, bad, good]
    with pytest.raises(DataError, match=message):
        prepared({"x": rows}, roles=f"x: {role}", chunk_rows=2)
    problems = Problems(np.arange(1, 100), keep=True)
    fitted = prepared({"x": [good, None, good, OTHER.get(role, good)]}, roles=f"x: {role}")
    values = only(encoded(fitted, {"x": rows}, problems))
    assert list(problems.found) == [3]
    assert re.match(message, problems.found[3])
    assert np.isfinite(values).all()


@pytest.mark.parametrize(
    ("name", "scored", "message"),
    [
        ("town", {"twon": ["a"]}, 'field "town", which the records lack. Did you mean "twon"'),
        (
            "town",
            {"town": [[1]]},
            "the model was trained on a string, and received a set of number",
        ),
        ("integer", {"integer": ["1", "one"]}, 'row 2: expected a number, received "one"'),
        ("class", {"class": [0, 2]}, '"class", row 2: expected 0 or 1, received 2'),
        ("orders", {"orders": [[{"by": "a"}]]}, 'needs the field "orders.sum"'),
        ("orders", {"orders": [[{"sum": "a"}]]}, '"orders.sum", row 1: expected a number'),
    ],
)
def test_a_missing_or_retyped_field_is_refused(prepared, encoded, name, scored, message):
    with pytest.raises(DataError, match=message):
        encoded(prepared({name: TABLE[name]}), scored)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"exclude": "twon"}, 'exclude: the field "twon" is unknown. Did you mean "town"?'),
        ({"exclude": "town, orders"}, "No field is left to learn from"),
        ({"features": "town, Y"}, 'features: "Y" is the target'),
        ({"roles": "y: category"}, 'roles: "y" is the target, which has no role. Name a task.'),
        ({"roles": "town: catgory"}, 'Did you mean "category"?'),
        ({"roles": "town: vector"}, "cannot have the role vector. It can be: number, date, categ"),
        ({"roles": "town: text[3]"}, "the role text cannot have the shape [3]"),
        ({"roles": "town: pixels[99999, 99999]"}, "cannot have the shape [99999, 99999]"),
        ({"roles": "town: category(length = 3)"}, "the role category has no length"),
        ({"roles": "town: text(vocabulary = 1000001)"}, "from 1 to 1,000,000, received 1000001"),
        ({"roles": "town: text(length = 65537)"}, "from 1 to 65,536, received 65537"),
        ({"roles": "orders.by: text"}, "expected the role number, date or category, received text"),
        ({"weight": "town", "unknown": "town: 0"}, '"town" is the weight'),
    ],
)
def test_a_wrong_selection_is_refused(prepared, selection, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        prepared({name: TABLE[name] for name in ("town", "orders")}, **selection)


def test_a_nested_record_stands_for_its_fields_and_an_excluded_role_is_idle(prepared):
    columns = {name: [1, 2] for name in ("home.zip", "home.floor", "homework", "id")}
    fitted = prepared(columns, exclude="id", roles="'home', 'id': category")
    roles = {feature.name: feature.role for feature in fitted.preprocessing.features}
    assert roles == {"home.zip": "category", "home.floor": "category", "homework": "number"}


def test_a_thousand_fields_are_taken_and_too_many_refused(prepared):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 1_000))).add_prefix("f")
    assert only(prepared(frame.to_dict("list")).examples.inputs).shape == (8, 1_000)
    with pytest.raises(DataError, match="at most 10,000 fields, received 10,001"):
        prepared(dict.fromkeys(map(str, range(10_000)), pa.array([1, 2])))
