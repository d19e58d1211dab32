"""A value means at scoring what it meant in training, and no role hangs on an accident."""

import struct
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hpcc_dl.errors import DataError
from making import fit, mlp, records

ROWS = range(200)
WIDE = 4_100_200_300_400_500_600
MOMENTS = [datetime(2024, 1, 1) + timedelta(hours=31 * row, minutes=row % 60) for row in ROWS]
DAYS = [moment.date() for moment in MOMENTS]


def only(inputs):
    (values,) = inputs.values()
    return values


def feature(fitted):
    return fitted.preprocessing.features[0]


@pytest.mark.parametrize(
    "forms",
    [
        [[11, 12], [11.0, 12.0], ["11", "12"], ["11.0", " 12.00 "], ["011", "012"]],
        [[1.5, 2.25], ["1.5", "2.25"], ["1.50", "2.250"], [Decimal("1.50"), Decimal("2.25")]],
        [[WIDE, WIDE + 1], [str(WIDE), str(WIDE + 1)], [Decimal(WIDE), Decimal(WIDE + 1)]],
        [["New York", "Oslo"], ["NEW YORK", "oslo"], ["\tNew  York", "Oslo\N{NO-BREAK SPACE}"]],
        [
            ["Köln", "Città"],
            ["Ko\u0308ln", "CITTÀ"],
            [s.encode().decode("latin-1") for s in ("Köln", "Città")],
        ],
        [[True, False], [1, 0], ["TRUE", "false"], ["yes", "no"], ["Y", "N"]],
        [DAYS[:2], [str(day) for day in DAYS[:2]], [datetime(2024, 1, 1), datetime(2024, 1, 2)]],
    ],
)
def test_a_category_is_the_same_in_every_form(prepared, encoded, forms):
    for trained in forms:
        fitted = prepared({"x": trained * 2}, roles="x: category")
        expected = only(fitted.examples.inputs)[:2]
        assert sorted(expected.ravel()) == [1, 2]
        for scored in forms:
            assert_array_equal(
                only(encoded(fitted, {"x": scored})), expected, f"{trained} {scored}"
            )


def test_spellings_that_training_kept_apart_stay_apart(prepared, encoded):
    fitted = prepared(
        {"x": ["mW"] * 9 + ["MW"] * 8 + ["1.1"] * 7 + ["1.10"] * 6 + ["W"] * 5 + ["w"]}
    )
    codes = only(encoded(fitted, {"x": ["mW", "MW", "mw", "1.1", "1.10", "W", "w"]}))
    assert codes.ravel().tolist() == [1, 2, 0, 3, 4, 5, 5]


def test_zeros_after_a_point_matter_among_codes_but_not_among_numbers(prepared):
    def vocabulary(*values):
        return set(
            feature(prepared({"x": list(values) * 5}, roles="x: category")).encoder.vocabulary
        )

    assert vocabulary("250", "250.0", "V45") == {"250", "250.0", "V45"}
    assert vocabulary("250", "250.0", "251.00") == {"250", "251"}


def test_many_times_in_nanoseconds_are_numbers(prepared):
    assert (
        feature(prepared({"x": [17 * 10**17 + row % 80 * 10**14 for row in ROWS]})).role == "number"
    )


def test_n_is_north_and_not_no_among_the_points_of_the_compass(prepared, encoded):
    fitted = prepared({"x": list("NNSE")})
    assert only(encoded(fitted, {"x": ["n", "no", "0"]})).ravel().tolist() == [1, 0, 0]


def test_long_codes_that_recur_are_a_category_and_a_float_cannot_stand_for_one(prepared, encoded):
    fitted = prepared({"x": [WIDE + row % 6 for row in ROWS]})
    assert len(np.unique(only(fitted.examples.inputs))) == 6
    with pytest.raises(DataError, match=r'"x", row 1: expected an exact code, .* lost its last'):
        encoded(fitted, {"x": [float(WIDE)]})


def test_a_long_code_in_unknown_blanks_no_other(prepared):
    fitted = prepared({"x": [WIDE + row % 3 for row in ROWS]}, unknown=f"x: {WIDE}")
    assert set(feature(fitted).encoder.vocabulary) == {"", str(WIDE + 1), str(WIDE + 2)}


