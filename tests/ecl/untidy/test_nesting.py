"""What may depend on the row of a TRANSFORM or the pass of a LOOP, and what runs only once."""

import pytest

POINTS = """
pointRec := {REAL x; BOOLEAN y};
points := DATASET(200, TRANSFORM(pointRec, SELF.x := COUNTER, SELF.y := COUNTER > 120), DISTRIBUTED);
prepared(DATASET(pointRec) some) := Datasets.fromRecords(some, 'y');
"""


@pytest.fixture(scope="module")
def rounds(site):
    return site.run(
        POINTS
        + """
        further(Datasets.data_types.trainedModel earlier) :=
            model.fit(model.init(), prepared(points), startFrom := earlier, epochs := 1);
        trained := further(model.fit(model.mlp([4]), prepared(points), epochs := 1, threshold := 0.25));
        SEQUENTIAL(model.save(trained, '~tests::rounds'), OUTPUT(trained.threshold, NAMED('threshold')));"""
    )


def test_each_call_of_a_function_that_trains_trains_once(rounds):
    assert rounds.trainings == 2


@pytest.mark.parametrize(
    "target", ["thor", *(pytest.param(one, marks=pytest.mark.long) for one in ("hthor", "roxie"))]
)
def test_evaluate_may_depend_on_a_row_or_a_pass_and_sees_every_workers_rows(site, rounds, target):
    workunit = site.run(
        POINTS
        + """
        trained := model.load('~tests::rounds');
        ends := DATASET(4, TRANSFORM({REAL x}, SELF.x := 120 + 20 * COUNTER), DISTRIBUTED);
        OUTPUT(PROJECT(ends, TRANSFORM({UNSIGNED rowCount; REAL precision}, last := LEFT.x;
            SELF := model.evaluate(trained, prepared(points(x <= last)), threshold := 0))), NAMED('by_row'));
        OUTPUT(PROJECT(ends, TRANSFORM({UNSIGNED rowCount; REAL recall},
            SELF := model.evaluate(trained, prepared(points), threshold := IF(LEFT.x < 150, 0, 1)))), NAMED('by_option'));
        fewer(DATASET(pointRec) some) := FUNCTION
            scored := model.score(trained, some);
            RETURN PROJECT(scored(value > 0, x > 200 - model.evaluate(trained, prepared(some)).rowCount * 3 / 4), pointRec);
        END;
        OUTPUT(COUNT(LOOP(points, 2, fewer(ROWS(LEFT)))), NAMED('left'));""",
        target,
    )

    assert workunit["by_row"] == [
        {"rowcount": count, "precision": pytest.approx((count - 120) / count)}
        for count in (140, 160, 180, 200)
    ]
    assert workunit["by_option"] == [{"rowcount": 200, "recall": recall} for recall in (1, 0, 0, 0)]
    assert workunit["left"] == 113


def test_a_loaded_model_stays_the_same_when_its_name_is_saved_over(site, rounds):
    workunit = site.run(
        """old := model.load('~tests::rounds');
        SEQUENTIAL(model.save(model.withThreshold(old, 0.75), '~tests::rounds'),
                   OUTPUT(old.threshold, NAMED('threshold')));"""
    )

    assert workunit["threshold"] == rounds["threshold"] != 0.75
