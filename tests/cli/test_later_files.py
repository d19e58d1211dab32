"""A later file is read as the training file was, and what is only passed on is not changed."""

import argparse
import csv
import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcc_dl.cli import inputs
from hpcc_dl.cli.commands.jobs import add_reading_flags
from hpcc_dl.cli.main import main
from hpcc_dl.errors import DataError
from hpcc_dl.models.model import Model
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import Preprocessing, fit_features
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.subset import Subset

BIRTHS = "x\n" + "".join(f"{year}-06-15\n" for year in range(1940, 2005))
PERCENT = "x\n5%\n12%\n60%\n"
KILOS = "x\n0.5 kg\n2.5 kg\n9 kg\n"
LITRES = 'x,y\n"1,250",0.5\n"2,500",0.25\n', "--decimal", ","
GERMAN = "x;y\n1.234,5;a\n2,5;b\n"
COUNTRIES = "x,y\nNA,1\nZA,2\n,3\n"
COLOURS = "x,y\nred,1\nNA,2\nblue,3\n"
LOCAL = "x\n2024-01-31 09:00\n2024-02-01 18:00\n"
TOKYO = LOCAL.replace(":00", ":00+09:00")


def saved(name, content):
    """A dictionary of columns is Parquet. Text is JSON Lines or CSV. Flags may follow."""
    content, *flags = content if isinstance(content, tuple) else [content]
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path := Path(f"{name}.parquet"))
    else:
        path = Path(f"{name}.jsonl" if content.startswith("{") else f"{name}.csv")
        path.write_text(content, "utf-8", newline="")
    parser = argparse.ArgumentParser()
    add_reading_flags(parser)
    return parser.parse_args(flags, argparse.Namespace(file=path, model="m"))


@pytest.fixture
def later(tmp_path, monkeypatch):
    """Fits features to one file, and reads column x of another for them."""
    monkeypatch.chdir(tmp_path)

    def later(first, second, roles="", is_old=False):
        training, selection = saved("first", first), Selection(roles=roles)
        training.model = None
        chunks = inputs.open_records(training.file, training, selection).gather("fit")
        fitted = fit_features(chunks, selection, Subset.whole(len(chunks[0])))
        features = [
            Feature(**{**vars(feature), "notation": {}}) if is_old else feature
            for feature, _ in fitted
        ]
        preprocessing = Preprocessing(features, [SimpleNamespace(exposure=None)])
        model = Model([SimpleNamespace(preprocessing=preprocessing)], None)
        [(chunk, _)] = inputs.open_unlabelled(saved("second", second), model)
        return chunk.column("x").to_pylist()

    return later


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (LITRES, LITRES[0], [1.25, 2.5]),
        (LITRES, "x,y\n1.250,0.5\n", [1.25]),
        (LITRES, '{"x": "1,250"}', [1.25]),
        (LITRES, '{"x": 1.250}', [1.25]),
        (LITRES, {"x": ["1,250"]}, [1.25]),
        (LITRES, (LITRES[0], "--decimal", "."), [1250, 2500]),
        (GERMAN, "x;y\n1.250;a\n", [1250]),
        (GERMAN, "x,z\n1.250,0.5\n", [1.25]),
        ("x\n1.5\n2\n", "x;y\n1,5;a\n", [1.5]),
        ("x\n1.5\n2\n", "x;y\n1.250;a\n", [1.25]),
        ("x\n1.5\n2\n", 'x,ids\n1.250,"1,5"\n', [1.25]),
        ("x,y\n1.5,0.5\n2,1\n", "x;y\n1.250;0,5\n", [1250]),
        ("x\n31/01/2024\n01/01/2023\n", "x\n01/02/2024\n", [date(2024, 2, 1)]),
        ("x\n01/31/2024\n01/01/2023\n", "x\n01/02/2024\n", [date(2024, 1, 2)]),
        ("x\n01/31/2024\n01/01/2023\n", "x\n01.02.2024\n", [date(2024, 2, 1)]),
        ("x\n01/31/2024\n01/01/2023\n", "x\n13/02/2024\n", [date(2024, 2, 13)]),
        (BIRTHS, "x\n25/04/68\n25/04/03\n", [date(1968, 4, 25), date(2003, 4, 25)]),
        (BIRTHS, {"x": ["25.04.41"]}, [date(1941, 4, 25)]),
        ("x\n20240131\n20230131\n", "x\n2024-02-01\n", [date(2024, 2, 1)]),
        (PERCENT, "x\n12\n1\n", [12, 1]),
        (PERCENT, "x\n0.5%\n", [0.5]),
        ("x\n12\n60\n", "x\n30%\n", [30]),
        (KILOS, "x\n3.5\n", [3.5]),
        (KILOS, {"x": [3.5, None]}, [3.5, None]),
        ('x\n"$1,200"\n$15\n', "x\n900\n", [900]),
        (COUNTRIES, "x,y\nNA,1\n", ["NA"]),
        (COUNTRIES, '{"x": "NA"}\n{"x": null}', ["NA", None]),
        (COUNTRIES, (COUNTRIES, "--missing", "NA"), [None, "ZA", None]),
        ({"x": ["NA", "Asia"]}, "x\nNA\nN/A\n", ["NA", None]),
        (COLOURS, "x,y\nNA,1\n,2\n", [None, None]),
        (COLOURS, {"x": ["NA", "red"]}, [None, "red"]),
        (("x\n1\n-999\n2\n", "--missing=-999"), "x\n-999.0\n3\n", [None, 3]),
        (("x\n1\n-999\n2\n", "--missing=-999"), {"x": [-999, 3]}, [None, 3]),
        ("x,y\n,1\n,2\n", "x\ncalled\n1\n2\n", ["called", "1", "2"]),
        ("x,y\n5 kg,1\n5 kg,2\n", "x\n7 g\n", [7]),
    ],
)
def test_a_value_means_what_it_meant_in_training(later, first, second, values):
    assert later(first, second) == values


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (GERMAN, "x,y\n1.250,a\n", "--decimal"),
        ("x;y\n1,5;a\n2;b\n", "x\ty\n1.250\ta\n", "--decimal"),
        ('x,y\n"1,234.5",a\n2,b\n', "x;y\n1,250;a\n", "--decimal"),
        ("x;y\n1,5;a\n2;b\n", "x;z\n1,250;0.5\n", "--decimal"),
        (BIRTHS, "x\n25/04/21\n", "century"),
        (BIRTHS + "1901-01-01\n", "x\n25/04/02\n", "century"),
        (BIRTHS, "x\n41205\n", "count of days"),
        (BIRTHS, {"x": [41205.5]}, "count of days"),
        ("x\n41205\n45322\n", BIRTHS, "expected numbers such as 45322"),
        (KILOS, "x\n2500 g\n", "from 0.5 to 9 in kg, as in training, received .* in g"),
        (KILOS, {"x": ["2500 g"]}, "in kg"),
        (KILOS, "x\n2500\n", "in kg"),
        ("x\n$5\n$7\n", "x\n€6\n", "in €"),
        (PERCENT, "x\n0.12\n0.6\n", "in %"),
        (PERCENT, {"x": [0.12, 0.6]}, "in %"),
        ("x\n80%\n250%\n", '{"x": 1.2}', "in %"),
        ("x\n0.12\n0.6\n", "x\n1%\n", "expected bare numbers"),
        ({"x": [0.12, 0.6]}, "x\n1%\n", "expected bare numbers"),
    ],
)
def test_a_value_that_may_mean_something_else_is_refused(later, first, second, message):
    with pytest.raises(DataError, match=f'Column "x".*{message}'):
        later(first, second)


