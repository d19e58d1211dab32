"""Held-out error and seconds on real tables: our default beside boosted trees and other peers.

Error is 1 - AUC for two classes, log loss for more, and RMSE for a regression. To try other options
or another network, call it yourself:

    split = tables.read("adult", validate=True)
    tables.error(split, table_trainers.ours(split, network, epochs=20))
"""

import importlib
import json
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks.accuracy import data_folder
from benchmarks.table_trainers import TRAINERS, Split
from hpcc_dl.errors import unknown
from hpcc_dl.machine import cores

VARIABLE = "HPCC_DL_TABLES"
FEW_ROWS, MANY_ROWS = 500, 5_000_000
SIZES = {  # each with those that run unless others are named
    "whole": ("ours", "LightGBM", "CatBoost"),
    "small": ("ours", "linear", "LightGBM"),
    "large": ("ours", "LightGBM"),
}
Figures = dict[str, float]


def report(
    folder: Path,
    rounds: int,
    names: Sequence[str] = (),
    trainers: Sequence[str] = (),
    size: str = "whole",
    validate: bool = False,
) -> dict[str, dict[str, Figures]]:
    """Runs once, on one shuffle."""
    trainers = _checked("--learners: the name", trainers, TRAINERS) or SIZES[size]
    if size == "large":
        reads = {"generated": partial(generated, MANY_ROWS)}
    elif os.environ.get(VARIABLE) or data_folder():
        rows = FEW_ROWS if size == "small" else None
        names = _checked("--tables: the name", names, _index()) or list(_index())
        reads = {name: partial(read, name, validate, rows) for name in names}
    else:
        print(f"Skipped: {VARIABLE} names no folder of tables.")
        return {}
    base = next((peer for peer in ("linear", "LightGBM") if peer in trainers), trainers[0])
    print(
        f"Each has its {'validation' if validate else 'test'} error, that over {base}'s, its "
        f"seconds to train and predict, and its process's peak MB. Threads: {cores()}.\n"
    )
    print(f"{'':14}{''.join(f'{trainer:>32}' for trainer in trainers)}", flush=True)
    found = {}
    for name, reader in reads.items():
        runs = found[name] = {trainer: _in_a_process(trainer, reader) for trainer in trainers}
        cells = (
            f"{run['error']:13.5g}{np.divide(run['error'], runs[base]['error']):6.2f}"
            f"{run['seconds']:7.1f}{run['memory']:6.0f}"
            for run in runs.values()
        )
        print(f"{name:14}{''.join(cells)}", flush=True)
    _print_means(pd.concat({name: pd.DataFrame(runs).T for name, runs in found.items()}))
    return found


def read(name: str, validate: bool = False, rows: int | None = None) -> Split:
    about = _index()[name]
    path = _folder() / f"{name}.csv.xz"
    table = pd.read_csv(path, parse_dates=about["dates"], keep_default_na=False, na_values="")
    training, held_out = shuffled_split(table, validate)
    fields = (about[key] for key in ("target", "task", "categorical", "dates"))
    return Split(training[:rows], held_out, *fields)


def shuffled_split(table: pd.DataFrame, validate: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Holds out a fifth. To validate, it drops that fifth and holds out a fifth of the rest."""
    training, held_out = _less_a_fifth(table.take(np.random.default_rng(0).permutation(len(table))))
    return _less_a_fifth(training) if validate else (training, held_out)


def generated(rows: int) -> Split:
    """Two classes that follow 20 numbers and two categories, with a further 100,000 to test on."""
    draw, count = np.random.default_rng(0), rows + 100_000
    numbers = draw.standard_normal((count, 20), np.float32)
    table = pd.DataFrame(numbers).add_prefix("x")
    logits = np.sin(2 * numbers[:, :5]).sum(1) + (numbers[:, 5:10] * numbers[:, 10:15]).sum(1) / 2
    for name, values in (("few", 10), ("many", 10_000)):
        table[name] = draw.integers(values, size=count)
        logits += draw.normal(0, 0.5, values)[table[name]]
    table["label"] = (logits > draw.logistic(size=count)).astype(int)
    return Split(table[:rows], table[rows:], "label", "binary", ["few", "many"], [])


def error(split: Split, predicted: np.ndarray) -> float:
    truth = split.held_out[split.target]
    if split.is_regression:
        return root_mean_squared_error(truth, predicted)
    if split.task == "binary":
        return 1 - roc_auc_score(truth, predicted[:, 1])
    return log_loss(truth, predicted, labels=split.classes)


def _folder() -> Path:
    return Path(os.environ.get(VARIABLE) or data_folder() / "tables")


def _index() -> dict[str, dict[str, Any]]:
    listed = json.loads((_folder() / "index.json").read_text())
    return {about["name"]: about for about in listed}


def _checked(kind: str, names: Sequence[str], known: Collection[str]) -> Sequence[str]:
    for name in set(names) - set(known):
        sys.exit(unknown(kind, name, known))
    return names


def _less_a_fifth(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    count = len(table) * 4 // 5
    return table[:count], table[count:]


def _in_a_process(trainer: str, reader: Callable[[], Split]) -> Figures:
    """So that no trainer inherits another's threads or memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measured, trainer, reader).result()


def _measured(trainer: str, reader: Callable[[], Split]) -> Figures:
    train, module = TRAINERS[trainer]
    importlib.import_module(module)
    split, started = reader(), time.perf_counter()
    predicted = train(split)
    seconds = time.perf_counter() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"error": error(split, predicted), "seconds": seconds, "memory": megabytes}


def _print_means(runs: pd.DataFrame) -> None:
    """`runs` has a row for each table and trainer."""
    errors, seconds = (runs[figure].unstack(sort=False) for figure in ("error", "seconds"))
    means = errors.apply(gmean)
    summary = pd.DataFrame({f"/ {peer}": means / means[peer] for peer in means.index})
    print("\nGeometric means of the ratios of errors, and seconds in all:")
    print(summary.round(3).assign(seconds=seconds.sum().round(1)).to_string())
