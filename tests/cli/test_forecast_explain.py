"""The reasons for forecasts, from the command."""

import io

import numpy as np
import pandas as pd
import pytest

from series import shops

TRAIN = "train sales.csv --target sales --series shop --time day --horizon 7 --season 7 --out m"
FIELDS = ["offer", "noise", "visitors", "region", "area"]


def table(printed):
    return pd.read_csv(io.StringIO(printed))


def test_a_planted_promotion_is_found(command):
    rows, random = shops(24, 140), np.random.default_rng(1)
    rows["offer"] = random.choice(["none", "promotion"], len(rows), p=[0.8, 0.2])
    rows["sales"] += rows["unit"] * (rows["offer"] == "promotion")
    rows["noise"], rows["visitors"] = random.normal(size=(2, len(rows)))
    rows["region"], rows["area"] = np.where(rows["shop"] % 3, "north", "south"), rows["shop"]
    rows.loc[rows["day"] >= 133, "sales"] = np.nan
    rows.to_csv("sales.csv", index=False)
    command(f"{TRAIN} --known offer,noise --past visitors --fixed region,area --epochs 6")

    found = table(command("forecast m sales.csv --explain"))

    assert found.iloc[:, :5].equals(table(command("forecast m sales.csv")))
    effects = found[[f"{name}_effect" for name in FIELDS]].set_axis(FIELDS, axis=1)
    assert list(found["baseline"] + effects.sum(axis=1)) == pytest.approx(list(found["value"]))
    truth = found[["shop", "day"]].merge(rows)
    effects, is_on = effects.div(truth["unit"], axis=0), truth["offer"] == "promotion"
    assert effects["offer"][is_on].mean() == pytest.approx(1, abs=0.2)
    assert set(effects[is_on].abs().idxmax(axis=1)) == {"offer"}
    assert effects[~is_on].abs().mean().max() < 0.1
    assert ((found["baseline"] - truth["usual"]) / truth["unit"]).abs().mean() < 0.15
    assert list(effects["region"] != 0) == list(truth["region"] == "south")


def test_with_no_other_field_the_history_is_the_whole_reason(command):
    shops(3, 30).to_csv("sales.csv", index=False)
    command(f"{TRAIN} --mlp 4 --epochs 1")

    found = table(command("forecast m sales.csv --explain --prefix dl_"))

    assert list(found)[2:] == ["dl_value", "dl_low", "dl_high", "dl_baseline"]
    assert found["dl_baseline"].equals(found["dl_value"])
