from dataclasses import astuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hpcc_dl.cluster import rendezvous
from hpcc_dl.data import pooling, samples
from hpcc_dl.jobs.describe import describe
from making import own, records
from processes import together


def test_numbers_and_gaps_agree_with_pandas(penguins):
    found = pd.DataFrame(describe(records(penguins, 100, target="species"))).set_index("field")
    numbers = penguins.select_dtypes("number")
    assert found.missing_share.tolist() == pytest.approx(penguins.isna().mean().tolist())
    assert found.distinct.tolist() == penguins.nunique().tolist()
    assert found.minimum[numbers.columns].tolist() == numbers.min().tolist()
    assert found.maximum[numbers.columns].tolist() == numbers.max().tolist()
    assert found.role[:3].tolist() == ["multiclass target", "category", "number"]


def test_workers_that_pool_only_a_sample_still_sum_up_every_row(monkeypatch):
    monkeypatch.setattr(samples, "MOST_ROWS", 1_000)
    monkeypatch.setattr(pooling, "_ROWS_AT_ONCE", 1_000)
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "amount": np.where(random.random(20_000) < 0.1, np.nan, random.normal(size=20_000)),
            "town": [f"town{n}" for n in random.integers(9_000, size=20_000)],
            "shop": random.integers(1_000, size=20_000),
            "y": ["a", "b"] * 9_999 + ["a", "rare"],
        }
    )
    columns = table.to_dict("list")

    def work(world, log):
        with rendezvous.joined(world, 60, log.abandon) as comm:
            return describe(own(records(columns, 700, target="y"), world), comm)

    first, *others = together(3, work)

    assert (first, others) == (describe(records(columns, target="y")), [[], []])
    amount, town, shop, y = first
    assert (amount.minimum, amount.maximum) == (table.amount.min(), table.amount.max())
    assert amount.missing_share == table.amount.isna().mean()
    assert (shop.distinct, y.distinct, y.role) == (1_000, 3, "multiclass target")
    # Three standard errors, for a thousand hashes.
    assert [amount.distinct, town.distinct] == pytest.approx(table.nunique()[:2].tolist(), rel=0.1)


def test_every_kind_of_field_is_summarised():
    columns = {
        "id": [-1, 7],
        "born": ["1999-12-31", ""],
        "tags": [["a", "b", "a"], []],
        "scan": [b"abc", None],
        "grid": [[[1]], []],
        "orders": [[{"sum": -1, "by": "card"}, {"sum": 4, "by": "cash"}], []],
        "returns": pa.array([[], []], pa.list_(pa.struct({"sum": pa.int8()}))),
        "w": [1, 2],
        "y": ["yes", "no "],
    }
    data = records(columns, target="y", weight="w", exclude="id, grid, orders.by", unknown="*: -1")
    assert list(map(astuple, describe(data))) == [
        ("id", "excluded", 0.5, 7, 7, 1),
        ("born", "date", 0.5, 19991231, 19991231, 1),
        ("tags", "tokens", 0.5, 3, 3, 2),
        ("scan", "pixels", 0.5, 3, 3, 0),
        ("grid", "excluded", 0.5, 1, 1, 0),
        ("orders", "sequence", 0.5, 2, 2, 0),
        ("orders.sum", "number", 0.5, 4, 4, 1),
        ("orders.by", "excluded", 0, 4, 4, 2),
        ("returns", "sequence", 1, 0, 0, 0),
        ("returns.sum", "number", 0, 0, 0, 0),
        ("w", "weight", 0, 1, 2, 2),
        ("y", "binary target", 0, 2, 3, 2),
    ]


def test_keys_are_named_and_long_codes_and_times_are_counted_exactly():
    rows = range(40)
    columns = {
        "id": list(rows),
        "account": pa.array([2**64 - 1 - row % 6 for row in rows], pa.uint64()),
        "seen": [f"2024-01-31 09:{row:02}" for row in rows],
    }

    found = describe(records(columns))

    assert [(each.role, each.distinct) for each in found] == [
        ("key", 40),
        ("category", 6),
        ("date", 40),
    ]
    assert found[2].maximum == 20240131
