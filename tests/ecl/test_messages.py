"""A failed job's message reaches the workunit alone, without the plugin's prefix or backtrace."""

import pytest

POINTS = """
points := DATASET(200, TRANSFORM({REAL8 x; BOOLEAN high},
                                 SELF.x := COUNTER % 17, SELF.high := COUNTER % 17 > 5), DISTRIBUTED);
prepared := Datasets.fromRecords(points, 'high');
trained := model.fit(model.mlp([4]), prepared, epochs := 1);
others := TABLE(points, {high, REAL8 z := x});
"""
HIDING = """
IMPORT Python3;
hide(BOOLEAN isHidden) := EMBED(Python3)
    import sys, hpcc_dl
    if isHidden:
        import hpcc_dl.embed
    sys.modules['hpcc_dl.embed'] = None if isHidden else hpcc_dl.embed
ENDEMBED;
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


@pytest.mark.long
def test_a_node_without_the_runtime_says_only_that_as_it_saves_or_serves(site):
    def run(target, *actions):
        return site.attempt(f"{HIDING} {POINTS} SEQUENTIAL({', '.join(actions)});", target)

    # On Thor, the actions run in a process of the workunit's own, which also commits the save.
    saving = run("thor", "hide(TRUE)", "model.save(trained, '~tests::hidden')")
    site.run(f"{POINTS} model.save(trained, '~tests::hidden');", "hthor")
    try:
        assert not run("roxie", "hide(TRUE)").failed
        serving = run("roxie", "OUTPUT(model.serve('~tests::hidden').task)")
    finally:
        run("roxie", "hide(FALSE)")

    for error in (saving.error, serving.error):
        assert "The DeepLearning runtime is not installed on this node." in error
        assert "pyembed" not in error
