"""model.evaluate and model.report on each engine, wherever the rows lie."""

import re

import numpy as np
import pytest
from sklearn import metrics

TRAINING = """
layout := {UNSIGNED4 id, REAL8 size, REAL8 noise, UNSIGNED1 weight, BOOLEAN isLarge};
made := DATASET(300, TRANSFORM(layout,
    SELF.id := COUNTER, SELF.size := COUNTER / 300, SELF.noise := HASH32(COUNTER) % 100,
    SELF.weight := COUNTER % 3, SELF.isLarge := COUNTER + HASH32(COUNTER, 1) % 200 > 250));
OUTPUT(made, , '~measuring::rows', OVERWRITE);
prepared := Datasets.fromRecords(made, 'isLarge', features := 'size, noise');
model.save(model.fit(model.mlp([4]), prepared, epochs := 5, learningRate := 0.1), '~measuring::model');
"""
# The file's rows all lie on the first worker. Forty rows are too few to be shared.
MEASURING = """
layout := {UNSIGNED4 id, REAL8 size, REAL8 noise, UNSIGNED1 weight, BOOLEAN isLarge};
every := DATASET('~measuring::rows', layout, THOR);
trained := model.load('~measuring::model');
prepared(DATASET(layout) some) := Datasets.fromRecords(some, 'isLarge', weight := 'weight');
figures(DATASET(layout) some) := FUNCTION
    found := model.evaluate(trained, prepared(some));
    RETURN DATASET([{found.rowCount, found.rocAuc, found.prAuc, found.accuracy}],
                   {UNSIGNED n, REAL roc, REAL pr, REAL accuracy});
END;
OUTPUT(figures(every), NAMED('every'));
OUTPUT(figures(DISTRIBUTE(every(id BETWEEN 121 AND 160), 1)), NAMED('few'));
OUTPUT(model.report(trained, prepared(every)), NAMED('page'));
OUTPUT(SORT(TABLE(model.score(trained, every), {id, weight, isLarge, value}), id), ALL, NAMED('scored'));
"""


@pytest.fixture(scope="module")
def on_thor(site):
    site.run(TRAINING)
    return site.run(MEASURING)


def assert_exact(workunit):
    for name, rows in (("every", workunit["scored"]), ("few", workunit["scored"][120:160])):
        truth, value, weight = (
            np.array([row[key] for row in rows]) for key in ("islarge", "value", "weight")
        )
        assert workunit[name] == [
            {
                "n": len(rows),
                "roc": pytest.approx(metrics.roc_auc_score(truth, value, sample_weight=weight)),
                "pr": pytest.approx(
                    metrics.average_precision_score(truth, value, sample_weight=weight)
                ),
                "accuracy": pytest.approx(np.average(truth == (value >= 0.5), weights=weight)),
            }
        ]


def test_thor_s_figures_are_exact_also_when_a_worker_has_no_rows(on_thor):
    assert_exact(on_thor)


@pytest.mark.parametrize("target", ["hthor", pytest.param("roxie", marks=pytest.mark.long)])
def test_one_worker_gives_the_figures_and_the_page_of_two(site, on_thor, target):
    workunit = site.run(MEASURING, target)

    assert_exact(workunit)
    assert "On 300 rows." in workunit["page"]
    assert workunit["page"] == on_thor["page"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("rows", "error"),
    [
        (
            "PROJECT(every, TRANSFORM(layout, SELF.size := IF(LEFT.id = 100, NOFOLD(1.0e300) * 1.0e300, 1), SELF := LEFT))",
            'Field "size", row 100: expected a finite',
        ),
        ("every(id = 0)", "no rows to evaluate"),
        ("PROJECT(every, TRANSFORM(layout, SELF.weight := 0, SELF := LEFT))", "a weight of 0"),
        (
            "PROJECT(every, TRANSFORM(layout, SELF.noise := 1000000, SELF := LEFT))",
            'Field "noise": .* 100% are unlike',
        ),
    ],
)
def test_a_fault_in_one_worker_s_rows_or_in_them_all_is_refused(site, on_thor, rows, error):
    program = MEASURING.partition("OUTPUT")[0] + f"OUTPUT(figures({rows}));"

    assert re.search(error, site.attempt(program).error)
