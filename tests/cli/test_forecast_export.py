"""ONNX Runtime gives the command's forecasts, from the exported file and its legend alone."""

import io
import json

import numpy as np
import pandas as pd
import pytest

onnxruntime = pytest.importorskip("onnxruntime")

TRAIN = "train sales.csv --target sales --series shop --time day --horizon 5 --epochs 2 --out m"
FIELDS = "--known price,offer,same --past visitors,sky --fixed area,region"
MODULE = """
from torch import nn
def build(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.Tanh(), nn.Linear(8, 15))
"""


def untidy(times):
    """Series of every awkward kind. The last five times are yet to come."""
    random, count = np.random.default_rng(0), len(times)
    wave = 3 + np.sin(np.arange(count) * 2 * np.pi / 7) + random.normal(0, 0.2, count)
    is_late = np.arange(count) >= count - 6
    kinds = {
        "plain": wave,
        "tiny": wave * 1e-7,
        "high": wave + 1e9,
        "signed": wave - 3,
        "sparse": np.where(random.random(count) < 0.1, 2, 0),
        "zeros": wave * 0,
        "constant": wave * 0 + 7,
        "blanks": np.where((random.random(count) < 0.3) & ~is_late, np.nan, wave),
        "gaps": wave,
        "short": wave,
        "single": wave,
    }
    firsts, parts = {"short": count - 9, "single": count - 6}, []
    for number, (shop, sales) in enumerate(kinds.items()):
        rows = pd.DataFrame({"shop": shop, "day": times, "sales": sales.astype(float)})
        rows.loc[count - 5 :, "sales"] = np.nan
        rows["price"] = random.lognormal(3, 1, count)
        rows["offer"] = random.choice(["none", "half", "free"], count)
        rows["visitors"] = np.where(random.random(count) < 0.2, np.nan, 1e9 + wave)
        rows["sky"], rows["same"] = random.choice(["sun", "rain"], count), "always"
        rows["area"], rows["region"] = number**2 or np.nan, "NSE"[number % 3]
        is_kept = (random.random(count) < 0.6) | is_late | (shop != "gaps")
        parts.append(rows[is_kept].loc[firsts.get(shop, 0) :])
    return pd.concat(parts)


def as_the_legend_says(legend, rows, times):
    lookback, given = legend["inputs"][0]["shape"][0], {}
    steps = [*[None] * lookback, *times][-lookback - legend["outputs"]["horizon"] :]
    for each in legend["inputs"]:
        column = rows[each["field"]]
        if "vocabulary" in each:
            column = column.map({label: n for n, label in enumerate(each["vocabulary"], 1)})
        table = rows.assign(given=column).pivot(index="shop", columns="day", values="given")
        if each["role"] == "time":
            values = np.full(len(table), steps[lookback].timestamp())
        elif each["role"] == "fixed":
            values = table[times[-1]]
        else:
            values = table.reindex(columns=steps[: each["shape"][0]])
        given[each["name"]] = np.array(values, each["dtype"])
    return given


def exported(command, flags, times):
    (rows := untidy(times)).to_csv("sales.csv", index=False)
    command(f"{TRAIN} {flags}")
    command("export m --out m.onnx --allow-code")
    session = onnxruntime.InferenceSession("m.onnx")
    legend = json.loads(session.get_modelmeta().custom_metadata_map["hpcc_dl"])
    return session, legend, as_the_legend_says(legend, rows, times)


@pytest.mark.parametrize(
    ("flags", "times"),
    [
        (FIELDS, pd.date_range("2024-01-01", periods=70)),
        ("--mlp 8", range(60)),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("--mlp 8 --past sky", pd.date_range("2019-01-01", periods=60, freq="MS")),
                ("--mlp 8 --fixed area", pd.date_range("2024-01-01", periods=70, freq="B")),
                ("--mlp 8 --known price", pd.date_range("2024-01-01", periods=120, freq="h")),
                ("--custom module.py --allow-code", range(60)),
            ]
        ),
    ],
)
def test_onnx_runtime_gives_the_commands_forecasts(command, tmp_path, flags, times):
    (tmp_path / "module.py").write_text(MODULE)
    session, legend, given = exported(command, flags, times)
    ours = pd.read_csv(io.StringIO(command("forecast m sales.csv --allow-code")))

    found = np.stack(session.run(["low", "value", "high"], given), 2)

    wanted = ours[legend["outputs"]["names"]].to_numpy().reshape(found.shape)
    for theirs, own in zip(found, wanted, strict=True):
        np.testing.assert_allclose(theirs, own, rtol=0, atol=1e-4 * np.ptp(own))


def test_a_series_that_the_command_would_refuse_gets_nan(command):
    session, _, given = exported(command, "--mlp 4 --known price", range(40))
    given["sales"][0], given["price"][1, -1] = np.nan, np.nan

    (values,) = session.run(["value"], given)

    assert np.isnan(values).sum(1).tolist() == [5, 5, *[0] * 9]
