"""Which values of a target are one class, and which of two is positive."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.networks.description import read
from hpcc_dl.records.source import Chunk
from hpcc_dl.training.preparation import fit_task
from making import records


@pytest.fixture
def task_of(prepared):
    def run(y, *options, **given):
        return prepared({"x": np.zeros(len(y)), "y": y}, *options, **given).preprocessing.task

    return run


def codes(task, y):
    return task.encode_all([Chunk.at(1, pa.record_batch({"y": y}))]).tolist()


@pytest.mark.parametrize(
    ("negative", "positive", "positives"),
    [
        ("ok", "fraud", 10),
        ("ok", "fraud", 60),
        ('it\'s "ok"', "fraud, at last", 10),
        (7, 3, 10),
        (2, 1, 10),
        (1, 2, 10),
        (1, 2, 110),
        ("M", "F", 10),
        (False, True, 190),
        (0, 1, 190),
        (-1, 1, 190),
        ("N", "Y", 190),
        ("no", "YES", 190),
        ("no", "fraud", 190),
        ("negative", "Positive", 190),
        ("not churned", "churned", 100),
    ],
)
def test_the_positive_class_is_the_one_that_is_meant(task_of, negative, positive, positives):
    task = task_of([positive] * positives + [negative] * (200 - positives))
    assert codes(task, [negative, positive]) == [0, 1]


@pytest.mark.parametrize(("cats", "dogs"), [(80, 120), (99, 101), (120, 80), (1, 4)])
def test_classes_that_are_near_even_stay_sorted(task_of, cats, dogs):
    assert task_of(["dog"] * dogs + ["cat"] * cats).classes == ["cat", "dog"]


def test_an_order_that_was_settled_is_kept(task_of, prepared):
    rare, numbers = ["fraud"] * 5 + ["ok"] * 95, [3] * 5 + [7] * 95
    earlier = prepared({"x": [0, 0], "y": ["fraud", "ok"]}).preprocessing
    data = records({"x": np.zeros(100), "y": rare}, target="y")
    imported, _ = fit_task(data.gather(""), data.selection, read(""), None)

    assert imported.classes == ["fraud", "ok"]
    assert task_of(rare, classes="fraud, ok").classes == ["fraud", "ok"]
    assert task_of(rare, earlier=earlier).classes == ["fraud", "ok"]
    assert task_of(numbers, outputs=2).classes == ["3", "7"]
    assert task_of(numbers, task="multiclass").classes == ["3", "7"]


@pytest.mark.parametrize(
    ("y", "given", "classes", "expected"),
    [
        (["Yes", "yes", " YES", "Yes", "no"], {}, ["no", "Yes"], [1, 1, 1, 1, 0]),
        (["y", "Y", "Y", "true", "n", "N"], {}, ["n", "Y"], [1, 1, 1, 1, 0, 0]),
        (["Cat", "cat", "cat", "dog", "Emu"], {}, ["Emu", "cat", "dog"], [1, 1, 1, 2, 0]),
        (["1", "1.0", "2"], {}, ["1", "2"], [0, 0, 1]),
        (["a", "A", "b"], {}, ["A", "a", "b"], [1, 0, 2]),
        (["T", "F", "N"], {}, ["F", "N", "T"], [2, 0, 1]),
        (["AA", "Aa", "aa"], {}, ["AA", "Aa", "aa"], [0, 1, 2]),
        (["AA", "Aa", "aa", "Bb"], {}, ["AA", "Aa", "Bb", "aa"], [0, 1, 3, 2]),
        (["NY", "CA"] * 20 + ["ny"], {}, ["CA", "NY"], [1, 0] * 20 + [1]),
        (["ok", "OK", "fraud", "FRAUD"], {}, ["fraud", "ok"], [1, 1, 0, 0]),
        (["250", "250.0", "250.00", "V45"], {}, ["250", "250.0", "250.00", "V45"], [0, 1, 2, 3]),
        (["1.1", "1.10", "2"], {}, ["1.1", "1.10", "2"], [0, 1, 2]),
        (["CO", "Co", "Fe"], {"classes": "Co, CO, Fe"}, ["Co", "CO", "Fe"], [1, 0, 2]),
        (["LEFT", "stayed"], {"classes": "Stayed, Left"}, ["Stayed", "Left"], [1, 0]),
        ([1, 2], {"classes": "2.0, 1.0"}, ["2.0", "1.0"], [1, 0]),
        ([["Red", "red"], ["red"], ["tan"]], {}, ["red", "tan"], [[1, 0], [1, 0], [0, 1]]),
        ([2**63 + 1, 2**63], {}, [str(2**63), str(2**63 + 1)], [1, 0]),
        ([Decimal(10**30 + 1), Decimal(10**30)], {}, [str(10**30), str(10**30 + 1)], [1, 0]),
    ],
)
def test_spellings_of_one_class_agree(task_of, y, given, classes, expected):
    y = pa.array(y, pa.uint64() if y[0] == 2**63 + 1 else None)
    task = task_of(y, **given)
    assert (task.classes, codes(task, y)) == (classes, expected)


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        ([1, 2], ["1.0", " 2"]),
        (["1", "2"], [1.0, 2.0]),
        ([False, True], ["No", "Yes"]),
        (["no", "yes"], [False, True]),
        (["no", "yes"], [0, 1]),
        ([0, 1], [False, True]),
        ([[2], [7, 2]], [["2"], ["2", "7"]]),
        ([0.5, 2.5], ["0.5", "2.50"]),
    ],
)
def test_a_target_of_another_type_is_the_same(task_of, trained, later):
    task = task_of(trained)
    assert codes(task, later) == codes(task, trained)


def test_class_weights_find_a_class_by_any_spelling(task_of):
    assert task_of(["no", "yes"], {"class_weights": "YES: 3"}).weights == [1, 3]
    assert task_of([1, 2], {"class_weights": "1.0: 3"}).weights == [3, 1]


@pytest.mark.parametrize(
    ("first", "later", "classes"),
    [
        (["no", "yes"], ["NO", "Yes", "Maybe"], ["no", "yes", "Maybe"]),
        (["a", "b"], ["A", "b"], ["a", "b", "A"]),
        (["n", "y"], ["N", "Y"], ["n", "y"]),
    ],
)
def test_warm_starts_and_ensembles_add_only_new_classes(task_of, prepared, first, later, classes):
    earlier = prepared({"x": [0, 0], "y": first}).preprocessing
    assert task_of(later, earlier=earlier).classes == classes
    assert earlier.task.joined([earlier.task, task_of(later)]).classes == classes


def test_an_ensemble_blends_a_class_with_itself_whatever_its_place_and_spelling(task_of):
    members = [task_of(["fraud", "ok"]), task_of(["Fraud", "OK"], classes="OK, Fraud")]
    blend = members[0].joined(members).blend(members)
    assert blend([np.array([[0.2, 0.8]]), np.array([[0.6, 0.4]])])[0] == pytest.approx([0.3, 0.7])


START = datetime.datetime(2024, 3, 5)


@pytest.mark.parametrize(
    ("y", "values"),
    [
        ([START + datetime.timedelta(seconds=n) for n in range(9)], 1_709_596_800 + np.arange(9)),
        ([Decimal(10**20) * n / 7 for n in range(9)], 1e20 * np.arange(9) / 7),
        ([Decimal(n) / 4 for n in range(9)], np.arange(9) / 4),
    ],
    ids=["timestamps", "wide decimals", "decimals"],
)
def test_times_and_decimals_are_predicted_as_numbers(task_of, y, values):
    task = task_of(y)
    printed = task.answer(np.array(codes(task, y))).prediction
    assert np.array(printed, float) == pytest.approx(values, abs=np.ptp(values) / 1e4)
