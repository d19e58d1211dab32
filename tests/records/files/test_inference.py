"""The types and values that cells of text turn into."""

from datetime import date, datetime

import pyarrow as pa
import pytest

from hpcc_dl.errors import DataError

DAYS = [date(2024, 1, 31), date(2024, 2, 1)]
NOON, ONE, MOMENT = datetime(2024, 1, 31, 12), datetime(2024, 1, 31, 13), pa.timestamp("us")


@pytest.fixture
def column(load):
    """Reads cells as column x of a file with semicolons."""

    def column(cells, **options):
        return load("x;y\n" + "".join(f"{cell};a\n" for cell in cells), **options)["x"]

    return column


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "-2", "+3", "0"], pa.int64(), [1, -2, 3, 0]),
        (["9007199254740993", "?"], pa.int64(), [2**53 + 1, None]),
        (["1", "2.5", "1E3", ".5", "inf"], pa.float64(), [1, 2.5, 1000, 0.5, float("inf")]),
        (["1", "NA", "n/a", "-", "#DIV/0!", "nan"], pa.int64(), [1, *[None] * 5]),
        (["1,234.5", "1'000", "2 000"], pa.float64(), [1234.5, 1000, 2000]),
        (["1.234,5", "2\N{NO-BREAK SPACE}000,5"], pa.float64(), [1234.5, 2000.5]),
        (["(1.5)", "2.5-", "\N{MINUS SIGN}3"], pa.float64(), [-1.5, -2.5, -3]),
        (["$1,200.50", "-$3"], pa.float64(), [1200.5, -3]),
        (["12 kg", "7 kg"], pa.int64(), [12, 7]),
        (["TRUE", "false", ""], pa.bool_(), [True, False, None]),
        (["", "NA"], pa.float64(), [None, None]),
        (["01234", "98765"], pa.string(), ["01234", "98765"]),
        (["12345678901234567890", "1"], pa.string(), ["12345678901234567890", "1"]),
        (["None", "-", "NA", "Brick"], pa.string(), ["None", "-", None, "Brick"]),
        (["2", "3", "more", "more"], pa.string(), ["2", "3", "more", "more"]),
        (["1.2.10", "1.3.11"], pa.string(), ["1.2.10", "1.3.11"]),
        (["2024-01-31", "2024-02-01 00:00:00"], pa.date32(), DAYS),
        (["31/01/2024", "01/02/2024"], pa.date32(), DAYS),
        (["1/31/24", "2/1/24"], pa.date32(), DAYS),
        (["31.01.2024", "01.02.2024"], pa.date32(), DAYS),
        (["31 Jan 2024", "February 1, 2024"], pa.date32(), DAYS),
        (["2024-01-31T12:00:00", "2024-01-31T13:00:00+01:00"], MOMENT, [NOON, NOON]),
        (["1/31/2024 12:00 PM", "1/31/2024 1:00 PM"], MOMENT, [NOON, ONE]),
        (["2024-01-31", "2024-01-31 12:00"], MOMENT, [datetime(2024, 1, 31), NOON]),
        (["2024-01-31 12:00:00 UTC", "2024/01/31, 2:00 pm +0100"], MOMENT, [NOON, ONE]),
        (["31.01.24", "1.2.24"], pa.date32(), DAYS),
        (["01.31.2024", "02.01.2024"], pa.date32(), DAYS),
        (["31-12-99", "01-02-24"], pa.date32(), [date(1999, 12, 31), DAYS[1]]),
        (["99-12-31", "24-02-01"], pa.date32(), [date(1999, 12, 31), DAYS[1]]),
        (["2.5kg", "7kg"], pa.float64(), [2.5, 7]),
        (["USD 12", "USD -7"], pa.int64(), [12, -7]),
        (["6 months", "1 year"], pa.string(), ["6 months", "1 year"]),
        (["+9007199254740993", "1 000"], pa.int64(), [2**53 + 1, 1000]),
        (["9007199254740993", "1.0"], pa.string(), ["9007199254740993", "1.0"]),
        (["-12345678901234567890", "1"], pa.string(), ["-12345678901234567890", "1"]),
        (["ZA", "NA", "N/A"], pa.string(), ["ZA", "NA", None]),
        (["red", "N/A", "", "blue"], pa.string(), ["red", "N/A", None, "blue"]),
        (["M", "NA", "F"], pa.string(), ["M", None, "F"]),
        (["no", "NA", "ok"], pa.string(), ["no", None, "ok"]),
        (["[1, 2.5]", "[]", ""], pa.list_(pa.float64()), [[1, 2.5], [], None]),
    ],
)
def test_cells_become_the_values_they_spell(column, cells, kind, values):
    result = column(cells)
    assert (result.type, result.to_pylist()) == (kind, values)


