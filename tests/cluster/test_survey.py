"""The encoders that several workers fit, against those that one does."""

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.cluster import meeting
from hpcc_dl.networks.description import read
from hpcc_dl.records.encoders import base
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.training import survey
from hpcc_dl.training.order import dealt_to
from hpcc_dl.training.settings import FitOptions
from hpcc_dl.training.team import ALONE
from teams import together

ROWS = 3_000
SELECTION = Selection(target="y", weight="w", unknown="x: 0; y: none")


@pytest.fixture
def rows(monkeypatch):
    monkeypatch.setattr(base, "_SAMPLE_ROWS", 500)
    random = np.random.default_rng(0)
    label = random.choice(["a", "b"], ROWS)
    label[-1] = "c"
    columns = {
        "x": np.sort(random.normal(size=ROWS)),
        "town": [f"town{n}" for n in random.integers(200, size=ROWS)],
        "vector": random.normal(size=(ROWS, 3)).tolist(),
        "leak": np.char.upper(label),
        "w": random.uniform(size=ROWS),
        "y": label,
    }
    return Chunk.at(1, pa.record_batch(columns))


def surveyed(chunks, team):
    found = survey.survey(chunks, SELECTION, FitOptions(), read(""), None, team)
    return found.preprocessing, found.training.tolist(), found.mean_weight, found.warnings


def by_workers(rows, workers, takers):
    def work(place, log):
        own = rows.filter(dealt_to(rows.ordinals, takers) == place.rank)
        chunks = [own.slice(start, start + 400) for start in range(0, len(own), 400)]
        with meeting.joined(place, 60, log.abandon) as team:
            return surveyed(chunks[::-1], team)

    first, *others = together(workers, work)
    assert others == [first] * (workers - 1)
    return first


def test_rows_within_the_limit_give_the_same_encoders_on_any_number_of_workers(rows):
    alone = surveyed([rows], ALONE)

    assert by_workers(rows, 3, takers=3) == alone
    assert 'Field "leak" gives the target away' in alone[3][0]


def test_beyond_the_limit_only_the_inputs_encoders_come_from_a_sample(rows, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_BYTES", rows.columns.nbytes // 4)
    whole, *rest = surveyed([rows], ALONE)

    sampled, *others = by_workers(rows, 2, takers=2)

    assert (sampled.target, others) == (whole.target, rest)
    assert sampled.features[0] != whole.features[0]
    assert sampled.features[0].encoder.centre == pytest.approx(0, abs=0.2)
    assert by_workers(rows, 2, takers=1)[0] == whole
