"""model.nearest on each engine, and a saved index on Roxie."""

import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import pairwise_distances

from ecl.harness import roxie
from ecl.harness.workunits import wait_for
from encoders import from_hub

POINTS = """
pointRec := {UNSIGNED id; REAL8 x; REAL8 y; UTF8 note {XPATH('@text')}; {STRING town} home;
             DATASET({UNSIGNED n}) visits};
pointRec point(UNSIGNED id) := TRANSFORM
    SELF.id := id;
    SELF.x := HASH64(id, 'x') % 9973 / 1000;
    SELF.y := HASH64('y', id) % 9967 / 1000;
    SELF.note := U8'é' + (UTF8)id;
    SELF.home.town := 't' + id;
    SELF.visits := DATASET([{id}], {UNSIGNED n});
END;
candidates := DATASET(300, point(COUNTER), DISTRIBUTED);
queries := TABLE(DATASET(70, point(COUNTER + 1000)), {STRING asker := 'q' + id, x, y});
"""
SAVED = POINTS + "trained := model.load('~models::points');\n"


@pytest.fixture(scope="module")
def distances(site):
    """From each query to each candidate, by the features of a model that is then saved."""
    workunit = site.run(f"""{POINTS}
        prepared := Datasets.fromRecords(TABLE(candidates, {{x, y, z := x * y}}), 'z');
        trained := model.fit(model.mlp([16]), prepared, epochs := 2);
        model.save(trained, '~models::points');
        OUTPUT(TABLE(model.features(trained, queries), {{features}}), NAMED('queries'), ALL);
        OUTPUT(TABLE(model.features(trained, candidates), {{features}}), NAMED('candidates'), ALL);
    """)
    sides = ([row["features"] for row in workunit[name]] for name in ("queries", "candidates"))
    return pairwise_distances(*sides)


@pytest.mark.parametrize("target", ["thor", "hthor", "roxie"])
def test_each_query_gets_its_nearest_candidates_with_all_their_fields(site, distances, target):
    workunit = site.run(
        f"""{SAVED}
        OUTPUT(model.nearest(trained, queries, candidates, 3, metric := 'euclidean'), NAMED('found'), ALL);
        """,
        target,
    )

    assert list(workunit["found"][0])[-2:] == ["ranking", "distance"]
    found, ids = workunit["found"], (distances.argsort()[:, :3] + 1).ravel().tolist()
    assert [row.pop("distance") for row in found] == pytest.approx(
        np.sort(distances)[:, :3].ravel(), abs=1e-4
    )
    assert [(row["query_asker"], row["ranking"], row["candidate_id"]) for row in found] == [
        (f"q{1001 + place // 3}", place % 3 + 1, id) for place, id in enumerate(ids)
    ]
    assert list(found[0].items())[-4:-1] == [
        ("candidate_note", f"é{ids[0]}"),
        ("candidate_home", {"town": f"t{ids[0]}"}),
        ("candidate_visits", [{"n": ids[0]}]),
    ]


def test_thor_copes_with_few_rows_no_rows_and_copies(site, distances):
    workunit = site.run(f"""{SAVED}
        copies := DATASET(200, TRANSFORM(pointRec, SELF.id := COUNTER, SELF := ROW(point(1))), DISTRIBUTED);
        OUTPUT(COUNT(model.nearest(trained, queries, candidates(id <= 4))), NAMED('few'));
        OUTPUT(COUNT(model.nearest(trained, queries, candidates(id = 0))), NAMED('no_candidates'));
        OUTPUT(COUNT(model.nearest(trained, queries(asker = ''), candidates)), NAMED('no_queries'));
        OUTPUT(TABLE(model.nearest(trained, CHOOSEN(queries, 1), copies), {{candidate_id}}), NAMED('tied'));
    """)

    assert [workunit[name] for name in ("few", "no_candidates", "no_queries")] == [280, 0, 0]
    assert [row["candidate_id"] for row in workunit["tied"]] == list(range(1, 11))


@pytest.mark.long
def test_two_workers_give_the_approximate_answer_of_one(site, distances):
    program = f"""{SAVED}
        many(UNSIGNED size, UNSIGNED start) := TABLE(DATASET(size, point(COUNTER + start), DISTRIBUTED), {{id, x, y}});
        found := model.nearest(trained, many(6000, 100000), many(60000, 0), metric := 'euclidean');
        OUTPUT(TABLE(found, {{query_id, ranking, candidate_id}}), NAMED('found'), ALL);
    """

    two, one = site.run(program), site.run(program, "hthor")

    assert any(re.search(r"in the nearest \d+ of 490 cells", note) for note in two.messages("Info"))
    assert len(two["found"]) == 60_000
    assert two["found"] == one["found"]


def test_roxie_serves_a_saved_index_and_then_the_one_that_replaces_it(site, distances):
    def save(records):
        indexed = f"model.withIndex(trained, {records}, 'note', metric := 'euclidean')"
        site.run(f"{SAVED} model.save({indexed}, '~indexes::points');")

    def keys(client):
        reply = client.ask("similar", asked=[point, point | {"x": "INF"}])
        good, bad = reply["found"]
        assert (bad["neighbours"]["Row"], "expected a finite" in bad["problem"]) == ([], True)
        return [(row["ranking"], row["key"]) for row in good["neighbours"]["Row"]]

    point = site.run(f"{POINTS} OUTPUT(TABLE(queries, {{x, y}}), NAMED('all'));", "hthor")["all"][0]
    (query := site.cluster.folder / "similar.ecl").write_text("""
        IMPORT model FROM DeepLearning.ECL;
        asked := DATASET([], {REAL8 x, REAL8 y}) : STORED('asked', FEW);
        OUTPUT(model.neighbours(model.serve('~indexes::points'), asked, 2, badRows := 'keep'), NAMED('found'));
    """)
    save("candidates")
    roxie.publish(site, query, "similar")

    with closing(roxie.Client(site)) as client:
        nearest = distances[0].argsort() + 1
        assert keys(client) == [(1, f"é{nearest[0]}"), (2, f"é{nearest[1]}")]
        save(f"candidates(id != {nearest[0]})")
        later = [(1, f"é{nearest[1]}"), (2, f"é{nearest[2]}")]
        wait_for(lambda: keys(client) == later, "the new index", 20)


def test_a_model_with_no_index_is_refused(site, distances):
    workunit = site.attempt(f"{SAVED} OUTPUT(model.neighbours(trained, queries));", "hthor")

    assert "Expected a model that has an index" in workunit.error


@pytest.mark.long
def test_an_untrained_encoder_finds_texts_by_their_meaning(site):
    """The cluster cannot reach the hub, so it is given a folder."""
    folder = site.cluster.folder / "minilm"
    shutil.copytree(from_hub("sentence-transformers/all-MiniLM-L6-v2"), folder)

    workunit = site.run(f"""
        encoder := model.pretrained('{folder}');
        pages := DATASET([{{1, 'Resetting a password'}}, {{2, 'Returning a parcel'}}], {{UNSIGNED id, STRING title}});
        asked := DATASET([{{'I want to send my order back'}}, {{'I cannot log in'}}], {{UTF8 question}});
        OUTPUT(TABLE(model.nearest(encoder, asked, pages, 1), {{candidate_id}}), NAMED('found'));
        indexed := model.withIndex(encoder, pages, 'id');
        OUTPUT(TABLE(model.neighbours(indexed, asked), {{key := neighbours[1].key}}), NAMED('keys'));
    """)

    assert workunit["found"] == [{"candidate_id": 2}, {"candidate_id": 1}]
    assert workunit["keys"] == [{"key": 2}, {"key": 1}]
