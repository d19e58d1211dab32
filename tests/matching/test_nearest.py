"""The search for neighbours, beside scikit-learn's, on one worker and on two."""

import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from sklearn.metrics import pairwise_distances

from encoders import pretrained, save_image_encoder, save_text_encoder
from hpcc_dl.cluster import spawn
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import encoders, hits, index
from hpcc_dl.matching.hits import Vectors
from hpcc_dl.matching.nearest import nearest
from hpcc_dl.matching.settings import NearestOptions
from hpcc_dl.matching.vectors import Vectoriser
from hpcc_dl.records.source import Chunk
from making import Log, fit, mlp, own, records
from processes import together


def points(count, seed=0):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, count))
    return {"x": x, "y": y, "colour": random.choice(["red", "blue"], count), "z": x * y}


@pytest.fixture(scope="module")
def model():
    return fit(records(points(300), target="z"), mlp(16), epochs=2)


def search(model, queries, candidates, world=None, log=None, **given):
    options, log = NearestOptions(**given), log or Log()
    with spawn.connected(world, FitOptions(device="cpu"), log) as comm:
        vectoriser = Vectoriser(Scorer(model, options), options, has_defaults=False)
        sides = [
            vectoriser.of_side(name, own(records(rows, 100), world).chunks, comm, log)
            for name, rows in (("queries", queries), ("candidates", candidates))
        ]
        return hits.joined(nearest(*sides, options, comm, log))


def vectors(values):
    return Vectors(np.arange(1, len(values) + 1), np.asarray(values, np.float32))


def among(queries, candidates, comm=SINGLE_PROCESS, **given):
    log, options = Log(), NearestOptions(metric="euclidean", **given)
    return hits.joined(nearest(queries, candidates, options, comm, log)), log.notes


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_the_neighbours_are_those_of_the_features(model, metric):
    queries, candidates, scorer = points(30, 1), points(200, 2), Scorer(model, NearestOptions())
    features = (
        scorer.features(Chunk.at(1, pa.record_batch(rows)), "").answers.outputs.astype(float)
        for rows in (queries, candidates)
    )
    distances = pairwise_distances(*features, metric=metric)

    found = search(model, queries, candidates, most=4, metric=metric).reshape(30, 4)

    assert (np.arange(1, 31) == found["query"].T).all()
    assert (found["candidate"] == distances.argsort(axis=1)[:, :4] + 1).all()
    assert found["distance"] == pytest.approx(np.sort(distances)[:, :4], abs=1e-5)


@pytest.mark.parametrize(("asked", "held"), [(0, 5), (5, 0), (0, 0), (2, 3), (1, 1)])
def test_few_rows_give_as_many_neighbours_as_there_are(model, asked, held):
    found = search(model, points(asked, 1), points(held, 2))

    assert sorted(found[["query", "candidate"]].tolist()) == [
        (query + 1, candidate + 1) for query in range(asked) for candidate in range(held)
    ]


def test_of_equal_candidates_the_earliest_come_first():
    candidates = vectors([[5, 5]] * 7 + [[1, 0], [0, 1]] * 500)

    found, _ = among(vectors([[0, 0]] * 40), candidates, most=3)

    assert found[["candidate", "distance"]].tolist() == [(8, 1), (9, 1), (10, 1)] * 40


def test_vectors_that_lie_close_together_are_told_apart():
    """Their distances are smaller than the rounding in a product of two of them."""
    rows = vectors(1 + np.random.default_rng(0).normal(size=(2_100, 64)) / 10_000)

    found, _ = among(rows, rows, most=2)

    distances = np.sort(pairwise_distances(rows.values.astype(float) - 1))[:, :2]
    assert found["candidate"][::2].tolist() == rows.ordinals.tolist()
    assert found["distance"] == pytest.approx(distances.ravel(), rel=1e-5)


@pytest.mark.parametrize(("asked", "held"), [(150, 300), (150, 20), (20, 300), (0, 70), (70, 0)])
def test_two_workers_give_the_answer_of_one(model, asked, held):
    """Rows are sharded in runs of 64, so with 20 the second worker has none."""
    queries, candidates = points(asked, 1), points(held, 2)

    both = together(2, lambda world, log: search(model, queries, candidates, world, log))

    merged, alone = hits.best(hits.joined(both), 10), search(model, queries, candidates)
    assert merged[["query", "candidate"]].tolist() == alone[["query", "candidate"]].tolist()
    assert merged["distance"] == pytest.approx(alone["distance"], abs=1e-6)


@pytest.fixture
def few_are_many(monkeypatch):
    monkeypatch.setattr(index, "EXACT_CANDIDATES", 100)
    monkeypatch.setattr(index, "EXACT_QUERIES", 100)


