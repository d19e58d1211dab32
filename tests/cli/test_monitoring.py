"""The commands drift and inspect, on models that each kind of training makes."""

import json

import numpy as np
import pandas as pd
import pytest

QUICK = "--mlp 4 --epochs 2 --learning-rate 0.05"


def customers(rows, seed):
    random = np.random.default_rng(seed)
    bill = random.normal(60, 15, rows).round(2)
    return pd.DataFrame(
        {
            "bill": bill,
            "calls": random.poisson(3, rows),
            "plan": random.choice(["basic", "plus"], rows),
            "joined": np.datetime64("2023-01-01") + random.integers(0, 365, rows),
            "years": random.uniform(0.1, 1, rows).round(2),
            "left": np.where(bill + random.normal(0, 10, rows) > 70, "yes", "no"),
        }
    )


@pytest.fixture
def alarms(command):
    customers(600, 0).to_csv("old.csv", index=False)

    def of(rows, **saving):
        rows.to_csv("new.csv", index=False, **saving)
        found = json.loads(command("drift m new.csv --json"))
        assert found["rows"] == len(rows)
        return [row["field"] for row in found["fields"] if row["drifted"]]

    return of


@pytest.mark.parametrize(
    "training",
    [
        "tune old.csv --target left --choice hidden 2 4 --trials 2 --epochs 2 --learning-rate 0.05",
        f"train old.csv --target left --validation old.csv --hold stream {QUICK}",
        pytest.param("train old.csv --target left", marks=pytest.mark.long),  # which trains twice
    ],
)
def test_each_kind_of_training_leaves_summaries_and_a_fingerprint(command, alarms, training):
    command(f"{training} --out m")
    command(f"train old.csv --target left {QUICK} --out plain")
    later = customers(2_000, 1).drop(columns="left")

    assert alarms(later.assign(calls=later.calls + 2)) == ["calls"]
    assert alarms(later) == []
    assert not json.loads(command("drift m new.csv --json"))["drifted"]
    assert alarms(later.assign(bill=later.bill + 40)) == ["bill"]
    prediction = json.loads(command("drift m new.csv --json"))["prediction"]
    assert prediction["drifted"]
    assert prediction["stability_index"] > 1
    ours, plain = (json.loads(command(f"inspect {name} --json")) for name in ("m", "plain"))
    assert (ours["rows"], ours["fingerprint"]) == (600, plain["fingerprint"])


def test_a_file_is_not_refused_for_what_drift_is_to_report(command, alarms):
    command(f"train old.csv --target left {QUICK} --out m")
    later = customers(300, 1)

    assert alarms(later, sep=";", decimal=",") == []
    assert alarms(later.assign(plan="gold")) == ["plan"]
    assert alarms(later.assign(plan=7)) == ["plan"]
    assert alarms(later.assign(bill=later.bill * 1e6)) == ["bill"]
    assert alarms(later.assign(joined="1950-01-01")) == ["joined"]
    assert alarms(later.assign(joined="2031-01-01")) == []
    for field in ("bill", "plan", "joined"):
        assert alarms(later.assign(**{field: None})) == alarms(later.drop(columns=field)) == [field]
    header, *lines = command("drift m new.csv").splitlines()
    (line,) = (line for line in lines if "joined" in line)
    assert header.split()[:4] == ["field", "drifted", "stability_index", "missing_share"]
    assert line.split()[:2] + line.split()[3:5] == ["joined", "YES", "100.0%", "(0.0%)"]


def test_an_exposure_is_watched_and_named(command, alarms):
    command(f"train old.csv --target calls --exposure years {QUICK} --out m")
    later = customers(300, 1)

    assert alarms(later.assign(years=later.years * 12)) == ["years"]
    assert {"field": "years", "role": "exposure"} in json.loads(command("inspect m --json"))[
        "fields"
    ]


def test_an_imported_model_says_that_it_has_no_summaries(command, alarms):
    command(f"train old.csv --target left {QUICK} --out trained")
    command("export trained --out m.keras")
    command("import m.keras --out m")

    assert "as it was imported" in command("drift m old.csv", 1)
    assert json.loads(command("inspect m --json"))["fingerprint"] is None
