import numpy as np
import pytest

from hpcc_dl.errors import DataError


def by(split, share=0.25):
    return {"split": split, "split_by": "x", "validation_share": share}


def test_each_class_gives_its_share_and_a_rare_one_stays_in_training(prepared):
    y = np.repeat([0, 1, 2], [900, 100, 1])
    columns = {"x": np.zeros(len(y)), "y": y}
    held_out = prepared(columns, {"validation_share": 0.6}, task="multiclass").held_out
    assert np.bincount(y[held_out], minlength=3).tolist() == [540, 60, 0]


def test_the_seed_decides_a_random_split(prepared):
    first, again, other = (
        prepared({"x": [0] * 100}, {"split": "random", "validation_share": 0.2, "seed": seed})
        for seed in (1, 1, 2)
    )
    assert first.held_out.sum() == other.held_out.sum() == 20
    assert first.held_out.tolist() == again.held_out.tolist() != other.held_out.tolist()


def test_the_same_whole_groups_are_held_out_in_any_order_of_rows(prepared):
    random, found = np.random.default_rng(0), []
    for _ in range(2):
        customers = random.permutation(np.repeat(np.arange(40), 3))
        held_out = prepared({"x": customers}, by("grouped")).held_out
        assert not set(customers[held_out]) & set(customers[~held_out])
        found.append(set(customers[held_out]))
    assert found[0] == found[1]
    assert len(found[0]) == 10


def test_a_time_split_holds_out_the_latest_moments_whole(prepared):
    times = np.array([5, 9, 1, 2, 9, 3, 4, 9, 6, 7])
    assert prepared({"x": times}, by("time")).held_out.tolist() == (times == 9).tolist()


@pytest.mark.parametrize(
    ("columns", "split", "message"),
    [
        ({"x": [1, 1, 1]}, "grouped", "expected two values or more to split by"),
        ({"x": [[1], [2]]}, "grouped", "expected one value a row to split by"),
        ({"x": [1, None, 3]}, "time", 'Field "x", row 2: expected a time'),
        ({"x": [1, 2, 3, 4], "y": [0, 0, 0, 1]}, "time", "the split holds out all but one"),
    ],
)
def test_a_split_that_cannot_work_is_refused(prepared, columns, split, message):
    with pytest.raises(DataError, match=message):
        prepared(columns, by(split))
