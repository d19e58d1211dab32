"""Each parser that we wrote is given good inputs with slips in them.

It must answer with a value that holds together, or with one of our errors. Each case has a seed of
its own, which a failure names. `--long` tries twenty times as many.
"""

import dataclasses
import hashlib
import io
import json
import random
import re
import socket
import struct
import zipfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcc_dl import config, options
from hpcc_dl.embed import wire
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.models import model as stored
from hpcc_dl.networks import build, description
from hpcc_dl.records import files, limits
from hpcc_dl.records.ecl import layout, packed
from hpcc_dl.records.selection import Selection
from hpcc_dl.tuning.settings import SearchOptions

WORDS = [
    *"{}()[];:,=.'\" \n\r\t\0*-_\\é²٣\ufeff",
    *("0", "-1", "1e999", "nan", "9" * 20),
    *(5_000 * piece for piece in ("9", "{", "[", "set of ")),
]
VALUES = [
    *(None, True, 0, -1, 3, 10**12, 10**400, 0.5, float("nan"), float("inf"), "", "x", "relu"),
    *([], [0], [2, 2], [10**12], [[1]], ["x"], [None], [{}], {}, {"type": "x"}, {"type": []}),
]
BYTES = [b"\0", b"\1", b"\xff", b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xff" * 8]


def spliced(rng, whole, extras):
    """Text or bytes, with a few pieces dropped, repeated, added or overwritten."""
    parts = re.findall(r"\d+|[^\W\d]+|\W", whole) if isinstance(whole, str) else None
    parts = parts or [whole[n : n + 1] for n in range(len(whole))]
    for _ in range(rng.randint(1, 3)):
        start, extra = rng.randint(0, len(parts)), rng.choice(rng.choice([extras, parts or extras]))
        length = rng.choice([0, 1, 3, len(extra) if isinstance(extra, bytes) else 1])
        parts[start : start + length] = rng.choice([[], [extra], [extra]])
    return whole[:0].join(parts)


def altered(rng, value):
    """JSON's value, with one of its parts dropped or replaced."""
    top = [json.loads(json.dumps(value))]
    places, waiting = [], [top]
    while waiting:
        holder = waiting.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            waiting += [holder[key]] if isinstance(holder[key], dict | list) else []
    holder, key = rng.choice(places)
    holder[key] = rng.choice(VALUES)
    if holder is not top and rng.random() < 0.15:
        del holder[key]
    return top[0]


@pytest.fixture
def fuzz(request):
    def run(count, make, read):
        count *= 20 if request.config.getoption("--long") else 1
        refused, faults = 0, {}
        for seed in range(count):
            given = make(random.Random(seed))
            try:
                read(given)
            except DeepLearningError:
                refused += 1
            except Exception as error:
                place = pytest.ExceptionInfo.from_exception(error).traceback[-1]
                fault = f"seed {seed}: {error!r:.200} for {given!r:.300}"
                faults.setdefault((place.path, place.lineno), f"{place.path.name}, {fault}")
        assert not faults, "\n".join(faults.values())
        assert 0 < refused < count  # or the slips are too mild, or too wild, to show anything

    return run


def counted(content):
    return struct.pack("<I", len(content)) + content


ROWS = {
    "INTEGER1 y; DATA4 image; UNSIGNED3 n; REAL4 r; BOOLEAN b": bytes(range(13)),
    "RECORD DECIMAL9_2 d; UDECIMAL20 u; STRING2 s; UNICODE1 c; END;": b"\x11" * 15 + b"ab\xe9\0",
    "{ {STRING s; DATA d} inner; SET OF INTEGER2 n }": counted(b"a") * 2 + b"\0" + counted(b"1234"),
    "SET OF STRING s; DATASET({STRING t; DATASET({INTEGER1 n}) c}) d; UNICODE u": (
        b"\0" + counted(counted(b"ab")) + counted(counted(b"t") + counted(b"\1\2")) + counted(b"")
    ),
}


def header(text):
    return {"format": 2, "layout": text, "selection": {"target": "y"}}


def read_prepared(given):
    stated, first, sizes, rows = given
    blocks = [packed.Block(0, b"", json.dumps(stated).encode()), packed.Block(first, sizes, rows)]
    for chunk in packed.read_blocks(blocks).chunks:
        chunk.columns.validate(full=True)
        assert len(chunk) == len(chunk.ordinals) == len(sizes) / 4
        assert chunk.ordinals.dtype == np.int64


def test_layouts(fuzz):
    def make(rng):
        text = rng.choice(list(ROWS))
        return spliced(rng, text, WORDS), ROWS[text]

    def read(given):
        text, row = given
        size = layout.fixed_size(layout.parse(text))
        assert size is None or 0 < size <= limits.ROW_BYTES
        row = row if size is None else bytes(size)
        read_prepared((header(text), 1, struct.pack("<I", len(row)), row))

    fuzz(3_000, make, read)


def test_packed_rows(fuzz):
    def make(rng):
        text = rng.choice(list(ROWS))
        rows = rng.sample([ROWS[text], ROWS[text], spliced(rng, ROWS[text], BYTES)], 2)
        given = [header(text), 1, struct.pack("<2I", *map(len, rows)), b"".join(rows)]
        slips = [altered(rng, given[0]), rng.choice([2**63 - 1, 2**64 - 1])]
        slips.append(spliced(rng, given[2], BYTES))
        if (place := rng.randrange(6)) < len(slips):
            given[place] = slips[place]
        return given

    fuzz(3_000, make, read_prepared)


def test_roles_and_lists_of_fields(fuzz):
    names = ["y", "a", "b, c", "home.city", "home.floor", "w"]
    good = {
        "roles": "a: text(length = 20, vocabulary = 9); 'b, c': image[8, 8, 3](fit = pad); w: date",
        "unknown": "a, home: 0, -1; *: 'n; a'",
        "features": 'a, "b, c", home',
        "weight": "w",
    }

    def make(rng):
        name = rng.choice(list(good))
        return {"target": "y", name: spliced(rng, good[name], WORDS)}

    def read(given):
        selection = Selection.of(given)
        found = selection.roles_by_field(names)
        assert {*found, *selection.feature_fields(names, has_files=True)} <= set(names[1:])
        assert all(min(role.shape, default=1) > 0 for role in found.values())
        assert list(selection.unknown_by_field(names)) == names

    fuzz(1_500, make, read)


@pytest.mark.parametrize("kind", [config.FitOptions, config.ScoreOptions, SearchOptions])
def test_options(fuzz, kind):
    def make(rng):
        field = rng.choice(dataclasses.fields(kind))
        text = spliced(rng, str(field.default or 1), WORDS)
        return (field, text, True) if rng.random() < 0.5 else (field, rng.choice(VALUES), False)

    def read(given):
        field, value, is_flag = given
        rule = field.metadata["rule"]
        made = kind.of({field.name: rule.parse(field.name, value) if is_flag else value})
        assert value is None or type(getattr(made, field.name)) is rule.kind
        assert kind.of(json.loads(json.dumps(dataclasses.asdict(made), allow_nan=False))) == made
        if kind is config.FitOptions:
            settled = made.settled(1_000, is_validated=True)
            assert np.int64(settled.epochs) > 0 and np.int64(settled.batch_size) > 0  # noqa: PT018

    fuzz(1_500, make, read)


def test_a_quoted_item_comes_back_whole():
    rng = random.Random(0)
    for _ in range(1_000):
        marks = "ab ,;:()[]" + rng.choice("'\"")
        values = ["".join(rng.choices(marks, k=rng.randint(1, 6))) for _ in range(3)]
        assert options.items(", ".join(map(options.quoted, values))) == values


NETWORKS = [
    [{"type": "mlp", "hidden": [3], "activations": ["relu"], "sizes": [4, 2], "dropout": 0.1}],
    [{"type": "tabular", "hidden": [3], "members": 2}],
    [{"type": "resnet", "filters": [2], "blocks": 1, "shape": [4, 4, 1]}],
    [{"type": "custom", "source": "", "inputs": ["a, b"]}],
    [
        {"type": "input", "fields": "a", "shape": [4, 2]},
        {"type": "Conv1D", "filters": 2, "kernel_size": [1], "padding": "same"},
        {"type": "regularizer", "l2": 0.1},
        {"type": "label", "name": "x"},
        {"type": "again", "name": "x"},
        {"type": "Add", "others": ["x"]},
    ],
    [
        {"type": "TimeDistributed", "layer": {"type": "Dense", "units": 2}, "shape": [3, 2]},
        {"type": "initializer", "name": "Zeros"},
        {"type": "Dense", "arguments": '{"units": 2}', "kernel_constraint": {"type": "MaxNorm"}},
        {"type": "Reshape", "target_shape": [6]},
    ],
]


@pytest.mark.filterwarnings("ignore:.*had a build config")
def test_networks(fuzz):
    own = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)], name="own").to_json()
    good = [json.loads(own), *({"format": 1, "layers": layers} for layers in NETWORKS)]

    def make(rng):
        if rng.random() < 0.2:
            return spliced(rng, json.dumps(rng.choice(good)), WORDS)
        return json.dumps(altered(rng, rng.choice(good)))

    def read(text):
        blueprint = description.read(text)
        assert all(isinstance(name, str) for names in blueprint.inputs for name in names)
        assert len(blueprint.twins) + len(blueprint.heads) <= len(blueprint.steps)
        if not blueprint.foreign:
            assert len(build.alone(blueprint).outputs) == 1

    fuzz(600, make, read)