def test_a_model_that_recorded_no_notation_reads_files_as_it_did(later):
    assert later(PERCENT, "x\n12%\n", is_old=True) == [12]
    assert later(COLOURS, "x,y\nNA,1\n,2\n", is_old=True) == [None, None]
    assert later(BIRTHS, "x\n25/04/68\n", is_old=True) == [date(1968, 4, 25)]


def test_codes_that_were_numbers_lose_nothing(later):
    codes = ["11", "X", "12345678901234567891"]
    assert later({"x": [11, 12]}, "\n".join(["x", *codes]), roles="x: category") == codes


def test_validation_rows_are_read_as_the_training_rows_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = saved("first", "day;land;note\n31/01/2024;NA;\n;ZA;\n")
    arguments.model, arguments.validation = None, saved("second", "day;land;note\n1/2/24;NA;x").file
    _, validation = inputs.open_training(arguments, Selection(), None)
    [chunk] = validation.chunks
    assert chunk.columns.to_pylist() == [{"day": date(2024, 2, 1), "land": "NA", "note": "x"}]


def test_scoring_gives_every_cell_back(command):
    def scored(content):
        printed = command(f"score m {saved('new', content).file}")
        return [row[:-5] for row in csv.reader(io.StringIO(printed, newline=""))]

    saved("old", "x,y\n" + "".join(f"{n / 4},{n % 2}\n" for n in range(20)))
    command("train old.csv --target y --mlp 2 --epochs 1 --out m")

    cells = ["12E3", "1.10", "+49301234", "NA", "007", "2024-03-05T14:30:09Z", " a ", "'=x", "-1"]
    for last in "e\N{COMBINING ACUTE ACCENT}", "two\nlines":
        rows = [["", "x", "y", *"abcdefghij"], ["0", "1.50", "?", *cells, last]]
        csv.writer(text := io.StringIO()).writerows(rows)
        assert scored(text.getvalue()) == rows

    line = f'{{"x": 1.10, "id": {10**30 + 1}, "in": {{"all": [1.10, "é", true]}}}}'
    assert scored(line)[1] == ["1.10", str(10**30 + 1), '[1.10, "é", true]']

    typed = {
        "1.50": [Decimal("1.50")],
        "0.0000000000": [Decimal("0E-10")],
        str(10**37 + 7): [Decimal(10**37 + 7)],
        str(2**64 - 1): pa.array([2**64 - 1], pa.uint64()),
        "2024-03-05 14:30:09": [datetime(2024, 3, 5, 14, 30, 9)],
        "1970-01-01 01:00:00.000000001+0100": pa.array([1], pa.timestamp("ns", "+01:00")),
        "14:30:09": [time(14, 30, 9)],
        "-90.000001": [-timedelta(seconds=90, microseconds=1)],
        '["0.10"]': [[Decimal("0.10")]],
    }
    names = ["x", "__index_level_0__", *"abcdefg"]
    assert scored(dict(zip(names, typed.values(), strict=True))) == [names, list(typed)]


