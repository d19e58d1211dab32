"""An input past a limit is refused in a line, before it has taken much time or memory.

Each is made just past its limit, and with `--long` also far past it. The large ones are given to a
new process under a cap, and `-s` shows the seconds and the memory that each took.
"""

import gzip
import hashlib
import json
import os
import re
import resource
import shlex
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcc_dl.cli.main import main
from hpcc_dl.errors import DataError
from hpcc_dl.models import model as stored
from hpcc_dl.networks import assembly, description
from hpcc_dl.records import files
from hpcc_dl.records.files.text import decoding
from making import mlp, network

MIB, GB = 2**20, 10**9
TRAIN = "train rows.csv --target y --out out.model"


def repeated(file, piece, size):
    for _ in range(size // MIB):
        file.write(piece * (MIB // len(piece)))


def text(name, start, piece, end=b"", flags=""):
    def make(size):
        with Path(name).open("wb") as file:
            file.write(start)
            repeated(file, piece, size)
            file.write(end)
        return f"describe {name} {flags}"

    return make


def lines(name, make_lines):
    def make(count):
        with Path(name).open("w") as file:
            file.writelines(f"{line}\n" for line in make_lines(count))
        return f"describe {name}"

    return make


def packed_line(size):
    Path("x.csv.gz").write_bytes(gzip.compress(b"a" * MIB) * (size // MIB))
    return "describe x.csv.gz"


def npz(shape_of):
    def make(count):
        shape = shape_of(count)
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        with (
            zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("x.npy", "w", force_zip64=True) as file,
        ):
            np.lib.format.write_array_header_1_0(file, header)
            repeated(file, b"\0", count if len(shape) > 1 else 0)
        return "describe x.npz"

    return make


def parquet(table_of):
    def make(count):
        pq.write_table(table_of(count), "x.parquet", compression="zstd", store_schema=False)
        return "describe x.parquet"

    return make


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def archive_with(name, member, line, piece=b" ", stated=None):
    def make(size):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            with archive.open(member, "w", force_zip64=True) as file:
                repeated(file, piece, size)
            archive.getinfo(member).file_size = stated or size
            archive.comment = bytes(64)
        content = Path(name).read_bytes()[:-64]
        Path(name).write_bytes(content + hashlib.sha256(content).hexdigest().encode())
        return line

    return make


def model(**how):
    return archive_with("x.model", "manifest.json", "score x.model rows.csv", **how)


def blank(line):
    def make(size):
        with Path("x").open("wb") as file:
            file.truncate(size)
        return line

    return make


def described(text_of):
    def make(count):
        Path("x.json").write_text(text_of(count))
        return f"{TRAIN} --network x.json"

    return make


def chain(count):
    return network(*[{"type": "Dense", "units": 1}] * count)


def keras_chain(count):
    layers = [keras.Input([1]), keras.layers.ReLU(), keras.layers.Dense(1)]
    whole = json.loads(keras.Sequential(layers).to_json())
    start, layer, last = whole["config"]["layers"]
    rest = [{**layer, "config": {**layer["config"], "name": f"l{n}"}} for n in range(1, count)]
    whole["config"]["layers"] = [start, *rest, last]
    return json.dumps(whole)


LONG_LINE, WIDE = "expected at most 64 MiB", "at most 20,000 columns"
DEEP_JSON, DEEP, MANY = "nested at most 60 deep", "at most 900 layers one", "at most 5,000 layers"
# How to make each, the size for every run if there is a cheap one, the full size, and the message.
CASES = {
    "CSV's columns": (
        lines("x.csv", lambda n: [",".join(f"c{i}" for i in range(n)), *[",".join("1" * n)] * 200]),
        *(20_001, 200_000, f"Line 1: expected {WIDE}"),
    ),
    "CSV's line": (text("x.csv", b"a,b\n1,", b"x"), 65 * MIB, 600 * MIB, f"Line 2: {LONG_LINE}"),
    "CSV's late cells": (
        text("x.csv", b"a,b\n" + b"1,2\n" * 300, b"ab,"),
        *(MIB, 60 * MIB, f"Line 302: expected {WIDE}"),
    ),
    "CSV's cells over many lines": (
        text("x.csv", b"a,b\n" + b"1,2\n" * 300, b'"a\nbcd",'),
        MIB,
        600 * MIB,
        WIDE,
    ),
    "CSV's open quote": (
        text("x.csv", b'a,b\n1,"', b"x" * 1023 + b"\n"),
        *(None, 600 * MIB, "Line 2: expected a row of at most 64 MiB"),
    ),
    "CSV's name": (text("x.csv", b"", b"1x"), MIB, 60 * MIB, "at most 10,000 characters"),
    "a bad byte in a long line": (text("x.csv", b"a\n\xff", b"x"), 2 * MIB, GB, "Line 2: expected"),
    "a packed line": (packed_line, 65 * MIB, 3 * GB, f"Line 1: {LONG_LINE}"),
    "JSON's line": (text("x.jsonl", b'{"a": "', b"x", b'"}'), None, 600 * MIB, LONG_LINE),
    "JSON's objects": (lines("x.jsonl", lambda n: [nested(n)]), 61, 500, DEEP_JSON),
    "JSON's lists": (
        lines("x.jsonl", lambda n: ['{"a":' + "[" * n + "]" * n + "}"]),
        *(60, 100_000, DEEP_JSON),
    ),
    "JSON's keys": (
        lines("x.jsonl", lambda n: [json.dumps({f"k{i}": 1 for i in range(n)})]),
        *(20_001, 1_000_000, WIDE),
    ),
    "a new key on each line": (
        lines("x.jsonl", lambda n: (f'{{"k{i}": 1}}' for i in range(n))),
        *(20_001, 1_000_000, WIDE),
    ),
    "a long key with many members": (
        lines("x.jsonl", lambda n: [json.dumps({"k" * n: dict.fromkeys(range(10_000), 1)})]),
        *(10_001, MIB, "at most 10,000 characters"),
    ),
    "an array's stated size": (npz(lambda n: (n,)), 1_000, 10**11, "bytes for its shape"),
    "an array's row": (npz(lambda n: (1, n)), 65 * MIB, 3_000 * MIB, "rows of at most 64 MiB"),
    "Parquet's columns": (
        parquet(lambda n: pa.table([pa.array([1])] * n, [f"c{i}" for i in range(n)])),
        *(20_001, 200_000, WIDE),
    ),
    "Parquet's row": (
        parquet(lambda n: pa.table({"a": ["x" * n]})),
        *(65 * MIB, 600 * MIB, "rows of at most 64 MiB"),
    ),
    "Parquet's nesting": (
        parquet(lambda n: pa.Table.from_pylist([json.loads(nested(n))])),
        *(61, 500, DEEP_JSON),
    ),
    "a layout's nesting": (
        lambda n: f"describe rows.csv --layout '{'{' * n}REAL a{'} a' * n}'",
        *(60, 30_000, "nesting at most 60 deep"),
    ),
    "a layout's size": (
        lambda n: f"describe rows.csv --layout 'DATA{n} a'",
        *(64 * MIB + 1, 10**11, "at most 67,108,864 bytes a row"),
    ),
    "a manifest": (model(), 33 * MIB, 3_000 * MIB, "to unpack to at most"),
    "a manifest that hides its size": (model(stated=99), MIB, 3_000 * MIB, "Bad CRC"),
    "a manifest's nesting": (model(piece=b"["), MIB, 30 * MIB, "nested at most 200 deep"),
    "another file as the model": (blank("score x rows.csv"), MIB, 50 * GB, "Expected a trained"),
    "a Keras file's JSON": (
        archive_with("x.keras", "config.json", "import x.keras --out out.model"),
        *(33 * MIB, 3_000 * MIB, "to unpack to at most"),
    ),
    "a network's file": (blank(f"{TRAIN} --network x"), 64 * MIB + 1, 50 * GB, "at most 64 MiB"),
    "a network's depth": (described(chain), 901, 1_000, f"Layer 901 (Dense): expected {DEEP}"),
    "the depth of its blocks": (described(lambda n: mlp(*[1] * n)), None, 999, DEEP),
    "a network's layers": (described(chain), 5_001, 100_000, MANY),
    "a ResNet's blocks": (
        described(lambda n: network({"type": "resnet", "blocks": n})),
        *(901, 10**9, "blocks: expected a whole number from 1 to 900"),
    ),
    "a network's nesting": (described(nested), 61, 100_000, DEEP_JSON),
    "a Keras network's depth": (described(keras_chain), None, 1_000, DEEP),
    "a Keras network's layers": (described(keras_chain), 5_001, 100_000, MANY),
    "a layer's weights": (
        lambda n: f"{TRAIN} --mlp {n}",
        *(10**13, 10**9, "Layer 1 (Dense): The network is too big"),
    ),
    "a head's weights": (
        described(lambda n: mlp(n, n)),
        *(10**6, 30_000, "The network is too big"),
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("a,y\n" + "".join(f"{n / 7},{n % 2}\n" for n in range(40)))
    yield
    for file in tmp_path.glob("x*"):  # pytest would keep them
        file.unlink()


def check(status, printed, message):
    assert status == 1
    assert printed.startswith("hpcc-dl: ")
    assert message in printed
    assert printed.count("\n") == 1
    assert len(printed) < 400


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1]])
def test_an_input_just_past_a_limit_is_refused(name, capsys):
    make, size, _, message = CASES[name]
    check(main(shlex.split(make(size))), capsys.readouterr().err, message)


@pytest.mark.parametrize("make", [lambda n: mlp(*[1] * (n // 2)), keras_chain])
def test_depth_counts_the_layers_inside_blocks_and_models(make, monkeypatch, capsys):
    for module in (assembly, description):
        monkeypatch.setattr(module, "MOST_DEPTH", 8)
    line = described(make)(9) + " --epochs 1 --task regression"
    check(main(line.split()), capsys.readouterr().err, DEEP)
    described(make)(7)
    assert main(line.split()) == 0


@pytest.mark.long
def test_the_deepest_network_trains_and_scores(capsys):
    assert main([*described(chain)(900).split(), "--epochs", "1", "--task", "regression"]) == 0
    capsys.readouterr()
    assert main(["score", "out.model", "rows.csv"]) == 0
    assert capsys.readouterr().out.count("\n") == 41


def test_the_model_of_the_most_nested_network_opens(capsys):
    inner = keras.layers.Dense(1)
    for _ in range(17):  # each is three levels of JSON
        inner = keras.Model(values := keras.Input([1]), inner(values))
    Path("x.json").write_text(inner.to_json())
    assert main(f"{TRAIN} --network x.json --epochs 1 --task regression".split()) == 0
    capsys.readouterr()
    assert main(["score", "out.model", "rows.csv"]) == 0
    assert capsys.readouterr().out.count("\n") == 41


@pytest.mark.parametrize(("name", "pack"), [("x.csv", bytes), ("x.csv.gz", gzip.compress)])
def test_lines_are_measured_where_their_encoding_ends_them(name, pack, monkeypatch):
    monkeypatch.setattr(decoding, "ROW_BYTES", 100)
    ebcdic = files.Hints(encoding="cp037")  # whose line feed is not ASCII's
    Path(name).write_bytes(pack(("a,b\n" + "1,x\n" * 50).encode("cp037")))
    (batch,) = files.read(Path(name), ebcdic)
    assert batch.to_pylist() == [{"a": 1, "b": "x"}] * 50
    Path(name).write_bytes(pack(("a" * 101).encode("cp037")))
    with pytest.raises(DataError, match="Line 1: expected at most"):
        list(files.read(Path(name), ebcdic))


@pytest.mark.parametrize("separator", ",\t")
def test_separators_inside_a_value_are_no_columns(separator):
    numbers = list(range(30_000))
    cell = f'"{numbers}"' if separator == "," else str(numbers)
    Path("x.csv").write_text(f"a{separator}b\n" + f'"1\n"{separator}{cell}\n' * 3)
    (batch,) = files.read(Path("x.csv"), files.Hints())
    assert batch.to_pylist() == [{"a": 1, "b": numbers}] * 3


def test_separators_on_the_later_lines_of_a_value_are_no_columns():
    text = "start\n" + f"{'a,' * 30_000}\n" + f'"so" {"b," * 30_000}\n' * 2 + "end"
    quoted = text.replace('"', '""')
    Path("x.csv").write_text("a,b\n" + f'"{quoted}",1\n' * 3)
    (batch,) = files.read(Path("x.csv"), files.Hints())
    assert batch.to_pylist() == [{"a": text, "b": 1}] * 3


def test_a_model_whose_manifest_would_shrink_too_far_is_still_read():
    earlier = stored.from_bytes((Path(__file__).parents[1] / "fixtures/model-1.model").read_bytes())
    wordy = stored.with_provenance(earlier, warnings=["w" * 33 * MIB])
    assert stored.from_bytes(stored.to_bytes(wordy)).provenance == wordy.provenance


def test_a_layer_that_fits_takes_no_memory_while_a_later_one_may_not(monkeypatch, capsys):
    monkeypatch.setattr("hpcc_dl.machine.available_memory", lambda: 2 * GB)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak_in(Path("/proc/self/status").read_text())
    check(main([*TRAIN.split(), "--mlp", str(10**8)]), capsys.readouterr().err, "is too big")
    assert peak_in(Path("/proc/self/status").read_text()) - before < 4 * 10**8


def test_a_message_quotes_only_the_ends_of_a_long_value(capsys):
    assert main([*TRAIN.split(), "--optimizer", "x" * 100_000]) == 1
    assert re.fullmatch(r'.*"x{9,500} \.\.\. x{9,500}" is unknown.*\n', capsys.readouterr().err)


def peak_in(status):
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def capped(line):
    """The command's status and errors, with the time that it took and its peak resident bytes."""
    program = (
        "import resource, sys; from hpcc_dl.cli.main import main;"
        f"resource.setrlimit(resource.RLIMIT_DATA, ({2 * GB}, {2 * GB}));"
        "status = main(); print(open('/proc/self/status').read()); sys.exit(status)"
    )
    started, command = time.perf_counter(), [sys.executable, "-c", program, *shlex.split(line)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "VmHWM" in done.stdout, done.stderr[-2_000:]
    busy = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    took = f"{time.perf_counter() - started:.1f} s ({busy:.1f} s of processor)"
    return done.returncode, done.stderr, took, peak_in(done.stdout)


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_an_input_far_past_a_limit_is_refused_within_a_gigabyte(name):
    make, _, size, message = CASES[name]
    status, printed, took, peak = capped(make(size))
    print(f"\n{name}, {size:,}: {took}, {peak / 1e6:.0f} MB. {printed[:400]}", end="")
    check(status, printed, message)
    assert peak < GB


@pytest.mark.parametrize("line", ["x.csv.gz", "rows.csv --encoding cp1252"])
def test_a_full_temporary_folder_is_named_and_the_input_is_not(line, capsys, monkeypatch):
    packed_line(MIB)
    Path("scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", scratch := os.path.realpath("scratch"))
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # which the limit would cut short
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        status = main(["describe", *line.split()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    check(status, printed := capsys.readouterr().err, f"hpcc-dl: The temporary folder {scratch} ")
    assert ".csv" not in printed
    assert not any(Path(scratch).iterdir())
