"""The encoders that several workers fit, against those that one does."""

import re
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.cluster import rendezvous
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.data import pooling, samples
from hpcc_dl.data.sampler import shard_of
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.networks.description import read
from hpcc_dl.preprocessing.encoders import base
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.training import statistics
from making import network
from processes import attempt, together

ROWS = 3_000
SELECTION = Selection(target="y", weight="w", unknown="x, orders.price: 0; y: none")


@pytest.fixture
def rows(monkeypatch):
    monkeypatch.setattr(base, "_SAMPLE_ROWS", 500)
    random = np.random.default_rng(0)
    label = random.choice(["a", "b"], ROWS)
    label[-5:] = "c"
    columns = {
        "x": np.sort(random.normal(size=ROWS)),
        "town": [f"town{n}" for n in random.integers(200, size=ROWS)],
        "vector": random.normal(size=(ROWS, 3)).tolist(),
        "orders": [[{"price": n % 5}] for n in range(ROWS)],
        "leak": np.char.upper(label),
        "w": random.uniform(size=ROWS),
        "y": label,
    }
    return Chunk.at(1, pa.record_batch(columns))


def statistics_of(chunks, comm, selection=SELECTION, earlier=None, **options):
    found = statistics.compute_statistics(
        chunks, selection, FitOptions(**options), read(""), earlier, comm
    )
    own = [chunk.ordinals[found.held_out(chunk)].tolist() for chunk in chunks]
    held_out = sorted(n for theirs in comm.all_gather(own) for part in theirs for n in part)
    return found.preprocessing, held_out, found.mean_weight, found.warnings


def redistribute(rows, takers, **asked):
    def work(world, log):
        own = rows.filter(shard_of(rows.ordinals, takers) == world.rank)
        chunks = [own.slice(start, start + 400) for start in range(0, len(own), 400)]
        with rendezvous.joined(world, 60, log.abandon) as comm:
            return statistics_of(chunks[::-1], comm, **asked)

    return work


def by_workers(rows, workers, takers):
    first, *others = together(workers, redistribute(rows, takers))
    assert others == [first] * (workers - 1)
    return first


def test_rows_within_the_limit_give_the_same_encoders_on_any_number_of_workers(rows):
    alone = statistics_of([rows], SINGLE_PROCESS)

    assert by_workers(rows, 3, takers=3) == alone
    assert 'Field "leak" gives the target away' in alone[3][0]