def test_rows_are_printed_in_utf8_whatever_the_locale(command, monkeypatch):
    saved("rows", "x,Győr\n" + "1,a\n2,b\n")
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    command("describe rows.csv")
    assert "Győr".encode() in out.buffer.getvalue()


def test_nothing_is_printed_for_a_file_whose_values_are_nearly_all_unseen(command, capsys):
    saved("old", "shop,x,y\n" + "".join(f"{'ab'[n % 2]},{n % 7},{n % 2}\n" for n in range(300)))
    saved("new", "shop,x\n" + "c,1\n" * 200)
    command("train old.csv --target y --mlp 2 --epochs 1 --out m")

    assert main(["score", "m", "new.csv"]) == 1
    printed = capsys.readouterr()
    assert (printed.out, "--allow-unseen 'shop'" in printed.err) == ("", True)
    assert len(command("score m new.csv --allow-unseen shop").splitlines()) == 201


def moments(zone):
    return {"x": pa.array([3_600, 200_000], pa.timestamp("s", zone))}


@pytest.mark.parametrize("local", [LOCAL, moments(None)])
@pytest.mark.parametrize("zoned", [TOKYO, moments("Asia/Tokyo"), {"x": TOKYO.split("\n")[1:3]}])
def test_times_with_an_offset_and_without_a_zone_do_not_mix_but_utc_goes_with_both(
    later, local, zoned
):
    for first, second, wanted in (local, zoned, "without"), (zoned, local, "with"):
        with pytest.raises(DataError, match=f'"x": expected times {wanted} a time zone'):
            later(first, second)
        for utc in "x\n1970-01-01T01:00Z\n", "x\n1970-01-01T01:00+00:00\n", moments("UTC"):
            assert later(first, utc)[0] == datetime(1970, 1, 1, 1)


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("x\n2 days\n9 days\n", "x\n1 day\n", [1]),
        ("x\n2024-01\n2024-02\n", "x\n2024-03\n", [date(2024, 3, 1)]),
        ({"x": ["2011-10", "2011-11"]}, "x\n2011-12\n", [date(2011, 12, 1)]),
        ({"x": ["2010-11", "2011-12"] * 2}, "x\n2011-12\n", ["2011-12"]),
        ({"x": ["12,5", "3", "4"]}, {"x": ["7,25"]}, [7.25]),
        ({"x": ["1,234", "700", "800"]}, {"x": ["2,500"]}, [2500]),
    ],
)
def test_plurals_months_and_commas_are_read_alike_in_both_files(later, first, second, values):
    assert later(first, second) == values


@pytest.mark.parametrize(
    ("cells", "stated", "values"),
    [
        (["36 months", "60 months"], {}, None),
        (["1.6L", "2.0L", "2.5L"] * 5, {}, None),
        (["0%", "5%", "10%"] * 5, {}, None),
        (["Jan 2024", "Feb 2024"], {}, None),
        (["1GB", "2GB", "4GB"], {"task": "multiclass"}, None),
        (["1GB", "2GB", "4GB"], {"classes": "1GB, 2GB, 4GB"}, None),
        (["NA", "EMEA", "APAC"], {}, None),
        (["NA", "Europe"], {"classes": "NA, Europe"}, None),
        (["None", "1", "2"], {"classes": "None, 1, 2"}, None),
        (["5%", "10%"], {"task": "regression"}, [5, 10]),
        ([f"${n}" for n in [0] * 900 + [*range(60)]], {}, [0] * 900 + [*range(60)]),
    ],
)
@pytest.mark.parametrize("is_parquet", [False, True])
def test_classes_keep_their_spelling_and_amounts_do_not(
    tmp_path, monkeypatch, cells, stated, values, is_parquet
):
    monkeypatch.chdir(tmp_path)
    arguments = saved("first", {"y": cells} if is_parquet else "\n".join(["y", *cells, ""]))
    arguments.model = None
    [chunk] = inputs.open_records(arguments.file, arguments, Selection("Y", **stated)).chunks
    assert chunk.column("y").to_pylist() == (values or cells)