@pytest.mark.parametrize("width", [4, 48])
def test_an_approximate_search_looks_as_far_as_the_vectors_need(few_are_many, width):
    """Noise in many dimensions has no clusters, so its neighbours lie in many cells."""
    queries, candidates = (
        vectors(np.random.default_rng(rows).normal(size=(rows, width))) for rows in (1_500, 4_000)
    )

    (found, (note,)), (exact, (other,)) = (
        among(queries, candidates, exact=exact) for exact in (False, True)
    )

    pairs = [set(each[["query", "candidate"]].tolist()) for each in (found, exact)]
    assert 0.97 < len(pairs[0] & pairs[1]) / len(exact) < 1
    assert ("of 126 cells" in note, other.endswith("exactly")) == (True, True)


@pytest.mark.parametrize("first_share", [0.5, 1.0, 0.0])
def test_two_workers_give_the_approximate_answer_of_one(few_are_many, first_share):
    random = np.random.default_rng(0)
    sides = [vectors(random.normal(size=(rows, 8))) for rows in (1_500, 3_000)]
    owners = [random.random(len(side)) >= first_share for side in sides]

    def work(world, log):
        with spawn.connected(world, FitOptions(device="cpu"), log) as comm:
            shards = (side[at == world.rank] for side, at in zip(sides, owners, strict=True))
            return among(*shards, comm)[0]

    assert hits.best(hits.joined(together(2, work)), 10).tolist() == among(*sides)[0].tolist()


def test_an_approximate_search_fills_every_rank_among_copies(few_are_many):
    candidates = vectors(np.repeat([[0, 0], [3, 4], [6, 8]], [2, 2_000, 5], axis=0))

    found, _ = among(vectors([[0, 0]] * 200), candidates, most=4)

    assert found[["candidate", "distance"]].tolist() == [(1, 0), (2, 0), (3, 5), (4, 5)] * 200


def test_a_bad_row_fails_by_its_side_and_number_unless_it_is_skipped(model):
    candidates, log = points(150), Log()
    candidates["x"][120] = np.inf

    with pytest.raises(DataError, match='In the candidates: Field "x", row 121: expected a finite'):
        search(model, points(2), candidates)
    found = search(model, points(1), candidates, log=log, bad_rows="skip", most=500)

    assert set(found["candidate"]) == set(range(1, 151)) - {121}
    assert log.warnings[0].startswith('Left out 1 of the candidates. Field "x", row 121')


def test_a_row_with_nothing_known_is_left_out(model):
    rows, log = {"x": [1.0, None], "y": [2.0, None], "colour": ["red", None]}, Log()

    found = search(model, rows, rows, log=log)

    assert found.tolist() == [(1, 1, 0.0)]
    assert [warning[:31] for warning in log.warnings] == [
        "Left out 1 of the queries. Row ",
        "Left out 1 of the candidates. R",
    ]


@pytest.mark.long
def test_an_untrained_encoder_gives_the_distances_that_transformers_does(tmp_path):
    transformers = pytest.importorskip("transformers")
    folder = save_text_encoder(tmp_path)
    module = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    means = [
        module(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).tolist()
        for text in ("good film", "bad plot", "a good film")
    ]
    candidates = {"id": [7, 8, 9], "start": ["bad", " ", "a good"], "end": ["plot", None, "film"]}
    encoder, queries = encoders.untrained(pretrained(folder)), {"asked": ["good film"], "by": ["a"]}

    found = search(encoder, queries, candidates, query_fields="asked")

    expected = pairwise_distances(means[:1], means[1:], metric="cosine")[0]
    assert dict(found[["candidate", "distance"]].tolist()) == pytest.approx(
        {1: expected[0], 3: expected[1]}, abs=1e-5
    )
    with pytest.raises(OptionError, match=r'In the queries: fields: the field "start" is unknown'):
        search(encoder, queries, candidates, fields="start")
    with pytest.raises(OptionError, match=r"expected fields of text .* received: id \(number\)"):
        search(encoder, {"id": [1]}, candidates)


@pytest.mark.long
def test_an_untrained_encoder_finds_a_picture(tmp_path):
    def png(seed):
        pixels = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "png")
        return file.getvalue()

    encoder = encoders.untrained(pretrained(save_image_encoder(tmp_path)))

    found = search(encoder, {"photo": [png(2)]}, {"scan": [png(1), b"", png(2), png(3)]})

    assert (found["candidate"][0], len(found)) == (3, 3)
    assert found["distance"][0] < 1e-6 < found["distance"][1]


def test_a_network_that_is_untrained_and_no_encoder_is_refused():
    with pytest.raises(OptionError, match=r"expected a trained model or model.pretrained"):
        encoders.untrained(mlp(4))
