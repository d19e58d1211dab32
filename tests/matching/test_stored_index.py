"""An index inside its model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

from hpcc_dl.cluster import spawn
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import index
from hpcc_dl.matching.settings import NearestOptions
from hpcc_dl.matching.stored_index import StoredIndex, with_index
from hpcc_dl.models import combining
from hpcc_dl.models.model import from_bytes, to_bytes
from hpcc_dl.records import serialization
from hpcc_dl.records.source import Chunk
from making import Log, fit, mlp, own, records
from processes import together

FIXTURE = Path(__file__).parents[1] / "fixtures/index-1.model"


def points(count, seed=0):
    x, y = np.random.default_rng(seed).normal(size=(2, count))
    return {"code": [f"é{row}" for row in range(count)], "x": x, "y": y, "z": x * y}


def trained(width=8, start_from=None):
    data = records(points(300), target="z", exclude="code")
    return fit(data, mlp(width), epochs=2, start_from=start_from)


@pytest.fixture(scope="module")
def model():
    return trained()


def indexed(model, rows, world=None, **options):
    chunks, options = own(records(rows, 100), world).chunks, NearestOptions(**options)
    with spawn.connected(world, FitOptions(device="cpu"), Log()) as comm:
        found = with_index(model, chunks, "CODE", options, comm, Log())
    return found and from_bytes(to_bytes(found))


def look_up(model, rows, most=None, exact=False, keep=False):
    scorer, chunk = Scorer(model, NearestOptions()), Chunk.at(1, pa.record_batch(rows))
    return StoredIndex(model.index).neighbours(scorer, chunk, most, exact, keep)


def keys(found):
    return [[neighbour["key"] for neighbour in own] for own in found[0]]


def true_keys(model, queries, candidates, most):
    scorer = Scorer(model, NearestOptions())
    features = (
        scorer.features(Chunk.at(1, pa.record_batch(rows)), "").answers.outputs.astype(float)
        for rows in (queries, candidates)
    )
    return np.array(candidates["code"])[cdist(*features).argsort(kind="stable")[:, :most]].tolist()


def test_an_index_that_two_workers_made_gives_the_nearest_keys(model):
    queries, candidates = points(20, 1), points(250, 2)

    first, second = together(
        2, lambda world, _: indexed(model, candidates, world, most=3, metric="euclidean")
    )

    assert second is None
    assert keys(look_up(first, queries)) == true_keys(model, queries, candidates, 3)


def test_an_index_with_cells_is_exact_when_asked_or_for_more_neighbours(model, monkeypatch):
    monkeypatch.setattr(index, "EXACT_CANDIDATES", 100)
    queries, candidates = points(300, 1), points(2_000, 2)
    stored = indexed(model, candidates, metric="euclidean")
    truth = true_keys(model, queries, candidates, 200)

    found = keys(look_up(stored, queries))

    shared = [len({*some} & {*true[:10]}) for some, true in zip(found, truth, strict=True)]
    assert 9.6 < np.mean(shared) < 10
    assert keys(look_up(stored, queries, exact=True)) == [true[:10] for true in truth]
    assert list(map(set, keys(look_up(stored, queries, 200)))) == list(map(set, truth))


def test_keys_stay_with_their_rows_when_some_are_left_out(model):
    candidates = {"code": [10, 20, 30], "x": [np.inf, 1.0, -2.0], "y": [0.0, 1.0, 0.5]}

    found, problems = look_up(indexed(model, candidates, bad_rows="skip"), candidates, keep=True)

    assert keys([found]) == [[], ["20", "30"], ["30", "20"]]
    assert [neighbour["ranking"] for neighbour in found[1]] == [1, 2]
    assert list(problems) == [0]


def test_a_key_comes_back_as_it_was_written_but_for_its_padding(model):
    """So that it can be joined with its record."""
    codes = [" 7", "e\N{COMBINING ACUTE ACCENT}", "é".encode().decode("latin-1"), "007"]
    candidates = points(4) | {"code": [f"{code}  " for code in codes]}

    assert keys(look_up(indexed(model, candidates), candidates, 1)) == [[code] for code in codes]


def test_a_key_of_several_values_is_refused(model):
    with pytest.raises(
        OptionError, match='key: expected a field of one value, but "code" is a set'
    ):
        indexed(model, points(2) | {"code": [[1], [2, 3]]})


def test_an_index_of_no_rows_has_no_neighbours(model):
    assert look_up(indexed(model, points(0)), points(2)) == ([[], []], {})


def test_a_model_with_other_weights_has_lost_its_index(model):
    stored = indexed(model, points(5))

    others = trained(start_from=stored), combining.average([stored] * 2)

    assert [other.index for other in (*others, combining.ensemble([stored] * 2))] == [b""] * 3


def test_an_index_of_another_model_or_a_later_format_is_refused(model):
    content = indexed(model, points(5)).index
    arrays, facts = serialization.arrays_in(content)

    with pytest.raises(ModelError, match="The index is of another model"):
        look_up(replace(trained(4), index=content), points(1))
    with pytest.raises(ModelError, match="index is of format 2, and this runtime reads up to"):
        StoredIndex(serialization.of_arrays(arrays, facts | {"format": 2}))
    with pytest.raises(ModelError, match="index cannot be read"):
        StoredIndex(content[:-9])


def test_an_index_of_format_1_gives_the_nearest_keys():
    """It is of `points(200, 2)`, in cells, and by Euclidean distance."""
    stored, queries = from_bytes(FIXTURE.read_bytes()), points(5, 1)

    assert keys(look_up(stored, queries, 3)) == true_keys(stored, queries, points(200, 2), 3)
