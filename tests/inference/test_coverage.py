"""What a model has never met is refused, and not answered as surely as anything else."""

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.records.source import Chunk, numbered
from making import evaluate, fit, mlp, records, score

RANDOM, ROWS = np.random.default_rng(0), 300
TABLE = {
    "mass": RANDOM.uniform(1, 9, ROWS).tolist(),
    "region": RANDOM.choice(["north", "south"], ROWS).tolist(),
    "note": [f"parcel {n % 9} came late again" for n in range(ROWS)],
    "month": [f"m{n // 30}" for n in range(ROWS)],
    "y": [0, 1] * (ROWS // 2),
}
EMPTY = {"mass": [None], "region": [""], "note": [""], "month": [""]}


def trained(columns, **options):
    return fit(records(columns, target="y"), mlp(), epochs=1, **options)


@pytest.fixture(scope="module")
def model():
    return trained(TABLE, split="grouped", split_by="month")


def problems(model, columns, has_defaults=False, **options):
    chunk = Chunk.at(1, pa.record_batch(columns))
    return Scorer(model, EvaluateOptions(**options)).score(chunk, True, has_defaults).problems


def watch(model, columns, chunk_rows=None, **options):
    chunks = numbered(pa.table(columns).to_batches(chunk_rows))
    return sum(map(len, Scorer(model, EvaluateOptions(**options)).watched(chunks)))


@pytest.mark.parametrize("row", [{}, {"mass": [1e9], "region": ["mars"], "note": ["xyzzy"]}])
def test_a_row_with_nothing_known_is_bad_unless_allowed(model, row):
    with pytest.raises(DataError, match=r"Row 1: .* training: mass, region, note, month\. .*allow"):
        score(model, EMPTY | row)
    assert list(problems(model, EMPTY | row)) == [0]
    assert not problems(model, EMPTY | row, allow_unseen="*")


@pytest.mark.parametrize("row", [{"mass": [0.0]}, {"region": ["NORTH"]}, {"note": ["xyzzy late"]}])
def test_one_known_value_is_enough(model, row):
    assert not problems(model, EMPTY | row)


def test_in_ecl_a_field_that_was_left_out_holds_zero(model):
    assert list(problems(model, EMPTY | {"mass": [0.0]}, has_defaults=True)) == [0]
    assert not problems(model, EMPTY | {"mass": [2.0]}, has_defaults=True)


def test_zeros_are_values_in_fields_that_have_had_them():
    flags = {f"f{n}": (np.arange(ROWS) % 8 == n).tolist() for n in range(8)}
    assert not problems(trained(flags | {"y": TABLE["y"]}), dict.fromkeys(flags, (False,)), True)


def test_empty_rows_are_answered_where_training_had_many():
    model = trained({"region": ["north", "south", ""] * 100, "y": TABLE["y"]})
    assert not problems(model, {"region": [""]}, has_defaults=True)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("region", ["N", "S"] * 150),
        ("mass", [1000 * mass for mass in TABLE["mass"]]),
        ("note", ["das Paket kam spät"] * ROWS),
    ],
)
def test_a_field_that_is_nearly_all_unseen_fails_the_job_by_name(model, field, values):
    changed = TABLE | {field: values}
    message = f"Field \"{field}\": .* 100% are unlike .* --allow-unseen '{field}'"
    with pytest.raises(DataError, match=message):
        watch(model, changed, chunk_rows=20)
    with pytest.raises(DataError, match=message):
        evaluate(model, records(changed))
    assert watch(model, changed, allow_unseen=field.upper()) == ROWS
    assert watch(model, pa.table(changed)[:50]) == 50


def test_unseen_values_are_accepted_if_they_are_some_or_were_as_common_in_validation(model):
    later = TABLE | {"month": ["m99"] * ROWS, "region": ["north", "mars"] * 150}
    assert watch(model, later) == ROWS
    with pytest.raises(OptionError, match='Did you mean "region"'):
        watch(model, later, allow_unseen="regoin")


def test_numbers_that_rose_from_row_to_row_may_go_on_rising():
    model = trained(TABLE | {"order": [n // 2 for n in range(ROWS)]})
    assert watch(model, TABLE | {"order": [9_000 + n // 2 for n in range(ROWS)]}) == ROWS
