"""How many held-out rows the default's 90% intervals cover, and how wide they are.

The peer is an interval of one width round the same predictions. It is given the least width that
covers 90% of the held-out rows themselves, which favours it.
"""

from pathlib import Path

import numpy as np

from benchmarks import table_trainers, tables
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.inference.intervals import Intervals
from hpcc_dl.inference.scorer import Scorer

TABLES, COVERAGE = ("california", "diamonds"), 0.9
Figures = dict[str, float | list[float]]


def report(folder: Path, validate: bool) -> dict[str, dict[str, Figures]]:
    print(f"Of the {'validation' if validate else 'test'} rows. Quarters go by the prediction.\n")
    print(f"{'':26}{'covered':>8}{'by quarter, lowest first':>28}{'mean width':>12}")
    found: dict[str, dict[str, Figures]] = {}
    for name in TABLES:
        split = tables.read(name, validate)
        model, rows = table_trainers.our_model(split)
        scored, added = Intervals(Scorer(model, EvaluateOptions()), COVERAGE).score(rows)
        value, truth = scored.answers.value, split.held_out[split.target].to_numpy()
        reach = np.quantile(np.abs(truth - value), COVERAGE)
        found[name] = {}
        for kind, (low, high) in {
            "ours": np.array([added["low"], added["high"]]),
            "one width": (value - reach, value + reach),
        }.items():
            inside = (low <= truth) & (truth <= high)
            quarters = [inside[part].mean() for part in np.array_split(np.argsort(value), 4)]
            covered, width = inside.mean(), np.mean(high - low)
            found[name][kind] = {"covered": covered, "quarters": quarters, "width": width}
            shares = "".join(f"{share:7.1%}" for share in quarters)
            print(f"{name:14}{kind:12}{covered:8.1%}{shares}{width:12,.0f}", flush=True)
    return found