@pytest.mark.parametrize(
    ("yes", "blank", "no"), [(1, None, 0), (True, None, False), ("Y", "", "N"), ("true", "", "0")]
)
def test_a_flag_that_was_set_or_blank_reads_no_as_blank(prepared, encoded, yes, blank, no):
    fitted = prepared({"x": [yes, blank] * 2})
    expected = only(fitted.examples.inputs)[:2]
    assert (expected[0] != expected[1]).any()
    assert_array_equal(only(encoded(fitted, {"x": [yes, no]})), expected)


def test_a_column_that_was_empty_may_hold_words_later(prepared, encoded):
    fitted = prepared({"x": pa.nulls(40, pa.float64())})
    assert not only(encoded(fitted, {"x": ["called", "wrote"]})).any()


@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: moment,
        str,
        lambda moment: f"{moment + timedelta(hours=2):%Y-%m-%dT%H:%M:%S}+02:00",
        lambda moment: f"{moment:%d/%m/%Y %H:%M}",
        lambda moment: int(f"{moment:%Y%m%d%H%M%S}"),
    ],
)
def test_a_timestamp_gives_its_weekday_and_its_hour(prepared, spell):
    values = only(prepared({"x": list(map(spell, MOMENTS))}).examples.inputs)
    weekdays = np.array([(moment.weekday() - 3) % 7 for moment in MOMENTS])
    hours = np.array([moment.hour + moment.minute / 60 for moment in MOMENTS])
    assert_allclose(values[:, 3], np.sin(weekdays * 2 * np.pi / 7), atol=1e-5)
    assert_allclose(values[:, 5], np.sin(hours * 2 * np.pi / 24), atol=1e-5)


def test_one_time_among_dates_changes_nothing(prepared, encoded):
    clean = prepared({"x": DAYS})
    untidy = prepared({"x": [*map(str, DAYS[:-1]), str(MOMENTS[-1])]})
    assert_array_equal(only(untidy.examples.inputs), only(clean.examples.inputs))
    assert_array_equal(only(encoded(clean, {"x": MOMENTS})), only(clean.examples.inputs))


def test_strings_keep_the_order_of_day_and_month_that_training_showed(prepared, encoded):
    fitted = prepared({"x": [f"{day:%m/%d/%Y}" for day in DAYS]})
    np.testing.assert_equal(
        encoded(fitted, {"x": ["02/03/2024"]}), encoded(fitted, {"x": [date(2024, 2, 3)]})
    )
    with pytest.raises(DataError, match='"x": its dates could have the day or the month first'):
        prepared({"x": [f"01/{month:02}/2024" for month in range(1, 13)]})


def test_strings_whose_century_is_in_doubt_are_refused(prepared):
    with pytest.raises(
        DataError, match=r'"x", row 1: .* received 13/04/60\. Write years with four'
    ):
        prepared({"x": [f"13/04/{year}" for year in range(60, 99)]})


@pytest.mark.parametrize(
    ("good", "stray", "expected"),
    [
        ([int(f"{day:%Y%m%d}") for day in DAYS], 99_999_999, "a date"),
        ([str(day) for day in DAYS], "soon", "a date"),
        ([f"{row / 8}" for row in ROWS], "n.k.", "a number"),
    ],
)
def test_one_stray_value_is_refused_and_does_not_change_the_role(prepared, good, stray, expected):
    with pytest.raises(DataError, match=f'"x", row 201: expected {expected}'):
        prepared({"x": [*good, stray]})
    fitted = prepared({"x": [*good, stray]}, unknown=f"x: {stray}")
    assert feature(fitted).role == feature(prepared({"x": good})).role == expected[2:]


