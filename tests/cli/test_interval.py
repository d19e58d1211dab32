import io
import json

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(command):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2_000)
    y = 10 * x + rng.normal(size=len(x))
    rows = pd.DataFrame({"x": x, "y": y, "side": np.where(y > 5, "=high", "low")})
    rows.to_csv("rows.csv", index=False)
    for target in ("y", "side"):
        flags = "--features x --mlp 16 --epochs 4 --learning-rate 0.02 --validation-share 0.4"
        command(f"train rows.csv --target {target} {flags} --out {target}.model")
    return rows


def test_score_adds_a_range_or_a_set_and_leaves_a_bad_row_blank(command, table):
    table.assign(x=[None, *table.x[1:]]).to_csv("new.csv", index=False)

    ranges, sets = (
        pd.read_csv(io.StringIO(command(f"score {name} new.csv --interval 0.95 --bad-rows keep")))
        for name in ("y.model", "side.model")
    )

    assert (list(ranges)[-3:], list(sets)[-2:]) == (
        ["problem", "low", "high"],
        ["problem", "classes"],
    )
    assert ranges.y.between(ranges.low, ranges.high).mean() == pytest.approx(0.95, abs=0.025)
    covered = [
        side in json.loads(own) for side, own in zip(table.side[1:], sets.classes[1:], strict=True)
    ]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)
    assert pd.isna([ranges.low[0], ranges.high[0], sets.classes[0]]).all()


def test_score_refuses_what_it_cannot_add(command, table):
    table.assign(low=1).to_csv("taken.csv", index=False)
    table[:0].to_csv("empty.csv", index=False)

    assert "such as 0.9, received 90" in command("score y.model rows.csv --interval 90", 1)
    assert "--one-hot" in command("score side.model rows.csv --interval 0.9 --one-hot", 1)
    assert 'a column "low"' in command("score y.model taken.csv --interval 0.9", 1)
    assert command("score y.model empty.csv --interval 0.9").endswith('"low","high"\n')
