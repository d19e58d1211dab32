"""model.interval on Thor and Roxie, on rows whose noise is known."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from ecl.harness import roxie
from ecl.harness.workunits import CHECKOUT, IMPORTS

POINTS = """
pointRec := {UNSIGNED id; REAL8 x; REAL8 y; REAL8 z; UTF8 side};
luck(UNSIGNED n, STRING salt) := (HASH64(n, salt) >> 8) % 2001 / 1000 - 1;
points := DATASET(3000, TRANSFORM(pointRec,
    SELF.id := COUNTER, SELF.x := COUNTER % 101 / 100, SELF.y := 10 * SELF.x + luck(COUNTER, 'y'),
    SELF.z := 500 + 100 * luck(COUNTER, 'zed'),
    SELF.side := IF(SELF.x + luck(COUNTER, 'side') / 2 > 0.5, U8'"right" 😀', U8'left, é')), DISTRIBUTED);
"""
ON_THOR = """
fitted(DATASET(Datasets.data_types.np) prepared) :=
    model.fit(model.mlp([16], dropout := 0), prepared, epochs := 10, learningRate := 0.02,
              validationShare := 0.4, workers := 2);
numbers := fitted(Datasets.fromRecords(points(id <= 2000), 'y, z', features := 'x'));
sides := fitted(Datasets.fromRecords(points(id <= 2000), 'z, side', features := 'x'));
model.save(numbers, '~intervals::numbers');
OUTPUT(model.interval(numbers, points(id > 2000), 0.8), ALL, NAMED('ranges'));
OUTPUT(model.interval(sides, points(id > 2000), 0.95, prefix := 'dl_', target := 'side'), ALL, NAMED('sets'));
"""
QUERY = """
points := DATASET([], {REAL8 x}) : STORED('points', FEW);
REAL8 coverage := 0.8 : STORED('coverage');
infinite := PROJECT(points, TRANSFORM({REAL8 x}, SELF.x := IF(LEFT.x < 0, NOFOLD(1.0e300) * 1.0e300, LEFT.x)));
OUTPUT(model.interval(model.serve('~intervals::numbers'), infinite, coverage, badRows := 'keep', seconds := 60),
       NAMED('ranges'));
"""


@pytest.fixture(scope="module")
def on_thor(site):
    return site.run(POINTS + ON_THOR)


def test_each_number_is_covered_by_a_range_as_wide_as_its_noise(on_thor):
    rows = pa.Table.from_pylist(on_thor["ranges"]).to_pydict()
    truth, lows, highs = np.column_stack([rows["y"], rows["z"]]), rows["lows"], rows["highs"]

    assert ((lows <= truth) & (truth <= highs)).mean(0) == pytest.approx(0.8, abs=0.05)
    assert np.subtract(highs, lows).mean(0) == pytest.approx([1.6, 160], rel=0.1)
    assert (rows["low"], rows["high"]) == ([own[0] for own in lows], [own[0] for own in highs])


def test_a_classifier_abstains_between_its_classes(on_thor):
    rows = on_thor["sets"]

    assert np.mean([r["side"] in r["dl_classes"] for r in rows]) == pytest.approx(0.95, abs=0.03)
    assert {len(r["dl_classes"]) for r in rows if abs(r["x"] - 0.5) < 0.1} == {2}
    assert {tuple(r["dl_classes"]) for r in rows if r["x"] > 0.95} == {('"right" 😀',)}


def test_roxie_answers_as_thor_does_at_the_coverage_of_each_request(site, on_thor):
    (path := site.cluster.folder / "ranges.ecl").write_text(IMPORTS + QUERY)
    roxie.publish(site, path, "ranges")
    first = on_thor["ranges"][0]
    points = [{"x": first["x"]}, {"x": -1}]

    with closing(roxie.Client(site)) as client:
        good, bad = client.ask("ranges", points=points)["ranges"]
        wider, _ = client.ask("ranges", points=points, coverage=0.99)["ranges"]
        refusals = [client.ask("ranges", points=points, coverage=c).error for c in (90, 0, 0.9999)]
    for process in site.processes("dl-score"):
        process.kill()

    assert (good["low"], good["high"]) == pytest.approx((first["low"], first["high"]), abs=1e-4)
    assert wider["low"] < good["low"] < good["high"] < wider["high"]
    assert "expected a finite" in bad["problem"]
    assert all("above 0 and below 1" in error for error in refusals[:2])
    assert "needs 19,999 validation rows" in refusals[2]


def test_the_example_covers_each_district_with_a_width_of_its_own(site):
    workunit = site.run(CHECKOUT / "examples/intervals.ecl")

    harbour, old_town, _ = districts = workunit["by_district"]
    assert workunit["overall"][0]["coverage"] == pytest.approx(0.9, abs=0.03)
    assert [row["coverage"] for row in districts] == pytest.approx([0.9] * 3, abs=0.07)
    assert old_town["width"] / harbour["width"] == pytest.approx(4, rel=0.25)
