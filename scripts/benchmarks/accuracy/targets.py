"""A class and a number in one network, each beside a network that has it alone.

Neither is a feature of the other. Error is log loss for the class, and RMSE for the number.
"""

import time
from pathlib import Path

import pandas as pd
import pyarrow as pa

from benchmarks import tables
from benchmarks.table_trainers import Split

# The first's number is far easier than its class, and the last's class is the easier.
PAIRS = {
    "telco": ("Churn", "tenure"),
    "adult": ("income", "age"),
    "california": ("ocean_proximity", "median_house_value"),
}


def report(folder: Path, validate: bool) -> dict[str, dict[str, float]]:
    print(f"{'Validation' if validate else 'Test'} errors, and CPU seconds to train and measure.\n")
    print(f"{'':32}{'alone':>10}{'together':>10}{'ratio':>7}{'alone':>7}{'together':>10}")
    found = {}
    for name, pair in PAIRS.items():
        split = tables.read(name, validate)
        together = _errors(split, pair, pair)
        for target in pair:
            alone = _errors(split, pair, (target,))
            found[f"{name} {target}"] = {"alone": alone[target], "together": together[target]}
            print(
                f"{f'{name} {target}':32}{alone[target]:10.5g}{together[target]:10.5g}"
                f"{together[target] / alone[target]:7.3f}"
                f"{alone['seconds']:7.0f}{together['seconds']:10.0f}",
                flush=True,
            )
    return found


def _errors(split: Split, pair: tuple[str, str], targets: tuple[str, ...]) -> dict[str, float]:
    from making import evaluate, fit, records

    def columns(rows: pd.DataFrame) -> dict[str, pa.Array]:
        return {name: pa.array(rows[name].to_numpy(), from_pandas=True) for name in rows}

    started = time.process_time()
    data = records(
        columns(split.training),
        50_000,
        target=", ".join(targets),
        exclude=", ".join(pair),
        roles="; ".join(f"{name}: category" for name in split.categorical if name not in pair),
        task="regression" if targets == pair[1:] else None,
    )
    model, errors = fit(data), {}
    for target in targets:
        figures = evaluate(model, records(columns(split.held_out), target=target), target=target)
        errors[target] = figures.get("rmse", figures["loss"])
    return errors | {"seconds": time.process_time() - started}
