import json
import re

import numpy as np
import pyarrow as pa
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from sklearn.utils.class_weight import compute_class_weight

from hpcc_dl.errors import DataError, DeepLearningError, OptionError
from hpcc_dl.preprocessing.pipeline import Preprocessing


def table(y):
    return {"x": np.zeros(len(y)), "y": y}


@pytest.mark.parametrize(
    ("y", "given", "task", "labels"),
    [
        (["yes", "no "], {}, "binary", ["no", "yes"]),
        (["yes", "no"], {"classes": "yes, no"}, "binary", ["yes", "no"]),
        ([True, False], {}, "binary", ["false", "true"]),
        ([10, 5, 9] * 5, {}, "multiclass", ["5", "9", "10"]),
        ([10.0, 5.0, 9.0] * 5, {}, "multiclass", ["5", "9", "10"]),
        ([1, 5, 9], {"outputs": 3}, "multiclass", ["1", "5", "9"]),
        ([0.0, 3.0], {"outputs": 4}, "multiclass", ["0", "1", "2", "3"]),
        ([0.5, 1.5, 2.5], {"task": "multiclass"}, "multiclass", ["0.5", "1.5", "2.5"]),
        ([0.5, 1.5] * 10, {}, "regression", None),
        (list(range(60)) * 5, {}, "regression", None),
        ([1, 5, 9] * 5, {"task": "regression"}, "regression", None),
        ([[0.5, 1], [2, 3]], {}, "regression", None),
        ([[7], [2, 7], []], {}, "multilabel", ["2", "7"]),
        ([[1], [0, 1], []], {}, "multilabel", ["0", "1"]),
        ([[0, 1, 1], [1, 0, 0]], {}, "multilabel", ["1", "2", "3"]),
        ([[True, False], [True, True]], {"classes": "b, a"}, "multilabel", ["b", "a"]),
    ],
)
def test_the_task_follows_from_the_target_and_survives_json(prepared, y, given, task, labels):
    fitted = prepared(table(y), **given).preprocessing
    assert (fitted.task.name, fitted.task.classes or None) == (task, labels)
    assert Preprocessing.from_json(json.loads(json.dumps(fitted.to_json()))) == fitted


def test_labels_encode_alike_from_a_set_a_set_of_flags_and_several_fields(prepared):
    sets = [["b"], [], ["c", "a"], ["a", "b", "c"]]
    flags = MultiLabelBinarizer().fit_transform(sets)
    padded = [[*labels, "", "?"] for labels in sets]
    for fitted in (
        prepared(table(padded), unknown="y: ?"),
        prepared(table(flags.tolist())),
        prepared({"x": [0] * 4, **dict(zip("abc", flags.T, strict=True))}, target="a, b, c"),
    ):
        assert_array_equal(fitted.examples.targets, flags)


def test_values_are_standardised_by_the_training_rows_and_restored(prepared):
    y = np.random.default_rng(0).normal([5, -900], [1, 70], (50, 2))
    columns = {"x": [0] * 50, "a": y[:, 0], "b": y[:, 1]}
    fitted = prepared(columns, {"validation_share": 0.3}, target="a, b")
    assert_allclose(fitted.examples.targets, StandardScaler().fit(y[~fitted.held_out]).transform(y))
    assert_allclose(fitted.preprocessing.task.answer(fitted.examples.targets).outputs, y)


MISSING = 'Field "y", row 3: expected a target, received a missing value.'


@pytest.mark.parametrize(
    ("y", "given", "message"),
    [
        (["a", "b", ""], {}, MISSING),
        ([True, False, None], {}, MISSING),
        ([0.5, 1.5, nan], {}, MISSING),
        ([0, 1, -1], {"unknown": "y: -1"}, MISSING),
        ([["a"], [], None], {"unknown": "y: ?"}, MISSING),
        ([[0.5], [1.5], []], {}, MISSING),
        ([nan, nan], {}, 'Field "y", row 1: expected a target'),
        ([0.5, 1.5, inf], {}, 'Field "y", row 3: expected a finite number'),
        ([0, 1, inf], {"task": "multiclass"}, 'Field "y", row 3: expected a finite number'),
        (["a"] * 3, {}, '"y": expected two classes or more, but every row from 1 to 3 is a.'),
        ([0.1] * 3, {}, '"y": expected a target that varies, but every training row is 0.1.'),
        (pa.array([[], []], pa.list_(pa.string())), {}, "every set is empty"),
        ([0, 1, 7], {"outputs": 2}, 'row 3: expected one of the classes 0, 1, received "7".'),
        (
            list("abc"),
            {"classes": "a, b"},
            'row 3: expected one of the classes a, b, received "c".',
        ),
        ([["a"], [], ["c"]], {"classes": "a, b"}, "row 3: expected labels among a, b, received c."),
        ([0, 1, 2], {"task": "multilabel"}, "row 3: expected 0 or 1, received 2."),
        ([[0.5], [1.5], [1, 2]], {}, "row 3: expected 1 values, received 2."),
        (list("abc"), {"task": "binary"}, "expected two classes for a binary task, received 3"),
        (list("ab"), {"task": "regression"}, 'regression cannot have "y" (a string) as its target'),
        ([[{"n": 1}], []], {}, 'cannot have "y" (a child dataset) as its target'),
        (list("ab"), {"classes": "a, a"}, "classes: expected each class once"),
        (list("ab"), {"target": ""}, "expected the field to predict, or the task reconstruction"),
    ],
)
def test_a_bad_target_is_refused(prepared, y, given, message):
    with pytest.raises(DeepLearningError, match=re.escape(message)):
        prepared(table(y), chunk_rows=2, **given)


