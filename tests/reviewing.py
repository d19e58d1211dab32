"""Customers with a known truth, small models of them, and jobs run as Thor's workers run them."""

import json
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from hpcc_dl.records import serialization
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.worker.measuring import JOBS
from making import fit, mlp, records, score


def customers(rows, seed=0):
    """Those in the west churn far more than the others, and spend more."""
    random = np.random.default_rng(seed)
    usage, calls = random.normal(size=rows), random.poisson(2, rows)
    region = random.choice(
        ["east", "north", "south", "west", ""], rows, p=[0.3, 0.3, 0.25, 0.1, 0.05]
    )
    risk = usage + 0.5 * calls - 2.5 + 1.5 * (region == "west")
    churned = random.random(rows) < 1 / (1 + np.exp(-risk))
    return {
        "usage": usage,
        "calls": calls,
        "region": region,
        "income": random.lognormal(10, 1, rows),
        "joined": np.datetime64("2023-01-01") + random.integers(0, 365, rows),
        "share": random.integers(0, 4, rows) / 2,
        "churned": churned,
        "spend": 100 + 10 * usage + 8 * (region == "west") + random.normal(0, 5, rows),
        "plan": np.array(["a", "b", "c"])[np.digitize(usage + random.normal(size=rows), [-1, 1])],
        "phoned": calls > 1,
    }


@cache
def model_of(target, features="usage, calls", threshold=None, loss=None, **selection):
    data = records(customers(1_000, seed=100), target=target, features=features, **selection)
    options = {"threshold": threshold, "loss": loss, "learning_rate": 0.1, "batch_size": 128}
    return fit(data, mlp(), epochs=10, **options)


def values(model, table):
    return score(model, table).answers.value


def merged(measure, table, workers=1, **selection):
    """Each worker has a run of the rows, and one more has none. A lone one merges nothing."""
    rows, selection = Chunk.at(1, pa.record_batch(table)), Selection(**selection)
    if workers == 1:
        return measure(Records(selection, map(rows.take, np.array_split(np.arange(len(rows)), 2))))
    whole = measure(Records(selection, []))
    for share in [np.arange(0), *np.array_split(np.arange(len(rows)), workers)]:
        own = measure(Records(selection, map(rows.take, np.array_split(share, 2))))
        whole.merge(serialization.arrays_in(serialization.of_arrays(own.to_arrays()))[0])
    return whole


def run(name, models, table, workers=1, selection=None, **options):
    job = JOBS[name](options, *models)
    found = job.result(merged(job.measure, table, workers, **selection or {}))
    return json.loads(json.dumps(found, allow_nan=False))


def evaluate_by(model, table, by, workers=1, selection=None, **options):
    cut = run("survey", [model], table, workers, selection, by=by, **options)
    return run("evaluate by", [model], table, workers, selection, by=by, cut=cut, **options)


def reordered(table, order):
    return {name: pa.array(column).take(order) for name, column in table.items()}


def about(rows):
    """Equal to these, but for rounding."""

    def loosely(value):
        return pytest.approx(value, rel=1e-4, abs=1e-6) if isinstance(value, float) else value

    return [{name: loosely(value) for name, value in row.items()} for row in rows]
