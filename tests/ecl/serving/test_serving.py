"""The published example on Roxie, and what else is done with trained models from ECL."""

import re
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from ecl.harness import roxie
from ecl.harness.workunits import CHECKOUT, wait_for
from hpcc_dl.models import model as stored
from making import fit, mlp, network, records, score

MANUAL = CHECKOUT / "docs/serving.md"
CUSTOMERS = [
    {
        "id": n,
        "plan": plan,
        "joined": 20210101 + n % 28,
        "monthlybill": 20 + n % 71,
        "complaints": n % 5,
    }
    for n, plan in enumerate(["basic", "family", "business"] * 80)
]
COLUMNS = pa.Table.from_pylist(CUSTOMERS).to_pydict()

# Only x and kind decide y. Every row is on the first worker, so the second has none.
POINTS = """
points := DATASET(400, TRANSFORM({UNSIGNED id; REAL8 x; STRING kind; REAL8 noise; REAL8 y},
    SELF.id := COUNTER, SELF.x := COUNTER % 21 - 10, SELF.kind := IF(COUNTER % 4 = 0, 'odd', 'usual'),
    SELF.noise := HASH32(COUNTER) % 100, SELF.y := 2 * SELF.x - IF(SELF.kind = 'odd', 30, 0)));
prepared := Datasets.fromRecords(points, 'y', exclude := 'id', task := 'regression');
"""


def models(site, *words, succeeds=True):
    command = Path(sys.executable).with_name("hpcc-dl"), "models", *words
    finished = site.cluster.run(*command, "--drop-zone", site.cluster.drop_zone)
    assert (finished.returncode == 0) == succeeds, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


class Churn:
    """A model in a file, and what it gives for each customer outside the platform."""

    def __init__(self, folder, number, least_complaints):
        churned = np.where(np.array(COLUMNS["complaints"]) >= least_complaints, "yes", "no")
        data = records(COLUMNS | {"churned": churned}, target="churned", exclude="id")
        model = fit(data, mlp(8), epochs=10, learning_rate=0.03)
        self.name, self.file = f"~models::churn_{number}", folder / f"churn_{number}.model"
        self.file.write_bytes(stored.to_bytes(model))
        self.version = stored.verify(self.file.read_bytes())
        self.values = score(model, COLUMNS).answers.value


@pytest.fixture(scope="module")
def churns(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("churns")
    made = [Churn(folder, 1, least_complaints=2), Churn(folder, 2, least_complaints=4)]
    for churn in made:
        assert churn.version in models(site, "put", churn.file, churn.name)
    return made


@pytest.fixture(scope="module")
def client(site, churns):
    roxie.add_package(site, churns[0].name)
    roxie.publish(site, roxie.EXAMPLES / "serving.ecl", "churn")
    with closing(roxie.Client(site)) as opened:
        yield opened
    kill_scorers(site)


def kill_scorers(site):
    for process in site.processes("dl-score"):
        process.kill()
    wait_for(lambda: not site.processes("dl-score"), "the processes to die")


def under_load(site, churns, *steps):
    """Runs each step while eight clients ask, and waits for all to see the model that it names."""
    values = {churn.version: churn.values for churn in churns}
    latest, counts, stop = [None] * 8, Counter(), threading.Event()

    def keep_asking(number):
        own = slice(10 * number, 11 * number + 1)
        with closing(roxie.Client(site)) as client:
            while not stop.wait(0.05):
                reply = client.ask("churn", customers=CUSTOMERS[own])
                version, rows = reply["version"], reply["scored"]
                assert [int(row["id"]) for row in rows] == COLUMNS["id"][own]
                assert [row["value"] for row in rows] == pytest.approx(
                    values[version][own], abs=1e-5
                )
                latest[number] = version
                counts[number, version] += 1

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_asking, number) for number in range(8)]
        try:
            for step, churn in steps:
                step()
                wait_for(
                    lambda v=churn.version: set(latest) == {v} or any(c.done() for c in clients),
                    f"every client to be answered by {churn.name}",
                )
        finally:
            stop.set()
        for finished in clients:
            finished.result()
    return counts


def test_eight_clients_get_right_answers_through_a_change_of_model_and_back(site, churns, client):
    old, new = churns
    assert np.abs(old.values - new.values).max() > 0.5

    counts = under_load(
        site,
        churns,
        (lambda: None, old),
        (lambda: roxie.add_package(site, new.name), new),
        (lambda: site.check("ecl", "packagemap", "activate", "roxie", "churn_1.pkg"), old),
    )

    assert len(counts) == 16