def test_the_wire(fuzz):
    good = [
        wire.encode(wire.Kind.PART, *wire.part(1, b"model")),
        wire.encode(wire.Kind.BLOCK, *wire.block(1, b"\3\0\0\0", b"row")),
    ]

    def read(sent):
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                theirs.sendall(sent)
            try:
                frame = wire.receive(ours)
            except ConnectionError:
                with pytest.raises(wire.BadFrame):
                    wire.decode(sent)
                return
        assert frame == wire.decode(sent)
        assert sent.startswith(wire.encode(*frame))
        if frame.kind == wire.Kind.PART:
            assert b"".join(wire.part(*wire.read_part(frame.payload))) == frame.payload
        else:
            assert b"".join(wire.block(*wire.read_block(frame.payload))) == frame.payload

    fuzz(2_000, lambda rng: spliced(rng, rng.choice(good), BYTES), read)


def saved(write):
    write(sink := io.BytesIO())
    return sink.getvalue()


FILES = {
    "csv": 'Title\n\nn,when,text,list\n1.5,2024-01-31,"a,\n""b""",[1]\n2 kg,31/01/24,c,"[2, 3]"\n',
    "jsonl": '{"n": 1.5, "at": {"day": "2024-01-31"}, "l": [{"a": 1}]}\n{"n": 2, "at": null}\n',
    "npz": saved(lambda sink: np.savez(sink, x=np.eye(2, 3, order="F"), y=["a", "b"])),
    "parquet": saved(
        lambda sink: pq.write_table(pa.table({"x": [[1], []], "y": list("ab")}), sink)
    ),
}


@pytest.mark.parametrize("suffix", FILES)
def test_files(fuzz, tmp_path, suffix):
    def make(rng):
        good = FILES[suffix]
        if isinstance(good, str):
            return spliced(rng, good, WORDS).encode()
        place = rng.randrange(len(good))
        return good[:place] + rng.randbytes(1) + good[place + 1 :]

    def read(content):
        (path := tmp_path / f"data.{suffix}").write_bytes(content)
        pa.Table.from_batches(list(files.read(path, files.Hints()))).validate(full=True)

    fuzz(100, make, read)


def test_models(fuzz):
    fixture = next((Path(__file__).parents[1] / "fixtures").glob("*2*.model"))
    with zipfile.ZipFile(fixture) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    manifest["members"][0]["network"] = {}  # which is Keras's to read, and most of the manifest

    def read(changed):
        with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
            for name, content in (members | {"manifest.json": json.dumps(changed)}).items():
                archive.writestr(name, content)
            archive.comment = bytes(64)
        content = sink.getvalue()[:-64]
        assert stored.from_bytes(content + hashlib.sha256(content).hexdigest().encode()).members

    fuzz(500, lambda rng: altered(rng, manifest), read)
