"""Accuracy on real data, beside peers. Each module here is a benchmark, with a `report` function.

`report(folder, validate)` prints a table and returns its figures. `folder` is for scratch files.
With `validate` it must leave the test rows unread, so that defaults can be chosen by it.
"""

import os
from pathlib import Path

import pandas as pd

NAMES = ["counts", "targets", "intervals", "forecasts", "pairs"]  # of the modules, for `--only`
VARIABLE = "HPCC_DL_BENCHMARK_DATA"


def data_folder() -> Path | None:
    return Path(named) if (named := os.environ.get(VARIABLE)) else None


def read(name: str) -> pd.DataFrame:
    """A file such as `counts/fremtpl2`, in its own order. For `tables/`, use `tables.read`."""
    path = Path(os.environ[VARIABLE], f"{name}.csv.xz")
    return pd.read_csv(path, keep_default_na=False, na_values="")
