"""How the sides of a pair are found, read and compared."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.jobs.describe import describe
from hpcc_dl.networks import description
from hpcc_dl.preprocessing.pairs import bags, pairing
from hpcc_dl.preprocessing.pairs.spelling import SPLITS, Spelling, folded
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.training.statistics import compute_statistics
from hpcc_dl.training.threshold import of_best_f1
from jobs.pairs import people, swapped
from making import records

ROWS = 120
MATCH = np.arange(ROWS) % 4 == 0
ONE = np.random.default_rng(0).integers(1, 9_000, ROWS)
OTHER = np.where(MATCH, ONE, np.roll(ONE, 1))


def fitted(columns, **selection):
    data = records(columns, **{"target": "match", "pairs": "left_,right_", **selection})
    request = list(data.chunks), data.selection, FitOptions(), description.read("")
    return compute_statistics(*request, None, SINGLE_PROCESS)


def inputs(preprocessing, columns):
    chunk = Chunk.at(1, pa.record_batch(columns))
    return preprocessing.inputs(chunk, Problems(chunk.ordinals))


def day(number):
    return datetime.date(1990, 1, 1) + datetime.timedelta(int(number))


@pytest.mark.parametrize(
    ("prefixes", "names", "sides"),
    [
        ("left_,right_", ["LEFT_Name", "right_name", "left_age"], {"Name": [0, 1]}),
        ("A,B", ["b.x", "a.x", "c"], {"x": [1, 0]}),
        ("a_,a_old_", ["a_x", "a_old_x"], {"x": [0, 1]}),
        ("'',other_", ["x", "other_x", "y"], {"x": [0, 1]}),
        ("name1,name2", ["name1", "name2"], {"name1": [0, 1]}),
    ],
)
def test_fields_are_paired_by_what_follows_the_prefixes(prefixes, names, sides):
    found = Selection(pairs=prefixes).sides(names)

    assert found == {name: [names[place] for place in own] for name, own in sides.items()}


@pytest.mark.parametrize(
    ("selection", "complaint"),
    [
        ({"pairs": "l_,r_"}, 'both "l_" and "r_", received the fields left_x, right_x, size'),
        ({"exclude": "right_x"}, "received the fields left_x, size"),
        ({"pairs": "left_"}, 'two different prefixes, as in left_,right_, received "left_"'),
        ({"pairs": "left_,LEFT_"}, "two different prefixes"),
        ({"target": "size"}, "one target of two classes.*received a regression task"),
        ({"time": "size"}, "pairs: expected none for series"),
    ],
)
def test_what_is_no_pair_is_refused(selection, complaint):
    columns = {"left_x": ONE, "right_x": OTHER, "size": ONE / 7, "match": MATCH}

    with pytest.raises(OptionError, match=complaint):
        fitted(columns, **selection)


def test_sides_that_never_vary_are_refused():
    with pytest.raises(DataError, match="agree in some rows and differ in others"):
        fitted({"left_x": ["a"] * ROWS, "right_x": [""] * ROWS, "match": MATCH})


def test_a_positive_class_of_unlike_records_is_refused_unless_the_classes_are_given():
    is_match = np.arange(ROWS) % 2 == 0
    columns = {"left_x": ONE, "right_x": np.where(is_match, ONE, np.roll(ONE, 1))}
    columns["match"] = np.where(is_match, "duplicate", "unique")

    with pytest.raises(DataError, match=r'more alike where it is "duplicate".*"unique, duplicate"'):
        fitted(columns)
    assert fitted(columns, classes="unique, duplicate").preprocessing.task.classes[1] == "duplicate"


def test_vectors_of_different_sizes_are_refused():
    left, right = ([[0.5 * n] * size for n in ONE] for size in (2, 3))

    with pytest.raises(OptionError, match=r'"left_x" is vector\[2\] and "right_x" is vector\[3\]'):
        fitted({"left_x": left, "right_x": right, "match": MATCH})


@pytest.mark.parametrize(
    ("kind", "left", "right"),
    [
        ("number", int, lambda n: f"{n:05}"),
        ("number", lambda n: n / 4, lambda n: Decimal(int(n)) / 4),
        ("number", lambda n: np.float32(n / 100), lambda n: n / 100),
        ("date", day, lambda n: int(f"{day(n):%Y%m%d}")),
        ("date", lambda n: f"{day(n):%m/%d/%Y}", lambda n: f"{day(n):%d.%m.%Y}"),
        ("date", lambda n: day(n).isoformat(), day),
        ("text", lambda n: 2**62 + int(n), lambda n: str(2**62 + int(n))),
        ("text", lambda n: f"Zoë  Ünal{n} ", lambda n: f"ZOE UNAL{n}"),
        ("text", lambda n: f"Łódź Straße οδός {n}", lambda n: f"LODZ STRAS\xadSE ΟΔΟΣ {n}"),
        ("text", lambda n: f"\u0667\u0967 x{n}", lambda n: f"71 x{n}"),
        ("text", lambda n: f"株式会社{n}", lambda n: f"株式会社{n}"),
        ("text", lambda n: ["red", f"t{n}"], lambda n: f"red t{n}"),
        ("text", lambda n: [{"a": "red", "b": int(n)}], lambda n: ["red", str(n)]),
    ],
)
def test_sides_of_any_types_are_spelt_alike_just_where_they_are_equal(kind, left, right):
    columns = {"left_x": pa.array(map(left, ONE)), "right_x": pa.array(map(right, OTHER))}
    roles = "left_x: category" if left(1) == 2**62 + 1 else ""

    (field,) = fitted(columns | {"match": MATCH}, roles=roles).preprocessing.pairing.fields

    one, other = (field.spelt(column, side) for side, column in enumerate(columns.values()))
    assert field.kind == kind
    assert list(np.asarray(one) == np.asarray(other)) == list(ONE == OTHER)


def test_a_mistyped_date_or_number_is_compared_by_its_spelling():
    columns = {"left_on": list(map(day, ONE)), "right_on": list(map(day, OTHER))}
    columns |= {"left_n": ONE, "right_n": OTHER, "match": MATCH}
    on, number = fitted(columns).preprocessing.pairing.fields

    assert on.spelt(pa.array(["1990-13-01", "soon", "0"]), 0).to_pylist() == [
        "19901301",
        "soon",
        "",
    ]
    assert number.spelt(pa.array(["12O", "0120", None]), 0).to_pylist() == ["12o", "120", ""]


def test_each_form_of_a_text_is_as_it_is_described():
    spelling = Spelling(folded(pa.array(["O\u2019Néil AB-12 v07.0, x7", "", "ab12 7"])))
    (codes, of_codes), (numbers, of_numbers) = spelling.codes, spelling.numbers

    assert spelling.squashed.to_pylist() == ["oneilab12v070x7", "", "ab127"]
    assert spelling.initials.to_pylist() == ["ona1v0x", "", "a7"]
    assert spelling.longest_code.to_pylist() == ["v070", "", "ab12"]
    assert (list(of_codes), list(of_numbers)) == ([0, 0, 0, 2, 2], [0, 0, 0, 2, 2])
    assert list(codes == codes[0]) == [True, False, False, True, False]
    assert list(numbers == numbers[-1]) == [False, True, True, False, True]


def test_a_shared_word_counts_by_its_rarity_and_is_found_in_another_field():
    known = Spelling(pa.array(["acme ltd", "zeta ltd", "bolt ltd"]))
    rarity, common = bags.Rarity.fit(known.words, 3), np.log(4 / 3) / np.log(4)
    texts = Spelling(pa.array(["acme ltd", "", "ltd", "acme"]))

    left, right = rarity.bags(texts.words, 4, [np.array([0, 1]), np.array([2, 3])])
    (cosine, _, rarest, _, _, _, _, _, astray, _, _), _ = bags.overlaps(left, right, 2, fields=2)

    assert list(cosine) == pytest.approx([common / np.hypot(1, common), 0])
    assert list(rarest) == pytest.approx([common, 0])
    assert list(astray) == [0, 0]


def test_inputs_depend_on_neither_the_order_of_the_sides_nor_the_other_rows(monkeypatch):
    columns = people(ROWS, mixed=0.2) | {"left_n": ONE * 1e304, "right_n": OTHER * -1e304}
    columns |= {
        f"{side}_v": [[n, 1.5] for n in own] for side, own in (("left", ONE), ("right", OTHER))
    }
    preprocessing = fitted(columns).preprocessing
    usual, turned = inputs(preprocessing, columns), inputs(preprocessing, swapped(columns))
    monkeypatch.setattr(pairing, "_BYTES_AT_ONCE", 1_000)

    for other in (turned, inputs(preprocessing, columns)):
        assert all(np.array_equal(usual[name], other[name]) for name in usual)
    assert np.isfinite(usual[pairing.NUMBERS]).all()
    assert set(preprocessing.pairing.rarities) == set(SPLITS)


def test_keys_that_only_number_the_records_are_ignored_unless_given_a_role():
    columns = {"left_id": ONE, "right_id": OTHER + 10_000, "left_tax_id": ONE}
    columns |= {"right_tax_id": OTHER, "left_size": ONE / 7, "match": MATCH}
    found = fitted(columns)
    roles = {
        one.field: one.role
        for one in describe(records(columns, target="match", pairs="left_,right_"))
    }

    assert list(found.preprocessing.fields) == ["tax_id", "left_size"]
    assert '"left_id" and "right_id" differ where the records match' in found.warnings[-1]
    assert list(roles.values()) == ["key", "key", *["paired number"] * 2, "number", "binary target"]
    assert "id" in fitted(columns, roles="right_id: number").preprocessing.fields


def test_a_side_that_differs_in_every_row_is_not_said_to_be_ignored():
    codes = np.random.default_rng(0).permutation(ROWS) * 997
    columns = {"left_tax_id": codes, "right_tax_id": np.where(MATCH, codes, codes + 1)}

    (warning,) = fitted(columns | {"pair_id": np.arange(ROWS), "match": MATCH}).warnings

    assert warning.startswith('Field "pair_id" is different in every row')


def test_rows_that_are_all_right_leave_the_threshold_at_one_half():
    odds, rows, matches = np.array([[-20, 5.0], [900, 100], [0, 100]])

    assert of_best_f1(np.array([rows, odds * rows, matches])) == 0.5


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("phone_number", "+44 {}".format, "0{}".format),
        ("tax_id", "GB-{}".format, "gb {}".format),
        ("paid", lambda n: n + 0.25, lambda n: n + 0.5),
    ],
)
def test_a_field_is_no_key_just_because_its_sides_are_written_otherwise(name, left, right):
    columns = {f"left_{name}": list(map(left, ONE)), f"right_{name}": list(map(right, OTHER))}

    assert list(fitted(columns | {"match": MATCH}).preprocessing.fields) == [name]


def test_the_threshold_lies_between_the_matches_and_the_others():
    odds, rows, matches = np.array([[-5, -1.0], [900, 100], [0, 60]])
    bands = np.array([rows, odds * rows, matches])

    assert 1 / (1 + np.exp(5)) < of_best_f1(bands) < 1 / (1 + np.exp(1))
    assert of_best_f1(bands * [[1], [1], [0]]) is None
