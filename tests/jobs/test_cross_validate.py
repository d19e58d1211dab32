import numpy as np
import pyarrow as pa
import pytest
from sklearn.model_selection import TimeSeriesSplit

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError
from hpcc_dl.jobs.cross_validate import cross_validate
from hpcc_dl.preprocessing import folds
from hpcc_dl.tuning.settings import FoldOptions
from making import Log, evaluate, fit, mlp, own, records
from processes import together

RANDOM = np.random.default_rng(0)
DAY = RANDOM.permutation(120)
# The drift would show in the results if scaling were fitted outside the fold.
TABLE = {"x": RANDOM.normal(size=120) + DAY / 30, "day": DAY, "shop": RANDOM.integers(9, size=120)}
TABLE["y"] = (TABLE["x"] - DAY / 30 > 0.3).astype(int)
CUTS = {
    (None, None): folds.stratified(TABLE["y"], ["0", "1"], 3, seed=0),
    ("grouped", "shop"): folds.grouped("shop", pa.array(TABLE["shop"]), 3, seed=0),
    ("time", "day"): folds.by_time("day", pa.array(DAY), 3),
}


def rows(wanted=slice(None)):
    return records(
        {name: values[wanted] for name, values in TABLE.items()}, 50, target="y", features="x"
    )


@pytest.mark.parametrize(("split", "split_by"), CUTS)
def test_cross_validation_agrees_with_a_loop_written_by_hand(split, split_by):
    options = {"epochs": 2, "split": split, "split_by": split_by}

    def work(world, log):
        shard = own(rows(), world)
        return cross_validate(mlp(4), shard, FoldOptions(3), FitOptions(**options), log, world)

    found, nothing = together(2, work)

    assert nothing is None
    for number, (row, fold) in enumerate(zip(found, CUTS[split, split_by], strict=True), 1):
        expected = evaluate(fit(rows(fold.training), mlp(4), **options), rows(fold.testing))
        assert (row["fold"], row["training_rows"]) == (number, fold.training.sum())
        for name in ("rows", "loss", "accuracy", "roc_auc"):
            assert row[name] == pytest.approx(expected[name], rel=1e-5)


def test_stratified_and_grouped_folds_test_each_row_once():
    for cuts in (CUTS[None, None], CUTS["grouped", "shop"]):
        assert (sum(fold.testing for fold in cuts) == 1).all()
        assert all((fold.training != fold.testing).all() for fold in cuts)
    assert np.ptp([TABLE["y"][fold.testing].sum() for fold in CUTS[None, None]]) <= 1
    for training, testing in CUTS["grouped", "shop"]:
        assert not set(TABLE["shop"][training]) & set(TABLE["shop"][testing])


def test_folds_by_time_are_those_of_scikit_learn():
    ours = [[sorted(DAY[side]) for side in fold] for fold in CUTS["time", "day"]]
    assert ours == [list(map(list, fold)) for fold in TimeSeriesSplit(3).split(DAY)]


def test_one_large_group_leaves_no_fold_empty():
    cuts = folds.grouped("shop", pa.array([1] * 50 + [2, 3]), 3, seed=0)
    assert sorted(fold.testing.sum() for fold in cuts) == [1, 1, 50]


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (60, {}, f'60 folds need 60 rows of the class "1", received {TABLE["y"].sum()}'),
        (10, {"split": "grouped", "split_by": "shop"}, "need 10 different values, received 9"),
        (200, {"split": "random"}, "200 folds need 200 rows, received 120"),
    ],
)
def test_too_many_folds_are_refused(count, options, message):
    with pytest.raises(DataError, match=message):
        cross_validate(mlp(), rows(), FoldOptions(count), FitOptions(**options), Log())


def test_a_fold_of_one_period_is_still_trained():
    yearly = records({"x": TABLE["x"], "y": TABLE["y"], "year": DAY // 40}, target="y")
    options = FitOptions(epochs=1, split="time", split_by="year")
    found = cross_validate(mlp(), yearly, FoldOptions(2), options, Log())
    assert [(row["training_rows"], row["rows"]) for row in found] == [(40, 40), (80, 40)]


def test_every_fold_has_the_task_of_all_the_rows():
    table = records({"x": TABLE["x"], "y": DAY % 24}, target="y")  # five rows a class, just enough
    found = cross_validate(mlp(), table, FoldOptions(2), FitOptions(epochs=1), Log())
    assert [row["task"] for row in found] == ["multiclass"] * 2


def test_a_class_that_a_fold_never_learnt_counts_as_its_mistakes():
    day = np.arange(90)
    labels = np.where(day < 60, np.where(day % 2, 'a "b", c', "it's"), "new")
    table = records({"x": day % 2, "y": labels, "day": day}, target="y", features="x")
    options = FitOptions(epochs=5, learning_rate=0.3, split="time", split_by="day")
    found = cross_validate(mlp(), table, FoldOptions(2), options, Log())
    assert [row["accuracy"] for row in found] == [1, 0]


def test_every_fold_has_the_positive_class_of_all_the_rows():
    day = np.arange(150)
    labels = np.where(np.where(day < 50, day % 10 > 0, day % 10 == 0), "fraud", "ok")
    table = records(
        {"x": day % 7, "y": np.append(labels[:100], ["ok"] * 50), "day": day},
        target="y",
        features="x",
    )
    options = FitOptions(epochs=1, split="time", split_by="day", threshold=0.0)
    first, _ = cross_validate(mlp(), table, FoldOptions(2), options, Log())
    assert first["precision"] == pytest.approx(0.1)  # every row is called a fraud, and 5 of 50 are