@pytest.mark.parametrize(
    ("cell", "flag", "choices"),
    [
        ("1,234", "--decimal", [({"decimal": "."}, 1234), ({"decimal": ","}, 1.234)]),
        ("1.234", "--decimal", [({"decimal": "."}, 1.234), ({"decimal": ","}, 1234)]),
        ("01/02/2024", "--date-order", [({"date_order": "dmy"}, date(2024, 2, 1))]),
        ("01/02/2024", "--date-order", [({"date_order": "mdy"}, date(2024, 1, 2))]),
        ("24-01-15", "--date-order ymd", [({"date_order": "ymd"}, date(2024, 1, 15))]),
    ],
)
def test_an_ambiguous_value_needs_a_flag(column, cell, flag, choices):
    with pytest.raises(DataError, match=rf'"x", row 1 \(line 2\): "{cell}" .*{flag}'):
        column([cell])
    for options, value in choices:
        assert column([cell], **options).to_pylist() == [value]


def test_one_column_settles_the_doubt_in_another(load):
    table = load("a;b;c;d\n1,5;1.234;31/01/2024;01/02/2024\n")
    assert table.to_pylist() == [{"a": 1.5, "b": 1234, "c": DAYS[0], "d": DAYS[1]}]


def test_commas_and_tabs_imply_a_decimal_point(load):
    assert load('a,b\n1.234,"1,234"\n').to_pylist() == [{"a": 1.234, "b": 1234}]
    assert load("a\tb\n1.234\t5\n").to_pylist() == [{"a": 1.234, "b": 5}]


@pytest.mark.parametrize("strays", [1, 40])
def test_a_stray_word_among_numbers_is_refused_with_the_ways_out(column, strays):
    cells = [*range(50), *["unknown"] * strays]
    message = r'row 51 \(line 52\): .*"unknown".*--missing "unknown".*role of category'
    with pytest.raises(DataError, match=message):
        column(cells)
    assert column(cells, missing=["unknown"]).to_pylist() == [*range(50), *[None] * strays]
    assert column(cells, as_text=["x"]).to_pylist() == [str(cell) for cell in cells]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "3,5", "4,5"], 'expected a number, received "3,5"'),
        (["1", "2", "0x1F"], 'expected a number, received "0x1F"'),
        (["2024-02-28", "2024-02-29", "2024-02-30"], 'expected a date, received "2024-02-30"'),
        (['[1, "a"]'], "lists whose items are all of one type"),
    ],
)
def test_cells_that_disagree_are_refused(column, cells, message):
    with pytest.raises(DataError, match=message):
        column(cells, decimal=".")


@pytest.mark.parametrize("cell", ["25/04/68", "25.04.68", "25-04-68", "25 Apr 68"])
def test_a_short_year_that_could_be_past_or_future_needs_a_flag(column, cell):
    with pytest.raises(DataError, match=rf'"x", row 1 .*century of "{cell}".*--earliest-year'):
        column([cell])
    for earliest, year in (1930, 1968), (2000, 2068):
        assert column([cell], earliest_year=earliest).to_pylist() == [date(year, 4, 25)]


