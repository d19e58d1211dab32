"""model.explain on series."""

import pytest

# A promotion adds 50 to sales of about 100. There are enough shops for both workers.
PROGRAM = """
saleRec := {UNSIGNED2 shop; UNSIGNED2 day; BOOLEAN promotion; UNSIGNED1 noise; REAL8 sales};
sales := DATASET(70 * 64, TRANSFORM(saleRec,
    SELF.shop := COUNTER % 70, SELF.day := (COUNTER - 1) DIV 70,
    SELF.promotion := HASH32(COUNTER, 'promotion') % 5 = 0, SELF.noise := HASH32(COUNTER, 'noise') % 9,
    SELF.sales := IF(SELF.day >= 60, -1, 95 + IF(SELF.promotion, 50, 0) + HASH32(COUNTER) % 11)), DISTRIBUTED);
history := Datasets.series(sales, 'sales', 'day', 'shop', 4, known := 'noise, promotion', unknown := 'sales: -1');
trained := model.fit(model.init(), history, epochs := 6);
OUTPUT(SORT(model.explain(trained, history, most := 2), (UNSIGNED)series, step), NAMED('explained'), ALL);
OUTPUT(SORT(sales(day >= 60), shop, day), NAMED('coming'), ALL);
"""


def test_a_planted_promotion_is_found_on_thor(site):
    workunit = site.run(PROGRAM)

    lifts = []
    for row, coming in zip(workunit["explained"], workunit["coming"], strict=True):
        effects = {reason["field"]: reason["effect"] for reason in row["reasons"]}
        assert row["time"] == coming["day"]
        assert row["baseline"] + sum(effects.values()) == pytest.approx(row["value"])
        if coming["promotion"]:
            assert next(iter(effects)) == "promotion"
            lifts.append(effects["promotion"])
    assert sum(lifts) / len(lifts) == pytest.approx(50, abs=10)
