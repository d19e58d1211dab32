"""JSON Lines."""

import json

import pytest

from hpcc_dl.errors import DataError


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_objects_are_flattened_and_absent_keys_are_missing(load):
    first = {"n": 1, "home": {"zip": "01234", "flat": True}, "buys": [{"item": "tea"}]}
    second = {"home": None, "n": 1.234, "buys": [{"item": "NA", "count": 2}], "tags": []}
    assert load(lines(first) + " \n" + lines(second), "data.jsonl").to_pydict() == {
        "n": [1, 1.234],
        "home.zip": ["01234", None],
        "home.flat": [True, None],
        "buys": [[{"item": "tea", "count": None}], [{"item": "NA", "count": 2}]],
        "tags": [None, []],
    }


def test_keys_and_types_that_appear_late_reach_every_batch(load):
    early = lines({"pad": "x" * 5000, "buys": [{"n": 1}], "tags": []}) * 1000
    table = load(early + lines({"new": 7, "buys": [{"n": 0.5, "m": 1}], "tags": ["a"]}), "d.jsonl")
    assert table.slice(999).drop_columns("pad").to_pylist() == [
        {"buys": [{"n": 1, "m": None}], "tags": [], "new": None},
        {"buys": [{"n": 0.5, "m": 1}], "tags": ["a"], "new": 7},
    ]


def test_text_is_utf8_unless_an_encoding_is_named(load):
    text, rows = '{"city": "York"}\n{"city": "Győr"}\n', {"city": ["York", "Győr"]}
    assert load(text.encode("utf-8-sig"), "data.jsonl").to_pydict() == rows
    assert load(text.encode("cp1250"), "data.jsonl", encoding="cp1250").to_pydict() == rows
    with pytest.raises(DataError, match=r"Line 2: expected UTF-8 .*--encoding"):
        load(text.encode("cp1250"), "data.jsonl")


def test_hints_apply(load):
    table = load(lines({"a": 1, "b": "007"}), "data.ndjson", as_text=["a"], as_numbers=["b"])
    assert table.to_pylist() == [{"a": "1", "b": 7}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n\n{"a": ', "Line 3: .* is not valid JSON"),
        ('[{"a": 1}]', "Line 1: .* is not an object.*jq"),
        ('{"a": 1}\n{"A": 2}', '"a" and "A" have the same name'),
        ('{"a": 1}\n{"a": 2}\n\n{"a": "two"}', r'"a", row 3 \(line 4\).*"two"'),
        ('{"a": "\\ud83d"}', "half of a Unicode character"),
        ("{}\n", "no columns"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(DataError, match=message):
        load(content, "data.jsonl")
