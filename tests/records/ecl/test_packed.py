import json
import struct
from decimal import Decimal

import numpy as np
import pytest

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.records import limits
from hpcc_dl.records.ecl import packed
from hpcc_dl.records.ecl.layout import parse
from hpcc_dl.records.ecl.packed import Block, read_blocks, read_fixed_file


def header(layout, version=2, target="y"):
    stated = {"format": version, "layout": layout, "selection": {"target": target}}
    return Block(0, b"", json.dumps(stated).encode())


def block(first, rows):
    return Block(first, struct.pack(f"<{len(rows)}I", *map(len, rows)), b"".join(rows))


def counted(content, unit=1):
    return struct.pack("<I", len(content) // unit) + content


def values(*blocks):
    chunks = read_blocks(blocks).gather("read")
    return [row for chunk in chunks for row in chunk.columns.to_pylist()]


CASES = [
    ("BOOLEAN", [b"\0", b"\1"], [False, True]),
    ("INTEGER3", [(-70_000).to_bytes(3, "little", signed=True)], [-70_000]),
    ("UNSIGNED7", [b"\xff" * 7], [2**56 - 1]),
    ("UNSIGNED", [b"\xff" * 8], [2**64 - 1]),
    ("REAL4", [struct.pack("<f", -1.5)], [-1.5]),
    ("DECIMAL4_2", [b"\x01\x23\x4d", b"\x00\x01\x0f", b"\0\0\0"], [-12.34, 0.1, 0]),
    ("UDECIMAL3", [b"\x09\x87", b"\xff\xff"], [987, None]),
    (
        "DECIMAL19",
        [bytes.fromhex(digits) for digits in ("9" * 19 + "c", "9" * 18 + "8d", "f" * 20)],
        [10**19 - 1, 2 - 10**19, None],
    ),
    ("UDECIMAL64_32", [b"\x12" * 32], [Decimal("12" * 16 + "." + "12" * 16)]),
    ("SET OF UDECIMAL18_1", [b"\0" + counted(b"\x11" * 9)], [[Decimal("1" * 17 + ".1")]]),
    ("STRING4", [b"caf\xe9", b"ab  "], ["café", "ab  "]),
    ("STRING", [counted(b""), counted(b"\xfcber")], ["", "über"]),
    ("STRING", [counted(b"")], [""]),
    ("UNICODE", [counted(text.encode("utf-16-le"), 2) for text in ("a😀", "")], ["a😀", ""]),
    ("UNICODE", [counted(b"h\0i\0", 2), counted(b"")], ["hi", ""]),
    ("DATA2", [b"\0\xff"], [b"\0\xff"]),
    ("DATA", [counted(b""), counted(b"\0")], [b"", b"\0"]),
    ("SET OF INTEGER2", [b"\0" + counted(struct.pack("<2h", -1, 2))], [[-1, 2]]),
    ("SET OF REAL8", [b"\1" + counted(b""), b"\0" + counted(b"")], [[], []]),
    ("SET OF STRING", [b"\0" + counted(counted(b"a") + counted(b""))], [["a", ""]]),
    ("DATASET({STRING s; DATA1 d})", [counted(b"")], [[]]),
    (
        "DATASET({STRING s; DATASET({INTEGER1 n}) c})",
        [counted(b""), counted(counted(b"a") + counted(b"\1\2") + counted(b"") + counted(b""))],
        [[], [{"s": "a", "c": [{"n": 1}, {"n": 2}]}, {"s": "", "c": []}]],
    ),
]


@pytest.mark.parametrize(("declared", "stored", "expected"), CASES)
def test_each_type_is_read_alone_and_between_other_fields(declared, stored, expected):
    assert values(header(f"{declared} x"), block(1, stored)) == [{"x": x} for x in expected]
    between = header(f"{{INTEGER1 b; {declared} x}} a; STRING z")
    rows = block(1, [b"\7" + row + counted(b"z") for row in stored])
    assert values(between, rows) == [{"a.b": 7, "a.x": x, "z": "z"} for x in expected]


@pytest.mark.parametrize("declared", sorted({declared for declared, _, _ in CASES}))
def test_a_block_without_rows_has_none_to_train_on(declared):
    with pytest.raises(DataError, match="There are no rows to train on"):
        read_blocks([header(f"{declared} x"), block(1, [])]).gather("train on")


@pytest.mark.parametrize("seed", range(5))
def test_rows_come_in_order_whatever_the_order_of_blocks_and_workers(seed):
    full = [block(first, [bytes([first]), bytes([first + 1])]) for first in range(1, 20, 2)]
    blocks = [*full, block(5, []), *[header("INTEGER1 n")] * 3]
    shuffled = [blocks[i] for i in np.random.default_rng(seed).permutation(len(blocks))]
    assert [row["n"] for row in values(*shuffled)] == list(range(1, 21))


@pytest.mark.parametrize("runs", [10, 300, 1_000])
def test_a_shard_is_decoded_in_chunks_of_a_useful_size(runs, monkeypatch):
    monkeypatch.setattr(packed, "_CHUNK_BYTES", 4_096)
    share = [block(128 * run + 1, [bytes([run % 100])] * 64) for run in range(runs)]

    chunks = list(read_blocks([header("INTEGER1 n"), *share]).chunks)

    ordinals = np.concatenate([chunk.ordinals for chunk in chunks])
    assert ordinals.tolist() == [128 * run + n for run in range(runs) for n in range(1, 65)]
    assert [n for c in chunks for n in c.column("n").to_pylist()] == list(ordinals // 128 % 100)
    assert len(chunks) <= 1 + len(ordinals) // 4_096
    assert max(map(len, chunks)) < 2 * 4_096


def test_rows_stay_in_order_when_the_ends_of_two_workers_long_runs_are_left_over(monkeypatch):
    monkeypatch.setattr(packed, "_CHUNK_BYTES", 4)
    blocks = [block(n, [bytes([n])]) for first in range(1, 6) for n in (first, first + 5)]
    assert [row["n"] for row in values(header("INTEGER1 n"), *blocks)] == list(range(1, 11))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([block(1, [b"a"])], "lost its header"),
        ([Block(0, b"", b"{")], "header is damaged"),
        ([Block(0, b"", b'{"format": 1}')], "header is damaged"),
        ([header("DATA1 x", version=3)], "of format 3, and this runtime reads up to 2"),
        ([header("DATA1 x"), header("DATA1 x", target="x")], "mixes two layouts or targets"),
        ([header("DATA2 x"), block(1, [b"a", b"abc"])], "do not fit their layout"),
        ([header("STRING x"), block(1, [counted(b"abc")[:-1]])], "do not fit their layout"),
        ([header("SET OF REAL4 x"), block(1, [b"\0" + counted(b"ab")] * 2)], "do not fit"),
        (
            [header("DATA x"), Block(7, struct.pack("<I", limits.ROW_BYTES + 1), b"")],
            "Row 7: expected at most 67,108,864 bytes, received 67,108,865",
        ),
    ],
)
def test_damaged_or_oversized_data_is_refused(blocks, message):
    with pytest.raises(DataError, match=message):
        values(*blocks)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("INTEGR x", 'Did you mean "INTEGER"'),
        ("REAL5 x", r"REAL takes sizes \[4, 8\], received 5"),
        ("DECIMAL2_3 x", "as in DECIMAL9_2, received DECIMAL2_3"),
        ("UDECIMAL x", "as in DECIMAL9_2, received UDECIMAL"),
        ("REAL x; DATA X", '"x" is there twice'),
        ("REAL", "stopped at its end"),
    ],
)
def test_a_wrong_layout_is_refused(text, message):
    with pytest.raises(OptionError, match=message):
        parse(text)


