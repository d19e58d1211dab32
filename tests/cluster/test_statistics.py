"""The encoders that several workers fit, against those that one does."""

import re
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.cluster import rendezvous
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.data.sampler import shard_of
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.networks.description import read
from hpcc_dl.preprocessing.encoders import base
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.training import statistics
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
    return found.preprocessing, found.training.tolist(), found.mean_weight, found.warnings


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
    monkeypatch.setattr(statistics, "_SAMPLE_BYTES", rows.columns.nbytes // 4)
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
        ("p, q", False, {}, 'Field "q", row 71'),
        ("yy", False, {"split": "time", "split_by": "z", "validation_share": 0}, '"z" is unknown'),
    ],
)
def test_several_workers_refuse_in_the_words_of_one(target, is_carried_on, options, words):
    flags = {
        "p": [True, False] * 150,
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
