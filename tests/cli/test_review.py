"""evaluate --by, lift, best-threshold and compare, as a user runs them."""

import json
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics

from hpcc_dl.cli.main import main
from hpcc_dl.models.model import to_bytes
from reviewing import customers, model_of, values

TABLE = customers(500)
MANUAL = Path(__file__).parents[2] / "docs" / "evaluating.md"


@pytest.fixture
def run(command):
    pd.DataFrame(TABLE).to_csv("test.csv", index=False)
    Path("churn.model").write_bytes(to_bytes(model_of("churned")))
    Path("new.model").write_bytes(to_bytes(model_of("churned", "usage, calls, region")))
    return command


def test_the_manual_s_commands_print_tables(run):
    lines = re.findall(r"^\$ hpcc-dl (.*)", MANUAL.read_text(), re.MULTILINE)

    printed = {line.split()[0]: run(line) for line in lines}

    assert re.search(rf"^west +{(TABLE['region'] == 'west').sum()} ", printed["evaluate"], re.M)
    assert re.search(r"^10 +50 .*\n\nks .*\ngini ", printed["lift"], re.M)
    assert printed["best-threshold"].startswith("threshold ")
    assert re.search(r"^roc_auc( +0\.\d+){2} ", printed["compare"], re.M)


def test_each_gives_json_and_takes_a_weight(run):
    value, truth = values(model_of("churned"), TABLE), TABLE["churned"]
    area = metrics.roc_auc_score(truth, value, sample_weight=TABLE["share"])

    def found(line):
        return json.loads(run(f"{line} test.csv --weight share --json"))

    monthly, best = found("evaluate --by joined churn.model"), found("best-threshold churn.model")
    assert [row["segment"] for row in monthly["segments"]] == [f"2023-{n:02}" for n in range(1, 13)]
    assert monthly["roc_auc"] == pytest.approx(area)
    assert found("lift churn.model")["gini"] == pytest.approx(2 * area - 1)
    assert found(f"evaluate --threshold {best['threshold']} churn.model")["f1"] == pytest.approx(
        best["f1"]
    )
    compared = {row["metric"]: row for row in found("compare churn.model new.model")["metrics"]}
    assert compared["roc_auc"]["champion"] == pytest.approx(area)


@pytest.mark.parametrize(
    "line", ["evaluate --by region churn.model", "compare churn.model new.model"]
)
def test_a_pipe_serves_where_the_rows_are_read_twice(run, line):
    Path("few.csv").write_text("".join(Path("test.csv").read_text().splitlines(True)[:100]))
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(Path("few.csv").read_bytes())

    with os.fdopen(reading):
        assert run(f"{line} /dev/fd/{reading} --format csv") == run(f"{line} few.csv")


def test_dates_in_doubt_are_refused_though_the_model_does_not_read_them(run):
    seen = [f"0{n % 9 + 1}/0{n % 7 + 1}/2024" for n in range(500)]
    pd.DataFrame(TABLE | {"seen": seen}).to_csv("test.csv", index=False)

    assert "--date-order" in run("evaluate churn.model test.csv --by seen", 1)
    found = json.loads(run("evaluate churn.model test.csv --by seen --date-order dmy --json"))
    assert found["segments"][-1]["segment"] == "2024-07"


def test_a_role_makes_codes_of_a_column_that_is_mostly_numbers(run):
    codes = [str(n % 20) for n in range(499)] + ["5A"]
    pd.DataFrame(TABLE | {"code": codes}).to_csv("test.csv", index=False)

    assert "a role of category" in run("evaluate churn.model test.csv --by code", 1)
    assert "expected --by too" in run("evaluate churn.model test.csv --roles code:category", 1)
    found = json.loads(run("evaluate churn.model test.csv --by code --roles code:category --json"))
    assert {row["segment"]: row["rows"] for row in found["segments"]} == Counter(codes)


def test_a_value_cannot_break_the_table_or_act_on_the_terminal(run):
    pd.DataFrame(TABLE | {"it": ["a\nb", "\x1b[2Jé"] * 250}).to_csv("test.csv", index=False)

    lines = run("evaluate churn.model test.csv --by it").splitlines()

    assert [line.split()[0] for line in lines[-2:]] == [r"\x1b[2Jé", r"a\nb"]


def test_values_that_are_not_listed_are_warned_of(run, capsys):
    main(shlex.split("evaluate churn.model test.csv --by region --most 1"))

    assert 'in the segment "(other)"' in capsys.readouterr().err
    assert "by: expected a field" in run("evaluate churn.model test.csv --most 1", 1)
