"""Forecasting from ECL: the example on Thor, and a saved model in a Roxie query."""

from contextlib import closing

import pytest

from ecl.harness import roxie
from ecl.harness.workunits import CHECKOUT, IMPORTS

# Each series rises by its own `rate` a month. There are enough of them for both workers.
MONTHS = """
monthRec := {STRING region; UNSIGNED1 rate; UNSIGNED4 month; DECIMAL9_2 amount; STRING note};
months := DATASET(140 * 24, TRANSFORM(monthRec,
    SELF.region := IF(COUNTER % 140 < 70, 'north', 'south'), SELF.rate := 1 + COUNTER % 70,
    SELF.month := 202201 + (COUNTER - 1) DIV 140 DIV 12 * 100 + (COUNTER - 1) DIV 140 % 12,
    SELF.amount := SELF.rate * (100 + (COUNTER - 1) DIV 140), SELF.note := 'unused'), DISTRIBUTED);
prepared := Datasets.series(months, 'amount', 'month', 'region, rate', 3, fixed := 'region');
"""
QUERY = """
history := DATASET([], {STRING region; UNSIGNED1 rate; UNSIGNED4 month; REAL amount}) : STORED('history');
OUTPUT(model.forecast(model.serve('~models::rising'), history), NAMED('forecasts'));
"""


def test_the_example_forecasts_the_weekly_peak_and_the_promotions(site):
    workunit = site.run(CHECKOUT / "examples/forecasting.ecl")

    (backtest,) = workunit["backtest"]
    assert backtest["mase"] < 0.6 * backtest["naivemase"]
    assert backtest["rowcount"] == 20
    rows = workunit["forecasts"]
    assert len(rows) == 20 * 14
    assert [row["time"] for row in rows[:14]] == list(range(20240701, 20240715))
    for row in rows:
        size = 10 * 1.5 ** (int(row["series"].split()[1]) - 1)
        is_saturday = row["time"] in (20240706, 20240713)
        assert 0.9 < row["value"] / size - 0.6 * is_saturday < 1.8
        assert row["low"] <= row["value"] <= row["high"]


def test_two_workers_train_a_model_that_roxie_serves(site):
    workunit = site.run(
        MONTHS
        + """
        trained := model.fit(model.mlp([32], dropout := 0), prepared, workers := 2, epochs := 6);
        OUTPUT(trained.workers, NAMED('workers'));
        OUTPUT(SORT(model.forecast(trained, prepared), series, step), NAMED('forecasts'), ALL);
        OUTPUT(model.report(trained, prepared), NAMED('report'));
        model.save(trained, '~models::rising');
        """
    )
    assert [worker["rowcount"] > 0 for worker in workunit["workers"]] == [True, True]
    assert "3 steps of 140 series" in workunit["report"]
    assert workunit["report"].count('alt="The forecast of') == 9
    rows = workunit["forecasts"]
    assert len(rows) == 140 * 3
    for row in rows:
        rate = int(row["series"].split(", ")[1])
        assert row["time"] == 202400 + row["step"]
        assert row["value"] / rate == pytest.approx(123 + row["step"], abs=5)

    (program := site.cluster.folder / "rising.ecl").write_text(IMPORTS + QUERY)
    roxie.publish(site, program, "rising")
    history = [
        {
            "region": "north",
            "rate": rate,
            "month": 202201 + n // 12 * 100 + n % 12,
            "amount": rate * (100 + n),
        }
        for n in reversed(range(24))
        for rate in (1, 10)
    ]
    with closing(roxie.Client(site)) as client:
        served = client.ask("rising", history=history)["forecasts"]
    assert [row["series"] for row in served] == [row["series"] for row in rows[:6]]
    assert [row["value"] for row in served] == pytest.approx(
        [row["value"] for row in rows[:6]], 1e-5
    )


def test_hthor_forecasts_a_lone_series_of_business_days(site):
    workunit = site.run(
        """
        IMPORT Std;
        days := DATASET(84, TRANSFORM({STRING10 day; INTEGER4 calls},
            SELF.day := Std.Date.DateToString(Std.Date.AdjustDate(20231231, 0, 0, COUNTER), '%d/%m/%Y'),
            SELF.calls := CHOOSE(COUNTER % 7, 50, 40, 30, 20, 10, 0)))(calls > 0);
        history := Datasets.series(days, 'calls', 'day', horizon := 2);
        trained := model.fit(model.mlp([4]), history, epochs := 1);
        OUTPUT(model.forecast(trained, history), NAMED('prepared'));
        OUTPUT(model.forecast(trained, days), NAMED('plain'));
        """,
        "hthor",
    )

    assert workunit["plain"] == workunit["prepared"]
    assert [row["time"] for row in workunit["plain"]] == ["2024-03-25", "2024-03-26"]
    assert [row["value"] for row in workunit["plain"]] == pytest.approx([50, 40], abs=1)


@pytest.mark.long
def test_chronos_forecasts_a_lone_series_of_written_dates(site):
    folder = pytest.importorskip("huggingface_hub").snapshot_download("amazon/chronos-bolt-tiny")

    rows = site.run(
        f"""
        IMPORT Std;
        dayRec := {{{{STRING10 written}} stamp; UNSIGNED4 visits}};
        days := DATASET(140, TRANSFORM(dayRec,
            SELF.stamp.written := Std.Date.DateToString(Std.Date.AdjustDate(20231231, 0, 0, 141 - COUNTER)),
            SELF.visits := 100 + 10 * ((141 - COUNTER) % 7)), DISTRIBUTED);
        history := Datasets.series(days, 'visits', 'stamp.written', horizon := 2);
        OUTPUT(model.forecast(model.fit(model.pretrained('{folder}'), history), history), NAMED('forecasts'));
        """
    )["forecasts"]

    assert [row["time"] for row in rows] == ["2024-05-20", "2024-05-21"]
    assert [row["value"] for row in rows] == pytest.approx([110, 120], abs=5)