@pytest.mark.parametrize("text", ["{%s}", "{%s;};", "RECORD %s; END;", "%s; "])
def test_a_layout_may_be_wrapped_as_in_ecl(text):
    assert [field.name for field in parse(text % "{REAL b} a, REAL end")] == ["a.b", "end"]


@pytest.mark.parametrize(("is_converted", "remembered"), [(None, "integer8 y;"), (True, "")])
def test_a_layout_is_remembered_only_if_the_records_had_it(is_converted, remembered):
    stated = {"format": 2, "layout": "integer8 y;", "is_converted": is_converted, "selection": {}}

    assert read_blocks([Block(0, b"", json.dumps(stated).encode())]).layout == remembered


def test_a_file_of_fixed_records_must_match_its_layout(tmp_path):
    path = tmp_path / "rows"
    path.write_bytes(struct.pack("<bfbf", 1, 0.5, 2, 1.5))
    (batch,) = read_fixed_file(path, "RECORD INTEGER1 a; REAL4 b; END;")
    assert batch.to_pydict() == {"a": [1, 2], "b": [0.5, 1.5]}
    with pytest.raises(DataError, match=r"records of 4 bytes, received 10 bytes, .* 2 over"):
        list(read_fixed_file(path, "REAL4 b"))
    with pytest.raises(OptionError, match='expected a size for "s"'):
        list(read_fixed_file(path, "STRING s"))