def test_a_name_that_eight_clients_are_using_is_saved_over_and_goes_back(site, churns, client):
    old, new = churns
    (way_back,) = re.findall(r"`(model.save\(model.load.*?)`", MANUAL.read_text())
    steps = [
        (lambda: None, old),
        (lambda: models(site, "put", new.file, old.name), new),
        (lambda: site.run(way_back.replace("~models::churn", old.name), "hthor"), old),
    ]

    assert len(under_load(site, churns, *steps)) == 16
    assert not site.logged(f"lock timed out on {old.name[1:]}")


def test_the_model_stays_loaded_comes_back_after_a_crash_and_is_timed_out(site, churns, client):
    def value():
        return client.ask("churn", customers=CUSTOMERS[:1])["scored"][0]["value"]

    def ids():
        return {process.pid for process in site.processes("dl-score")}

    kill_scorers(site)
    expected = pytest.approx(churns[0].values[0], abs=1e-5)
    assert value() == expected
    (warm,) = site.processes("dl-score")
    (bad,) = client.ask("churn", customers=[CUSTOMERS[0] | {"joined": 7}])["scored"]
    assert 'Field "joined", row 1' in bad["problem"]
    assert client.ask("churn", customers=[])["version"] == churns[0].version
    assert (value(), ids()) == (expected, {warm.pid})

    warm.suspend()

    assert "no answer within the limit of 5 s" in client.ask("churn", customers=CUSTOMERS).error
    assert value() == expected
    wait_for(lambda: warm.pid not in ids(), "the process that hung to be ended")


def test_a_request_that_leaves_out_every_feature_gets_no_answer(churns, client):
    bare, whole = client.ask("churn", customers=[{"id": 1}, CUSTOMERS[0]])["scored"]
    (explained,) = client.ask("churn", customers=[{"id": 1}], why=True)["explained"]

    for row in (bare, explained):
        assert (row.get("prediction"), row["confidence"]) == (None, 0)  # Roxie omits empty text
        assert row["problem"].startswith("Row 1: expected a value that the model knows")
    assert whole["value"] == pytest.approx(churns[0].values[0], abs=1e-5)


def test_a_request_of_unseen_values_fails_by_name_and_the_next_is_answered(client):
    renamed = [customer | {"plan": "gold"} for customer in CUSTOMERS]

    assert 'Field \\"plan\\"' in client.ask("churn", customers=renamed).error
    assert client.ask("churn", customers=renamed[:1])["scored"][0]["prediction"] == "no"


def test_roxie_explains_a_request(client):
    none, many = client.ask("churn", customers=CUSTOMERS[0:5:4], why=True)["explained"]

    strongest = none["reasons"]["Row"][0]
    assert (none["prediction"], many["prediction"]) == ("no", "yes")
    assert (strongest["field"], strongest["effect"] < -0.3) == ("complaints", True)


def test_get_gives_back_the_file_that_was_put(site, churns, tmp_path):
    assert churns[1].version in models(site, "get", churns[1].name, tmp_path / "got")

    assert (tmp_path / "got").read_bytes() == churns[1].file.read_bytes()


def test_thor_explains_combines_and_gives_features(site):
    workunit = site.run(
        POINTS
        + """
        base := model.fit(model.mlp([16, 6]), prepared, epochs := 20, learningRate := 0.02);
        tuned := model.fit(model.init(), prepared, startFrom := base, epochs := 1, seed := 1);
        both := model.ensemble(base, tuned);
        rows5 := DISTRIBUTE(DATASET([{1, 8, 'odd', 3, 0}, {2, -6, 'usual', 90, 0}], RECORDOF(points)), 1);
        OUTPUT(model.explain(both, rows5, most := 2, prefix := 'dl_'), NAMED('explained'));
        OUTPUT(model.features(base, rows5), NAMED('features'));
        OUTPUT(model.score(base, rows5) & model.score(tuned, rows5), NAMED('members'));
        OUTPUT(model.evaluate(model.average(base, tuned), prepared).r2, NAMED('r2'));"""
    )

    odd, usual = workunit["explained"]
    reasons = [{r["field"]: r["effect"] for r in row["dl_reasons"]} for row in (odd, usual)]
    assert list(reasons[0]) == ["kind", "x"]
    assert reasons[0] == pytest.approx({"kind": -30, "x": 16}, abs=4)
    assert reasons[1]["x"] == pytest.approx(-12, abs=4)
    assert "kind" not in reasons[1]
    members = [row["value"] for row in workunit["members"] if row["id"] == 1]
    assert odd["dl_value"] == pytest.approx(np.mean(members))
    assert [(row["id"], len(row["features"])) for row in workunit["features"]] == [(1, 6), (2, 6)]
    assert workunit["r2"] > 0.9