def test_beyond_the_limit_only_the_inputs_encoders_come_from_a_sample(rows, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_BYTES", rows.columns.nbytes // 4)
    whole, *rest = statistics_of([rows], SINGLE_PROCESS)

    sampled, *others = by_workers(rows, 2, takers=2)

    assert (sampled.tasks, others) == (whole.tasks, rest)
    assert sampled.features[0] != whole.features[0]
    assert sampled.features[0].encoder.centre == pytest.approx(0, abs=0.2)
    assert by_workers(rows, 2, takers=1)[0] == whole


@pytest.mark.parametrize(
    ("target", "is_carried_on", "options", "words"),
    [
        ("", True, {}, 'needs the field "y", which the records lack. Did you mean "yy"?'),
        ("y", True, {}, 'needs the field "y"'),
        ("zz", True, {}, 'the model predicts "y", but the data names "zz"'),
        ("p, q", False, {}, 'Field "p", row 71: expected a target'),
        ("yy", False, {"split": "time", "split_by": "z", "validation_share": 0}, '"z" is unknown'),
    ],
)
def test_several_workers_refuse_in_the_words_of_one(target, is_carried_on, options, words):
    flags = {
        "p": [None if n in (70, 290) else n % 2 == 0 for n in range(300)],
        "q": [None if n in (70, 290) else n > 9 for n in range(300)],
    }
    rows = Chunk.at(1, pa.record_batch({"x": range(300), "yy": ["a", "b"] * 150, **flags}))
    known = pa.record_batch({"x": range(4), "y": ["a", "b"] * 2})
    earlier = SimpleNamespace(
        preprocessing=statistics_of([Chunk.at(1, known)], SINGLE_PROCESS, Selection(target="y"))[0]
    )
    asked = {"selection": Selection(target=target), "earlier": earlier if is_carried_on else None}

    with pytest.raises(DeepLearningError, match=re.escape(words)) as alone:
        statistics_of([rows], SINGLE_PROCESS, **asked, **options)

    assert attempt(2, redistribute(rows, 2, **asked, **options)) == [str(alone.value)] * 2


@pytest.fixture
def sampling(monkeypatch):
    """From its call on, so many rows are all that may be pooled."""

    def start(rows=100):
        monkeypatch.setattr(samples, "MOST_ROWS", rows)
        monkeypatch.setattr(pooling, "_ROWS_AT_ONCE", 100)

    return start


def sampled_by_three(columns, selection, **options):
    """Checks that three workers find what one does."""
    rows = Chunk.at(1, pa.record_batch(columns))
    alone = statistics_of([rows], SINGLE_PROCESS, selection, **options)
    first, *others = together(3, redistribute(rows, 3, selection=selection, **options))
    assert others == [first] * 2
    assert (first[0], first[1], first[3]) == (alone[0], alone[1], alone[3])
    return first


def test_a_sample_misses_no_class_category_or_gap_and_splits_as_all_the_rows_do(sampling):
    random, last = np.random.default_rng(0), np.arange(ROWS) >= ROWS - 5
    columns = {
        "town": [f"town{n}" for n in random.zipf(1.5, ROWS) % 60],
        "gaps": np.where(last, np.nan, random.normal(size=ROWS)),
        "day": pa.array(20200101 + random.integers(28, size=ROWS), mask=last),
        "flag": last * 7,
        "row_no": np.arange(ROWS),
        "y": [f"class{n}" for n in np.sort(random.zipf(1.5, ROWS) % 300)],
    }
    asked = {
        "selection": Selection(target="y", roles="town: category"),
        "class_weights": "balanced",
    }
    whole, held_out, *_ = statistics_of(
        [Chunk.at(1, pa.record_batch(columns))], SINGLE_PROCESS, **asked
    )
    sampling()

    found, found_held_out, *_ = sampled_by_three(columns, **asked)

    assert found.task.classes == sorted(set(columns["y"]))
    assert (found.tasks, found_held_out) == (whole.tasks, held_out)
    town, gaps, day, flag, row_no = found.features
    assert (town, flag, row_no) == tuple(whole.features[n] for n in (0, 3, 4))
    assert (flag.encoder.spread, row_no.is_constant) == (7, True)
    assert [gaps.encoder.marks_missing, day.encoder.marks_missing] == [True, True]
    assert gaps != whole.features[1]  # whose scale is the sample's


def test_too_many_categories_to_count_leave_the_common_ones_in_their_order(sampling):
    towns = [f"a{n}" for n in range(ROWS)]
    towns[::2] = ["y", "z", "z", "x", "z", "y"] * (ROWS // 12)
    sampling()

    found, *_ = sampled_by_three(
        {"town": towns, "y": np.arange(ROWS) % 3}, Selection(target="y", roles="town: category")
    )

    assert found.features[0].encoder.vocabulary == ["z", "y", "x"]


def test_a_sample_misses_no_category_of_data_or_of_fields_that_share_a_layer(sampling):
    home, away = np.arange(ROWS) // 10, np.arange(ROWS, dtype="int16") // -10
    columns = {"home": home, "away": away, "code": [b"%03d" % n for n in home], "y": home % 2}
    inputs = [{"type": "input", "fields": name} for name in ("home", "away", "code")]
    label, again = ({"type": kind, "name": "tower"} for kind in ("label", "again"))
    towers = network(inputs[0], {"type": "Dense", "units": 2}, label, inputs[1], again, inputs[2])
    selection = Selection(target="y", roles="home, away, code: category")
    chunks = [Chunk.at(1, pa.record_batch(columns))]
    sampling(1_000)

    found = statistics.compute_statistics(
        chunks, selection, FitOptions(), read(towers), None, SINGLE_PROCESS
    )

    home, away, code = (feature.encoder.vocabulary for feature in found.preprocessing.features)
    assert home == away
    assert (sorted(map(int, home)), len(code)) == (list(range(-300, 300)), 300)


def test_an_outlier_is_found_in_a_set_whose_other_values_are_larger(sampling):
    targets = np.random.default_rng(0).normal(size=(ROWS, 2)) * [1e6, 1]
    targets[1_233] = [0, 1e4]
    rows = Chunk.at(1, pa.record_batch({"x": np.zeros(ROWS), "y": targets.tolist()}))
    sampling()

    with pytest.raises(DeepLearningError, match=r"row 1,234: expected a target like the others"):
        statistics_of([rows], SINGLE_PROCESS, Selection(target="y"))


@pytest.mark.parametrize("split", ["grouped", "time"])
def test_many_rows_are_split_by_whole_groups_or_by_time(sampling, split):
    by = np.random.default_rng(0).integers(200, size=ROWS)
    options = {"split": split, "split_by": "by", "validation_share": 0.3}
    sampling()

    _, ordinals, *_ = sampled_by_three({"by": by, "y": by % 2}, Selection(target="y"), **options)

    is_held = np.isin(np.arange(1, ROWS + 1), ordinals)
    assert is_held.mean() == pytest.approx(0.3, abs=0.1)
    assert not set(by[is_held]) & set(by[~is_held])
    assert (by[is_held].min() > by[~is_held].max()) == (split == "time")


@pytest.mark.parametrize(
    ("usual", "odd", "rows"),
    [
        (np.linspace(90, 110, 50), 1e9, 1),
        (np.linspace(90, 110, 50), -999, 40),
        (["yes", "no"], "yse", 12),
    ],
)
def test_every_outlier_is_found_though_the_sample_has_few(sampling, usual, odd, rows):
    targets = np.resize(usual, ROWS)
    targets[-rows:] = odd
    columns = {"x": np.zeros(ROWS), "y": targets}
    sampling()

    found, _, _, (warning,) = sampled_by_three(columns, Selection(target="y"), bad_rows="skip")

    assert re.match(rf'Skipped {rows} bad rows?\. Field "y", row {ROWS - rows + 1:,}: ', warning)
    if found.task.classes:
        assert found.task.classes == ["no", "yes"]
    else:
        assert found.task.means == pytest.approx([100], abs=1)
        assert found.task.deviations == pytest.approx([np.std(usual)], rel=0.1)
