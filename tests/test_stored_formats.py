"""What a release stored opens in every later one. The fixtures never change."""

import csv
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.cli.main import main
from hpcc_dl.models.model import from_bytes
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.records.ecl.packed import Block, read_blocks
from hpcc_dl.records.problems import Problems
from making import evaluate, fit, score

FIXTURES = Path(__file__).with_name("fixtures")
# What model.score said of the first rows, in the workunit that trained the model.
ANSWERS = [
    ("b", 0.40501),
    ("b", 0.40452),
    ("a", 0.77888),
    ("b", 0.40501),
    ("b", 0.38418),
    ("a", 0.78542),
]


def prepared(version=1):
    """A line of the file is a row of `np`, with its two DATA fields in hexadecimal."""
    rows = [line.split(",") for line in (FIXTURES / f"prepared-{version}.hex").read_text().split()]
    return read_blocks(Block(int(first), *map(bytes.fromhex, rest)) for first, *rest in rows)


def stored_model():
    return from_bytes((FIXTURES / "model-1.model").read_bytes())


def test_prepared_data_of_format_1_holds_its_rows_and_selection():
    records = prepared()
    (chunk,) = records.gather("test")

    assert (len(chunk), records.selection.target, records.selection.unknown) == (
        140,
        "kind",
        "size: -1",
    )
    assert chunk.columns.to_pylist()[3] == {
        "size": 4,
        "colour": "green",
        "day": 20240105,
        "note": "très bien",
        "tags": [1, 2],
        "point": [4, 0.5],
        "icon": (4000).to_bytes(4, "little"),
        "wave": bytes.fromhex("00008040 0000803f"),
        "town": "t4",
        "visits": [{"spent": 1.5, "shop": "ab"}],
        "kind": "b",
    }


def test_prepared_data_of_format_2_holds_every_digit_of_a_decimal():
    (chunk,) = prepared(2).gather("test")

    assert chunk.columns.to_pylist()[1] == {
        "code": 7000100020003000402,
        "bill": -24.5,
        "terms.rate": Decimal("2.00000000000000000002"),
        "sums": [Decimal("-12345678901234567.8")],
        "visits": [{"till": 98765432109876543}],
        "kind": "sí",
    }


def test_a_model_of_format_1_gives_the_answers_that_it_gave():
    model, (chunk,) = stored_model(), prepared().gather("test")

    answers = score(model, chunk.columns[:6].select(range(10))).answers

    assert answers.prediction == [label for label, _ in ANSWERS]
    assert list(answers.confidence) == pytest.approx([chance for _, chance in ANSWERS], abs=1e-4)
    assert len({feature.role for feature in model.member.preprocessing.features}) == 9
    assert len(model.provenance.history) == 30


def test_a_model_of_format_1_trains_further_from_its_own_description():
    model = stored_model()

    further = fit(prepared(), model.member.description, start_from=model, epochs=20)

    assert evaluate(further, prepared())["loss"] < evaluate(model, prepared())["loss"]


def test_a_model_of_format_2_reads_a_file_as_it_did(tmp_path, capsys):
    """It was trained with decimal commas and the day first, and clips the second row's mass."""
    (rows := tmp_path / "rows.csv").write_text(
        "id,surname,seen,mass,note\n"
        '7,Olsson,02/03/2024 09:30,"1,250 kg",on time 😡\n'
        '8,Popescu,03/02/2024 21:00,"9000,000 kg",on time 😀\n',
        encoding="utf-8",
    )

    assert main(["score", str(FIXTURES / "model-2.model"), str(rows)]) == 0

    scored = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["prediction"] for row in scored] == ["fraud", "ok"]
    assert [float(row["value"]) for row in scored] == pytest.approx([0.503079, 6.7795e-5], rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "role", "settings", "values", "codes"),
    [
        # A DECIMAL19 was rounded to a float, where an INTEGER8 was exact.
        ("number", "category", {"vocabulary": [str(2**62)]}, [Decimal(2**62 + 7)], [[1]]),
        ("number", "category", {"vocabulary": [str(2**62 + 7)]}, [2**62 + 7, 2**62], [[1], [0]]),
        ("string", "text", {"vocabulary": ["ok"], "length": 2}, ["😀 ok"], [[2, 0]]),
        ("string", "category", {"vocabulary": ["KÃ¶ln", "11.0"]}, ["KÃ¶ln", "11.0"], [[1], [2]]),
    ],
)
def test_a_feature_of_format_1_gives_the_codes_that_it_gave(kind, role, settings, values, codes):
    stored = {"name": "x", "kind": kind, "role": role, "unknown": [], "encoder": settings}

    found = Feature.from_json(stored).encode(pa.array(values), Problems(np.arange(2)))

    assert found.tolist() == codes


def test_a_model_of_pairs_compares_each_kind_of_field_as_it_did():
    """Its weights go by the place of each comparison, and its words by their hashes."""
    model = from_bytes((FIXTURES / "pairs-2.model").read_bytes())
    rows = {
        "left_street": ["12 Rinobu Road"] * 3,
        "right_street": ["12 RINÖBU Rd", "87 Fema Street", ""],
        "left_born": ["1981-03-27"] * 3,
        "right_born": ["1981-30-27", "1954-11-02", "1981-03-27"],
        "left_size": [3.0] * 3,
        "right_size": [4.0, 30.0, None],
        "left_point": [[1, 0.5]] * 3,
        "right_point": [[1, 0.5], [6, 0], [2, 1]],
        "source": ["web", "post", "web"],
    }

    values = score(model, rows).answers.value

    assert list(values) == pytest.approx([0.0298228, 0.00137151, 0.252818], rel=1e-3)
    assert model.member.preprocessing.task.threshold == pytest.approx(0.37754, rel=1e-4)