@pytest.mark.long
def test_a_republished_query_changes_its_model_and_drops_no_request(site, churns, client):
    old, new = churns
    program = site.cluster.folder / "republished.ecl"
    program.write_text(
        (roxie.EXAMPLES / "serving.ecl").read_text().replace("~live::churn", new.name)
    )

    under_load(
        site,
        churns,
        (lambda: roxie.publish(site, program, "churn"), new),
        (lambda: site.check("ecl", "activate", "roxie", "churn.1"), old),
    )


@pytest.mark.long
def test_no_request_fails_while_a_spare_takes_longer_to_load_than_a_request_may(site, client):
    loads, program = site.temporary / "loads", site.cluster.folder / "slow.ecl"
    source = f"""
        import os, time, torch
        if os.path.exists("{loads}"):
            time.sleep(6)
            open("{loads}/" + str(os.getpid()), "w").close()
        def build(shape, outputs):
            return torch.nn.Linear(shape[0], outputs)"""
    data = records(COLUMNS, target="complaints", features="monthlybill")
    model = fit(data, network({"type": "custom", "source": source}), epochs=1)
    (file := site.cluster.folder / "slow.model").write_bytes(stored.to_bytes(model))
    models(site, "put", file, "tests::slow")
    example = (roxie.EXAMPLES / "serving.ecl").read_text()
    program.write_text(example.replace("'~live::churn'", "'~tests::slow', allowCode := TRUE"))
    roxie.publish(site, program, "slow")
    loads.mkdir()

    def ask_until_a_spare_has_loaded():
        with closing(roxie.Client(site)) as own:
            for _ in range(20_000):
                assert own.ask("slow", customers=CUSTOMERS[:1])["scored"] == first
                if len(list(loads.iterdir())) > 1:
                    return
        pytest.fail("No spare was started.")

    first = client.ask("slow", customers=CUSTOMERS[:1])["scored"]
    with ThreadPoolExecutor(4) as pool:
        for asking in [pool.submit(ask_until_a_spare_has_loaded) for _ in range(4)]:
            asking.result()


@pytest.mark.long
def test_a_put_that_fails_loses_nothing_and_leaves_nothing(site, churns, tmp_path):
    old, new = churns
    name, cut, got = "tests::put", tmp_path / "cut", tmp_path / "got"
    cut.write_bytes(new.file.read_bytes()[:-1])
    models(site, "put", old.file, name)

    assert "truncated or altered" in models(site, "put", cut, name, succeeds=False)
    assert "was not saved" in models(site, "put", new.file, name, "--target=none", succeeds=False)
    assert "other data" in models(site, "put", new.file, "mnist::test", succeeds=False)
    assert "not a saved model" in models(site, "get", "mnist::test", got, succeeds=False)
    assert "tests::absent" in models(site, "get", "tests::absent", got, succeeds=False)

    assert not got.exists()
    assert old.version in models(site, "get", name, got)
    models(site, "put", new.file, name)
    assert new.version in models(site, "get", name, got)
    listed = site.check("dfuplus", "action=list", "server=.", "name=*")
    assert (listed.count("tests::put::model_"), listed.count("staged")) == (2, 0)
    assert list(site.cluster.drop_zone.glob("despray*")) == []


@pytest.mark.long
def test_a_model_of_100_mb_trains_saves_loads_and_scores_on_thor(site, tmp_path):
    trained = site.run(
        """trained := model.fit(model.mlp([4700, 4700]), Datasets.mnist.LoadTestData(), epochs := 1, batchSize := 256);
        model.save(trained, '~tests::large');
        OUTPUT(SUM(trained.parts, LENGTH(bytes)), NAMED('size'));
        OUTPUT(trained.version, NAMED('version'));"""
    )
    loaded = site.run(
        """trained := model.load('~tests::large');
        scored := model.score(trained, Datasets.mnist.trainRecords(HASH32(image) % 30 = 0));
        OUTPUT(AVE(scored, IF(prediction = (UTF8)(STRING)label, 1, 0)), NAMED('accuracy'));
        OUTPUT(trained.version, NAMED('version'));"""
    )

    assert trained["size"] > 100e6
    assert loaded["accuracy"] > 0.85
    assert loaded["version"] == trained["version"]
    assert trained["version"] in models(site, "get", "tests::large", tmp_path / "large")
    assert trained["version"] in models(site, "put", tmp_path / "large", "tests::larger")
