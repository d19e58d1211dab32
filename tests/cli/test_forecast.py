"""Forecasting from files."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from series import shops

TRAIN = "train sales.csv --target sales --series Shop --time Day --horizon 3 --mlp 4 --epochs 1"


@pytest.fixture
def table(tmp_path):
    rows = shops(3, 40)[["shop", "day", "sales"]].rename(columns={"shop": "Shop", "day": "Day"})
    rows["Shop"] = rows["Shop"].map({0: "007", 1: "NA", 2: "=7"})
    rows["Day"] = pd.Timestamp("2024-01-20") + pd.to_timedelta(rows["Day"], "D")
    rows["sales"] = (rows["sales"] * 1e6).round(1)
    rows.to_csv(tmp_path / "sales.csv", index=False)
    return rows


def test_forecasts_have_the_series_and_the_time_under_their_own_names(command, table):
    command(f"{TRAIN} --out m")

    header, *lines = command("forecast m sales.csv").splitlines()

    assert header == '"Shop","Day","value","low","high"'
    assert [line.rsplit(",", 3)[0] for line in lines] == [
        f'"{shop}","{day}"'
        for shop in ("007", "'=7", "NA")
        for day in ("2024-02-29", "2024-03-01", "2024-03-02")
    ]
    assert json.loads(command("evaluate m sales.csv --json"))["rows"] == 3


def test_a_starting_model_supplies_the_series_and_the_time(command, table):
    command(f"{TRAIN} --out m")

    command("train sales.csv --start-from m --epochs 1 --out n")

    assert len(command("forecast n sales.csv").splitlines()) == 1 + 3 * 3


def test_a_spreadsheets_file_gives_the_same_forecasts(command, table):
    untidy = table.sample(frac=1, random_state=0).assign(note=["1", "n/a", "x"] * 40)
    untidy.to_csv("untidy.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    command(f"{TRAIN} --out m")
    command(f"{TRAIN.replace('sales.csv', 'untidy.csv')} --out n")

    assert command("forecast n untidy.csv") == command("forecast m sales.csv")


@pytest.mark.parametrize(
    "line",
    [
        "score m sales.csv",
        "lift m sales.csv",
        "evaluate m sales.csv --by Shop",
        "drift m sales.csv",
    ],
)
def test_commands_for_rows_refuse_a_model_of_series(command, table, line):
    command(f"{TRAIN} --out m")

    assert re.search(r"for series|forecasts series", command(line, status=1))


def test_models_of_one_horizon_are_compared_series_by_series(command, table):
    pd.concat([table, table[:1].assign(Shop="new")]).to_csv("more.csv", index=False)
    command(f"{TRAIN} --out m")
    command(f"{TRAIN} --seed 1 --out n")
    command(f"{TRAIN} --horizon 4 --out longer")

    compared, *_ = json.loads(command("compare m n more.csv --json"))["metrics"]

    each = (json.loads(command(f"evaluate {name} sales.csv --json"))["mase"] for name in "mn")
    assert [compared["champion"], compared["challenger"]] == pytest.approx(list(each), 1e-5)
    assert "horizons or their seasons differ" in command("compare m longer sales.csv", status=1)


def test_the_report_draws_each_series_beside_the_backtests_figures(command, table):
    table.replace({"007": "<script>"}).to_csv("sales.csv", index=False)
    command(f"{TRAIN} --out m")

    command("report m sales.csv --out page.html")

    page, metrics = (
        Path("page.html").read_text(),
        json.loads(command("evaluate m sales.csv --json")),
    )
    assert sorted(re.findall('alt="The forecast of (.*?)"', page)) == ["&lt;script&gt;", "=7", "NA"]
    assert f"<b>{metrics['mase']:#.4g}</b>MASE" in page
    assert f"baseline {metrics['naive_mase']:#.4g}" in page


def test_the_manuals_commands_run(command, table):
    manual = (Path(__file__).parents[2] / "docs/forecasting.md").read_text()

    *_, printed = map(command, re.findall(r"^\$ hpcc-dl (.*)", manual, re.M))

    assert len(printed.splitlines()) == 1 + 3 * 14