@pytest.mark.parametrize(
    ("one", "other"),
    [("{} kg", "{} g"), ("{}kg", "{}g"), ("${}", "€{}"), ("{}", "{}%"), ("{} min", "{} hours")],
)
@pytest.mark.parametrize("others", [1, 20])
def test_a_column_in_two_units_is_refused(column, one, other, others):
    cells = [*map(one.format, range(1, 21)), *map(other.format, range(1, others + 1))]
    with pytest.raises(DataError, match=r'Column "x".*one unit'):
        column(cells)
    assert column(cells, used=["y"]).to_pylist() == cells


def test_a_column_that_is_text_or_unused_may_hold_anything(column):
    cells = ['[1, "a"]', "[2]"]
    assert column(cells, as_text=["x"]).to_pylist() == column(cells, used=[]).to_pylist() == cells


def test_hints_overrule_appearances(column):
    assert column(["1", "1.50", ""], as_text=["X"]).to_pylist() == ["1", "1.50", None]
    assert column([""], as_text=["X"]).type == pa.string()
    assert column(["007"], as_numbers=["X"]).to_pylist() == [7]
    assert column(["2024-01-31"], as_numbers=["X"]).to_pylist() == [datetime(2024, 1, 31)]
    with pytest.raises(DataError, match=r'"x", row 1 \(line 2\): expected a number, received "a"'):
        column(["a", "b"], as_numbers=["X"])


def test_the_last_row_of_a_large_file_has_a_say(load):
    start = "a,b,c,d\n" + f"1,2,,{'x' * 50}\n" * 100_000
    table = load(start + "0.5,007,word,x\n")
    assert table.schema.types == [pa.float64(), pa.string(), pa.string(), pa.string()]
    assert table.slice(99_999).select(["a", "b", "c"]).to_pydict() == {
        "a": [1, 0.5],
        "b": ["2", "007"],
        "c": [None, "word"],
    }
    with pytest.raises(DataError, match=r"row 100,001 \(line 100,002\)"):
        load(start + "oops,2,,x\n")


def test_a_column_may_be_empty_for_a_whole_batch(load):
    table = load("day,ok,list,pad\n1/1/2024,true,[1],x\n" + f",,,{'x' * 5000}\n" * 2000)
    assert table.drop_columns("pad").take([0, 2000]).to_pydict() == {
        "day": [date(2024, 1, 1), None],
        "ok": [True, None],
        "list": [[1], None],
    }


def test_singular_and_plural_are_one_unit(column):
    assert column(["1 day", *(f"{n} days" for n in range(2, 13))]).to_pylist() == [*range(1, 13)]
    with pytest.raises(DataError, match="one unit"):
        column(["1 ms", *(f"{n} m" for n in range(2, 13))])


@pytest.mark.parametrize(
    "cells",
    [
        ["< 1 year", "10+ years", *["1 year", *(f"{n} years" for n in range(2, 10))] * 20],
        [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2012)],
        [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2013)],
        [f"2024-{week:02}" for week in range(1, 14)],
        ["Marketing 2024", "Decor 2023"],
    ],
)
def test_bands_seasons_and_weeks_are_text(column, cells):
    assert column(cells).to_pylist() == cells


def test_a_month_is_its_first_day(column):
    cells = ["2011-12", "2012-01", "Feb 2012", "September-2012"]
    months = [(2011, 12), (2012, 1), (2012, 2), (2012, 9)]
    assert column(cells).to_pylist() == [date(*month, 1) for month in months]


def test_na_among_yes_and_no_is_missing(column):
    assert column(["YES", "NA", "NO"]).to_pylist() == ["YES", None, "NO"]


def test_a_short_run_of_short_years_may_reach_the_near_future(column):
    due = [date(date.today().year + ahead, 5, day) for ahead, day in ((1, 19), (2, 1), (2, 31))]
    assert column([f"{day:%d/%m/%y}" for day in due]).to_pylist() == due
    for years in range(1940, 2005), (1975, due[0].year):
        with pytest.raises(DataError, match="century"):
            column([f"19/05/{year % 100:02}" for year in years])
