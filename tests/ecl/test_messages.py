"""A failed job's message reaches the workunit alone, without the plugin's prefix or backtrace."""

import pytest

POINTS = """
points := DATASET(200, TRANSFORM({REAL8 x; BOOLEAN high},
                                 SELF.x := COUNTER % 17, SELF.high := COUNTER % 17 > 5), DISTRIBUTED);
prepared := Datasets.fromRecords(points, 'high');
trained := model.fit(model.mlp([4]), prepared, epochs := 1);
others := TABLE(points, {high, REAL8 z := x});
"""


@pytest.mark.parametrize(
    "target", ["thor", *(pytest.param(name, marks=pytest.mark.long) for name in ("hthor", "roxie"))]
)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("model.fit(model.mlp([4], ['rellu']), prepared).device", 'Did you mean "relu"?'),
        ("model.score(trained, others)", 'needs the field "x"'),
        ("model.evaluate(trained, Datasets.fromRecords(others, 'high'))", 'needs the field "x"'),
    ],
)
def test_an_error_comes_with_nothing_of_the_plugins(site, target, call, message):
    error = site.attempt(f"{POINTS} OUTPUT({call});", target).error

    assert message in error
    assert "pyembed" not in error
    assert "libpy3embed" not in error
