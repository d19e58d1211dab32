"""A model of pairs, on two of Thor's workers and on Roxie."""

from contextlib import closing

import pytest

from ecl.harness import roxie
from ecl.harness.workunits import IMPORTS

FIRM = "firmRec := {UTF8 name; UNSIGNED4 founded};\n"
ON_THOR = """
firmRec firm(UNSIGNED n, UTF8 ending) := TRANSFORM
    SELF.name := U8'Café ' + (UTF8)(STRING)(HASH32(n) % 9973) + ending;
    SELF.founded := 19500101 + n % 60 * 10000 + n % 12 * 100 + n % 28;
END;
labelled := DATASET(600, TRANSFORM({UNSIGNED id; firmRec a; firmRec b; BOOLEAN match},
    SELF.id := COUNTER, SELF.match := COUNTER % 5 = 0, SELF.a := ROW(firm(COUNTER, U8'')),
    SELF.b := ROW(firm(IF(SELF.match, COUNTER, HASH32(COUNTER)), IF(COUNTER % 2 = 0, U8' LTD', U8'')))), DISTRIBUTED);
prepared := Datasets.pairs(labelled, 'match', 'A.', 'b.', exclude := 'id');
trained := model.fit(model.init(), prepared, epochs := 4, workers := 2);
model.save(trained, '~pairs::model');
OUTPUT(Datasets.describe(prepared), NAMED('described'));
OUTPUT(model.evaluate(trained, prepared), NAMED('evaluation'));
OUTPUT(SORT(model.score(trained, labelled), id), ALL, NAMED('scored'));
turned := PROJECT(labelled, TRANSFORM(RECORDOF(labelled), SELF.a := LEFT.b, SELF.b := LEFT.a, SELF := LEFT));
OUTPUT(SORT(model.score(trained, turned), id), {value}, ALL, NAMED('turned'));
OUTPUT(model.drift(trained, labelled), NAMED('drift'));
"""
QUERY = """
asked := DATASET([], {firmRec a; firmRec b}) : STORED('asked', FEW);
OUTPUT(model.explain(model.serve('~pairs::model'), asked, seconds := 120), NAMED('explained'));
"""


@pytest.fixture(scope="module")
def on_thor(site):
    return site.run(FIRM + ON_THOR)


def test_two_workers_learn_pairs_of_nested_records(on_thor):
    roles = [row["role"] for row in on_thor["described"]]

    assert roles[1:5] == ["paired text", "paired date"] * 2
    assert on_thor["evaluation"][0]["f1"] > 0.97
    assert [row["value"] for row in on_thor["turned"]] == pytest.approx(
        [row["value"] for row in on_thor["scored"]], abs=1e-6
    )
    assert {"a.founded", "b.founded"} <= {row["field"] for row in on_thor["drift"]}


def test_roxie_says_which_fields_agreed(site, on_thor):
    (path := site.cluster.folder / "pairs.ecl").write_text(IMPORTS + FIRM + QUERY)
    roxie.publish(site, path, "pairs")
    firm = {"name": "Café 4821", "founded": 19810327}
    others = [firm | {"name": "CAFE 4821 ltd"}, firm | {"name": "Café 77"}, {}]

    with closing(roxie.Client(site)) as client:
        same, renamed, empty = client.ask("pairs", asked=[{"a": firm, "b": b} for b in others])[
            "explained"
        ]
    for process in site.processes("dl-score"):
        process.kill()

    assert [same["prediction"], empty["prediction"]] == ["true", "false"]
    agreed = {reason["field"]: reason["effect"] > 0 for reason in renamed["reasons"]["Row"]}
    assert agreed == {"name": False, "founded": True}
