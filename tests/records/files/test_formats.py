"""Choosing a format, and the two that carry their own types: Parquet and .npz."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcc_dl.errors import DataError
from hpcc_dl.records.files import Hints, read
from hpcc_dl.records.files import parquet as parquet_reader


def parquet(**columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def npz(**arrays):
    sink = io.BytesIO()
    np.savez_compressed(sink, **arrays)
    return sink.getvalue()


TWO_HOURS = [datetime(1970, 1, 1), datetime(1970, 1, 1, 1)]
FILES = {
    "data.CSV": b"a,b\n1,2\n",
    "data.tsv.gz": gzip.compress(b"a\tb\n1\t2\n"),
    "data.csv.bz2": bz2.compress(b"a,b\n1,2\n"),
    "data.jsonl.xz": lzma.compress(b'{"a": 1, "b": 2}'),
    "data.parquet": parquet(a=[1], b=[2]),
    "data.npz": npz(a=[1], b=[2]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_format_is_known_by_its_suffix_or_must_be_named(load, name):
    _, suffix, *compression = name.lower().split(".")
    renamed, kind = ".".join(["data", "bin", *compression]), suffix.replace("tsv", "csv")
    assert load(FILES[name], name).to_pylist() == [{"a": 1, "b": 2}]
    assert load(FILES[name], renamed, format=kind).to_pylist() == [{"a": 1, "b": 2}]
    with pytest.raises(DataError, match="say which with --format"):
        load(FILES[name], renamed)


def test_a_named_format_overrules_the_suffix(load):
    assert load('{"a": 1}', "data.txt", format="jsonl").to_pylist() == [{"a": 1}]


def test_a_pipe_is_read():
    outlet, inlet = os.pipe()
    os.write(inlet, b"a,b\n1,2\n")
    os.close(inlet)
    (batch,) = read(Path(f"/dev/fd/{outlet}"), Hints(format="csv"))
    os.close(outlet)
    assert batch.to_pylist() == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("name", list(FILES)[1:])
def test_a_truncated_file_is_refused(load, name):
    with pytest.raises(DataError, match="cut short"):
        load(FILES[name][:-12], name)


def test_binary_records_are_pointed_to_layout(load):
    with pytest.raises(DataError, match=r"Parquet.*needs --layout"):
        load(bytes(range(256)) * 4, "mnist_train")


def test_a_path_must_be_a_file(tmp_path):
    with pytest.raises(DataError, match="is a folder"):
        next(read(tmp_path, Hints()))
    with pytest.raises(DataError, match=r"absent\.csv: No such file"):
        next(read(tmp_path / "absent.csv", Hints()))
    with pytest.raises(DataError, match="absent: No such file"):
        next(read(tmp_path / "absent", Hints()))


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((70_000,), [65_536, 4464]), ((20, 1 << 20), [16, 4]), ((0, 3), [0])],
)
def test_batches_are_bounded_and_never_absent(tmp_path, shape, sizes):
    path = tmp_path / "data.npz"
    path.write_bytes(npz(x=np.zeros(shape, np.uint8)))
    assert [batch.num_rows for batch in read(path, Hints())] == sizes


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (pa.array([1, None], pa.uint8()), pa.array([1, None], pa.uint8())),
        (pa.array([], pa.int32()), pa.array([], pa.int32())),
        (pa.array([1.5, float("nan")]), pa.array([1.5, None])),
        (pa.array(["a", None]).dictionary_encode(), pa.array(["a", None])),
        (pa.array(["NA"], pa.large_string()), pa.array(["NA"])),
        (pa.array([Decimal("19.99")]), pa.array([19.99])),
        (pa.nulls(1), pa.nulls(1, pa.float64())),
        (pa.array([datetime(2024, 1, 31), None]), pa.array([date(2024, 1, 31), None])),
        (pa.array([0, 3_600 * 10**9 + 1], pa.timestamp("ns", "CET")), pa.array(TWO_HOURS)),
        (pa.array([Decimal(2**70 + 1)]), pa.array([Decimal(2**70 + 1)])),
        (pa.array([time(0, 1)]), pa.array([60.0])),
        (pa.array([[{"p": Decimal("0.1")}], None, []]), pa.array([[{"p": 0.1}], None, []])),
        (
            pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
            pa.array([[{"key": "a", "value": 1}]]),
        ),
    ],
)
def test_parquet_types_are_simplified(load, stored, expected):
    assert load(parquet(x=stored), "data.parquet")["x"].combine_chunks() == expected


def test_parquet_structs_are_flattened(load):
    table = load(parquet(home=[{"at": {"floor": 2}}, None]), "data.parquet")
    assert table.to_pydict() == {"home.at.floor": [2, None]}


def test_a_long_value_that_parquet_stores_once_makes_batches_short(tmp_path):
    table = pa.table({"x": pa.DictionaryArray.from_arrays([0] * 40, ["x" * (2**20 - 4)])})
    pq.write_table(table, path := tmp_path / "data.parquet", store_schema=False)
    with pq.ParquetFile(path) as file:
        assert parquet_reader._step(file) == 16


def test_a_column_of_many_categories_leaves_batches_long(tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical([f"customer {n}" for n in range(20_000)])})
    frame.to_parquet(path := tmp_path / "data.parquet")
    assert [batch.num_rows for batch in read(path, Hints())] == [20_000]


def test_the_row_numbers_of_pandas_are_dropped(load):
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[7, 3, 4])
    assert load(frame.to_parquet(), "data.parquet").to_pydict() == {"a": [1, 2, 3]}


def test_hints_apply_to_parquet(load):
    content = parquet(zip=[1234, None], age=["41", "NA"], size=["1", "big"])
    table = load(content, "data.parquet", as_text=["ZIP"], as_numbers=["age"])
    assert table.to_pydict() == {"zip": ["1234", None], "age": [41, None], "size": ["1", "big"]}
    with pytest.raises(DataError, match='"size", row 2: expected a number, received "big"'):
        load(content, "data.parquet", as_numbers=["size"])


def test_codes_become_text_with_all_their_digits(load):
    content = parquet(a=pa.array([2**64 - 1], pa.uint64()), b=[Decimal(10**30 + 1)], c=[1e15])
    table = load(content, "data.parquet", as_text=["a", "b", "c"])
    assert table.to_pylist() == [{"a": str(2**64 - 1), "b": str(10**30 + 1), "c": str(10**15)}]


def test_strings_with_units_and_dates_are_read_as_in_a_text_file(load):
    table = load(parquet(a=["12%", None], b=["31.12.99", "NA"]), "data.parquet")
    assert table.to_pydict() == {"a": [12, None], "b": [date(1999, 12, 31), None]}
    with pytest.raises(DataError, match="one unit"):
        load(parquet(a=[f"{n} {'kg' if n % 2 else 'g'}" for n in range(40)]), "data.parquet")


@pytest.mark.parametrize("version", [(1, 0), (2, 0)])
@pytest.mark.parametrize("order", "CF")
def test_an_array_of_several_batches_keeps_its_rows(load, order, version):
    values, sink = np.arange(140_000).reshape(-1, 2).copy(order), io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array(file, values, version)
    assert load(sink.getvalue(), "data.npz")["x"].to_pylist() == values.tolist()


def test_an_arrays_times_are_timestamps(load):
    assert load(npz(at=np.array(TWO_HOURS, "M8[s]")), "data.npz")["at"].to_pylist() == TWO_HOURS


def test_an_array_keeps_its_width_and_its_shape(load):
    images = np.asfortranarray(np.arange(12, dtype=">i2").reshape(2, 2, 3))
    table = load(npz(image=images, label=["cat", "dog"]), "data.npz")
    assert table.to_pylist()[1] == {"image": [6, 7, 8, 9, 10, 11], "label": "dog"}
    assert table["image"].type == pa.list_(pa.int16(), 6)
    assert table.field("image").metadata == {b"shape": b"[2, 3]"}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([[1], [2, 3]], object)}, "pickled Python objects"),
        ({"x": np.zeros((3, 2)), "y": np.zeros(2)}, r'"x" \[3, 2\], "y" \[2\]'),
        ({"x": [1j]}, "received complex128"),
        ({"x": [1], "X": [1]}, "the same name"),
    ],
)
def test_unusable_arrays_are_refused(load, arrays, message):
    with pytest.raises(DataError, match=message):
        load(npz(**arrays), "data.npz")
