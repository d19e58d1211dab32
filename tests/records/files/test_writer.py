"""Writing scored rows as CSV."""

import csv
import io
from datetime import date

import pyarrow as pa
import pytest

from hpcc_dl.records.files import write_csv


def written(*batches):
    out = io.StringIO(newline="")
    write_csv(batches, out)
    return out.getvalue()


def cells(*batches):
    return list(csv.reader(io.StringIO(written(*batches), newline="")))


@pytest.mark.parametrize(
    "text", ["=1+1", "+1+1", "-2+3", "-A1", "-1 A1", "-1,cmd|x", "@SUM(A1)", "\tx", "\rx", " =1"]
)
def test_text_cannot_start_a_formula(text):
    batch = pa.record_batch({text: [text], "n": [-1.5]})
    assert cells(batch) == [["'" + text, "n"], ["'" + text, "-1.5"]]


@pytest.mark.parametrize(
    "text",
    ["-1", "+49301234", "+1 (555) 010-9999", "-1.5e-07,-2", "-1,5", "-12%", "-2.5 kg", "-", "'=x"],
)
def test_what_a_spreadsheet_cannot_run_is_left_alone(text):
    assert cells(pa.record_batch({"a": [text]})) == [["a"], [text]]


def test_only_plain_numbers_go_without_quotes():
    batch = pa.record_batch({"a": ["-1.10", "007", "12E3", "", 'a"b'], "b": [1, 2, 3, 4, None]})
    assert written(batch) == '"a","b"\n-1.10,1\n"007",2\n"12E3",3\n,4\n"a""b",\n'


def test_a_time_in_an_unknown_zone_is_written_in_utc():
    batch = pa.record_batch(
        {"at": pa.array([60, None], pa.timestamp("s", "No/Where")), "n": [1, 2]}
    )
    assert cells(batch)[1:] == [["1970-01-01 00:01:00Z", "1"], ["", "2"]]


def test_each_type_has_its_spelling():
    batch = pa.record_batch(
        {
            "p": pa.array([0.1, None], pa.float32()),
            "outputs": pa.array([[0.1, 0.9], None], pa.list_(pa.float32())),
            "pair": pa.array([[1, 2], None], pa.list_(pa.uint8(), 2)),
            "buys": [[{"on": date(2024, 1, 31), "code": b"\xff"}], None],
            "data": pa.array([b"\x00\xff", None], pa.binary(2)),
        }
    )
    assert cells(batch)[1:] == [
        ["0.1", "[0.1, 0.9]", "[1, 2]", '[{"on": "2024-01-31", "code": "ff"}]', "00ff"],
        [""] * 5,
    ]


def test_the_header_is_written_once_even_without_rows():
    batch = pa.record_batch({"a": [1]})
    assert cells(batch.slice(0, 0)) == [["a"]]
    assert cells(batch.slice(0, 0), batch, batch) == [["a"], ["1"], ["1"]]


def test_what_is_written_reads_back(load):
    batch = pa.record_batch(
        {
            "=note": ["=1+1", "-x", 'a, "b";\nc', "'tis Zoë"],
            "zip": ["01234", "98765", None, "00001"],
            "n": [-1, 2, None, 2**60],
            "x": [-1.5, 1.234, 1e-9, None],
            "ok": [True, False, None, True],
            "day": [date(2024, 1, 31), None, None, None],
            "tags": [["=a", "é"], [], None, ["b"]],
        }
    )
    assert load(written(batch)).to_pydict() == batch.to_pydict()