def test_too_many_classes_are_refused(prepared):
    with pytest.raises(DataError, match="at most 50,000 classes, received 50,001"):
        prepared(table(np.arange(50_001)), task="multiclass")


def test_a_star_does_not_blank_the_target(prepared):
    assert prepared(table([0, 1]), unknown="*: 0").examples.targets.tolist() == [0, 1]


def test_balanced_weights_are_those_of_scikit_learn_on_the_training_rows(prepared):
    y = np.repeat([0, 1, 2], [50, 13, 7])
    fitted = prepared(table(y), {"class_weights": "balanced", "validation_share": 0.2})
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y[~fitted.held_out])
    assert_allclose(fitted.preprocessing.task.weights, expected)


@pytest.mark.parametrize(
    ("options", "weights", "threshold"),
    [
        ({}, [1, 3], 1 / 4),
        ({"threshold": 0.9}, [1, 3], 0.9),
        ({"class_weights": "no: 4"}, [4, 1], 4 / 5),
    ],
)
def test_a_warm_start_keeps_all_that_is_not_given_anew(prepared, options, weights, threshold):
    first = {"x": [1, 2], "y": ["no", "yes: sure"]}
    earlier = prepared(first, {"class_weights": "'yes: sure': 3"}).preprocessing
    later = prepared({"x": [70, 90], "y": ["no", "no"]}, options, earlier=earlier).preprocessing
    assert later.features == earlier.features
    assert (later.task.weights, later.task.threshold) == (weights, threshold)


def test_a_warm_start_with_another_target_is_refused(prepared):
    earlier = prepared(table([0, 1])).preprocessing
    with pytest.raises(DataError, match='the model predicts "y", but the data names "x"'):
        prepared(table([0, 1]), earlier=earlier, target="x")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["no", "yes"], {"class_weights": "yess: 2"}, 'Did you mean "yes"'),
        (["no", "yes"], {"class_weights": "yes: 0"}, "weight of yes: expected a number above 0"),
        ([0.5, 1.5], {"class_weights": "balanced"}, "expected a task with classes"),
        (list("abc"), {"threshold": 0.3}, "expected a binary or multilabel task"),
        ([0.5, 1.5], {"split": "stratified"}, "stratified needs a binary or multiclass target"),
    ],
)
def test_options_that_do_not_suit_the_target_are_refused(prepared, y, options, message):
    with pytest.raises(OptionError, match=message):
        prepared(table(y), options)


def test_row_weights_have_a_mean_of_one_and_are_no_feature(prepared):
    fitted = prepared({"x": [1, 2, 3], "w": [0, 10, 50]}, weight="W")
    assert (fitted.examples.weights / fitted.mean_weight).tolist() == [0, 0.5, 2.5]
    assert [feature.name for feature in fitted.preprocessing.features] == ["x"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, 1], "row 2: expected a finite weight of at least 0, received -1"),
        ([1, None, 1, 1], "row 2: expected a finite weight"),
        ([0, 0, 1, 1], "expected a weight above 0 among the rows, received none"),
        ([1, 1, 0, 0], "expected a weight above 0 among the rows held out"),
        (list("abcd"), "expected a number to weigh rows by, received a string"),
    ],
)
def test_bad_row_weights_are_refused(prepared, weights, message):
    options = {"split": "time", "split_by": "x", "validation_share": 0.5}
    with pytest.raises(DataError, match=message):
        prepared({"x": [1, 2, 3, 4], "w": weights}, options, weight="w")
