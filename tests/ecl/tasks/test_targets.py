"""Counts over an exposure, and targets of different tasks, on two of Thor's workers and on Roxie."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from ecl.harness import roxie
from ecl.harness.workunits import IMPORTS

ON_THOR = """
IMPORT tune FROM DeepLearning.ECL;
policies := DATASET(600, TRANSFORM({UNSIGNED id; REAL8 x; REAL8 years; STRING lapsed; UNSIGNED1 claims; REAL8 cost},
    SELF.id := COUNTER, SELF.x := COUNTER % 101 / 100, SELF.years := (1 + COUNTER % 7) / 4,
    SELF.lapsed := MAP(COUNTER % 5 = 0 => '', SELF.x + HASH32(COUNTER) % 97 / 200 > 0.8 => 'yes', 'no'),
    SELF.claims := SELF.years * SELF.x * (HASH32(COUNTER, 1) % 7),
    SELF.cost := 1000 * SELF.claims), DISTRIBUTED);
prepared := Datasets.fromRecords(policies, 'claims, lapsed, cost', exclude := 'id', exposure := 'years');
trained := model.withThreshold(
    model.fit(model.mlp([8], dropout := 0), prepared, epochs := 8, learningRate := 0.05, workers := 2, variancePower := 1.3),
    0.9, target := 'lapsed');
model.save(trained, '~targets::model');
OUTPUT(trained.task, NAMED('task'));
OUTPUT(model.score(trained, policies), ALL, NAMED('every'));
OUTPUT(model.evaluate(trained, prepared).metrics, NAMED('metrics'));
OUTPUT(model.evaluate(trained, prepared, target := 'cost'), NAMED('of_cost'));
OUTPUT(model.lift(trained, prepared, 2, target := 'lapsed'), NAMED('halves'));
OUTPUT(model.evaluateBy(trained, prepared, 'years', target := 'lapsed'), NAMED('by_years'));
OUTPUT(model.report(trained, target := 'cost'), NAMED('page'));
costs := Datasets.fromRecords(policies, 'cost', features := 'x', exposure := 'years');
OUTPUT(tune.search(tune.choice('dropout', ['0', '0.5']), costs, model.mlp([4]), method := 'grid', epochs := 2,
                   monitor := 'deviance', loss := 'tweedie').task, NAMED('searched'));
OUTPUT(model.bestThreshold(trained, prepared, recall := 1, target := 'lapsed'), NAMED('cut'));
OUTPUT(model.compare(trained, trained, prepared, target := 'cost'), NAMED('compared'));
OUTPUT(tune.crossValidate(model.mlp([4]), Datasets.fromRecords(policies, 'cost', features := 'x'), folds := 2,
                          epochs := 1, loss := 'poisson'), NAMED('folds'));
"""
QUERY = """
policies := DATASET([], {REAL8 x; REAL8 years}) : STORED('policies', FEW);
UTF8 wanted := U8'' : STORED('wanted');
OUTPUT(model.explain(model.serve('~targets::model'), policies, badRows := 'keep', seconds := 60, target := wanted),
       NAMED('explained'));
"""


@pytest.fixture(scope="module")
def on_thor(site):
    return site.run(ON_THOR)


def test_two_workers_balance_and_measure_each_target(on_thor):
    rows = pa.Table.from_pylist(on_thor["every"]).to_pydict()
    claims, chances, costs = np.array(rows["outputs"]).T
    lapsed = np.array([(label or "").strip() for label in rows["lapsed"]])
    listed = {row["name"]: row["value"] for row in on_thor["metrics"]}

    assert (on_thor["task"], on_thor["searched"]) == ("tweedie, binary, tweedie", "tweedie")
    assert [claims.sum(), costs.sum()] == pytest.approx(
        [sum(rows["claims"]), sum(rows["cost"])], 1e-5
    )
    deviance = metrics.mean_tweedie_deviance(rows["cost"], costs, power=1.3)
    assert [listed["cost deviance"], on_thor["of_cost"][0]["deviance"]] == pytest.approx(
        [deviance] * 2, 1e-4
    )
    is_known = lapsed != ""
    auc = metrics.roc_auc_score(lapsed[is_known] == "yes", chances[is_known])
    assert listed["lapsed roc_auc"] == pytest.approx(auc)
    assert auc > 0.9
    assert [",yes," in said for said in rows["prediction"]] == list(chances >= 0.9)
    for name in ("halves", "by_years"):
        assert sum(row["rowcount"] for row in on_thor[name]) == 480
    are_chosen = is_known & (chances >= chances[lapsed == "yes"].min())
    assert on_thor["cut"][0]["precision"] == pytest.approx(np.mean(lapsed[are_chosen] == "yes"))
    compared = {row["metric"]: row["champion"] for row in on_thor["compared"]}
    assert compared["deviance"] == pytest.approx(deviance, 1e-4)
    assert [fold["deviance"] > 0 for fold in on_thor["folds"]] == [True, True]
    assert "<bdi>claims, lapsed</bdi>" in on_thor["page"]


def test_roxie_answers_for_the_target_of_each_request(site, on_thor):
    (path := site.cluster.folder / "targets.ecl").write_text(IMPORTS + QUERY)
    roxie.publish(site, path, "targets")
    first = on_thor["every"][0]
    policies = [{"x": first["x"], "years": years} for years in (first["years"], 0)]

    with closing(roxie.Client(site)) as client:
        claims, lapsed, cost = (
            client.ask("targets", policies=policies, wanted=wanted)["explained"]
            for wanted in ("", "lapsed", "cost")
        )
    for process in site.processes("dl-score"):
        process.kill()

    assert [own[0]["value"] for own in (claims, lapsed, cost)] == pytest.approx(
        first["outputs"], 1e-4
    )
    assert "expected an exposure above 0" in cost[1]["problem"]
    assert not lapsed[1].get("problem")