@pytest.mark.parametrize(
    ("role", "values"),
    [
        (
            "text",
            [f"my {a} was {b}" for a in ("cab", "bus", "tram") for b in ("late", "clean")] * 30,
        ),
        ("text", ["I could not log in", "The parcel never came", "All was very well"] * 60),
        ("text", [f"item{row} came late" for row in ROWS]),
        ("category", ["Stoke on Trent", "Newcastle upon Tyne", "Rio de Janeiro"] * 60),
        ("category", [str(10_115 + row % 20) for row in ROWS]),
        ("category", [f"10.0.{row % 3}.{row % 7}" for row in ROWS]),
        ("category", ["from Oslo to Bergen", "from Bergen to Oslo", "from Oslo to Bodø"] * 60),
        ("category", ["1.9", "1.10", "2.0"] * 60),
        ("name", [f"{row} Mill Road" for row in ROWS]),
        ("name", [f"{row} Mill Road, Flat 3, Leeds LS1" for row in ROWS]),
        ("name", [f"{row} mill road, leeds" for row in ROWS]),
        ("name", [f"post{row}@example.com" for row in ROWS]),
        ("name", [f"AB-{row * 7919 % 9973}" for row in ROWS]),
        ("name", [f"0{row * 7919 % 9973}" for row in ROWS]),
        ("number", [str(row**2) for row in ROWS]),
    ],
)
def test_the_role_of_strings(prepared, role, values):
    assert feature(prepared({"x": values})).role == role


def test_emoji_are_words(prepared, encoded):
    fitted = prepared({"x": ["so good😀😀", "so 😡 bad 🫨"] * 2}, roles="x: text")
    assert set(feature(fitted).encoder.vocabulary) == {"so", "good", "bad", "😀", "😡", "🫨"}


@pytest.mark.parametrize(
    ("role", "spell"),
    [
        ("number", float),
        ("vector", lambda value: [value, 1.0]),
        ("float32", lambda value: struct.pack("<2f", value, 60)),
        ("sequence", lambda value: [{"area": value}]),
    ],
)
def test_a_wild_value_neither_sets_the_scale_nor_goes_far(prepared, encoded, role, spell):
    areas = np.random.default_rng(0).uniform(30, 90, 200).tolist()
    fitted = prepared({"x": list(map(spell, [*areas, 1e9]))}, roles=f"x: {role}")
    feed = only(fitted.preprocessing.feeds)

    values = only(encoded(fitted, {"x": list(map(spell, [30.0, 90.0, 120.0, 1e9, -1e9]))}))
    low, high, beyond, up, down = values.reshape(5, -1)[:, 0] * feed.scale + feed.shift

    assert -9 < down < low < -1 < 1 < high < beyond < up < 9


def test_a_heavy_tail_is_not_clipped(prepared):
    amounts = np.sort(np.random.default_rng(0).lognormal(5, 2, 5_000))
    assert (np.diff(only(prepared({"x": amounts}).examples.inputs)[100:, 0]) >= 0).all()
    assert len(np.unique(only(prepared({"x": amounts}).examples.inputs)[-50:])) == 50


def test_a_warm_start_makes_room_for_larger_values_but_not_for_other_spellings(encoded):
    def rows(unit, towns):
        return {"x": [unit * row for row in ROWS], "town": towns * 100, "y": [0, 0, 1, 1] * 50}

    first = fit(records(rows(1, ["Oslo", "Bergen"]), target="y"), mlp(), epochs=1)
    later = rows(1e6, ["OSLO", "Bodø"])
    second = fit(records(later, target="y"), start_from=first, epochs=1)

    assert second.member.preprocessing.features[1].encoder.vocabulary[2:] == ["Bodø"]
    assert len(np.unique(encoded(second.member, later)["numbers"])) == 200


@pytest.mark.parametrize("spell", [float, lambda age: [{"age": age}]])
def test_a_warm_start_learns_new_unknown_values(prepared, encoded, spell):
    earlier = prepared({"x": list(map(spell, [20, 30, 40, 0]))}, unknown="x: 0").preprocessing
    later = prepared({"x": list(map(spell, [25, -1]))}, earlier=earlier, unknown="x: -1")
    young, *unknown = only(encoded(later, {"x": list(map(spell, [25, -1, 0]))})).tolist()
    assert young != unknown[0] == unknown[1]


@pytest.mark.parametrize("role", ["number", "date"])
def test_a_field_with_no_value_that_fits_its_role_is_refused(prepared, role):
    with pytest.raises(DataError, match=f'"x", row 1: expected a {role}'):
        prepared({"x": ["Oslo", "Bergen"]}, roles=f"x: {role}")
