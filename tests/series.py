"""Shorthand for making series, and forecasting them."""

import numpy as np
import pandas as pd

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.inference import forecasts
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.options import items
from hpcc_dl.records.series import names_of, of_flat
from making import fit, mlp, records

QUICK = {"epochs": 1, "optimizer": "adam"}


def shops(count=12, days=84, seed=0):
    """Each has a weekly wave of its own size and phase, with noise of a twentieth of that size."""
    random = np.random.default_rng(seed)
    shop, day = np.divmod(np.arange(count * days), days)
    size = 10.0 ** (shop % 12 - 4)
    usual = size * (2 + np.sin(2 * np.pi * day / 7 + shop))
    sales = usual + size * random.normal(0, 0.05, len(day))
    return pd.DataFrame({"shop": shop, "day": day, "sales": sales, "usual": usual, "unit": size})


def _columns(table):
    """pandas would give Arrow's large strings, which no reader does."""
    return table.to_dict("list") if isinstance(table, pd.DataFrame) else table


def prepared(table, **changes):
    said = {"target": "sales", "time": "day", "series": "shop", "horizon": 7, "season": 7} | changes
    return of_flat(records(_columns(table), **said), items(said["series"]))


def quickly(table, **changes):
    return fit(prepared(table, **changes), mlp(4), **QUICK)


def forecast(model, table):
    """A row for each series and step."""
    scorer = Scorer(model, EvaluateOptions())
    keys = forecasts.windowing_of(model).key_names
    (chunk,) = of_flat(records(_columns(table)), keys).chunks
    found = forecasts.forecast(scorer, chunk)
    names = np.repeat(names_of(found.keys, len(chunk)), found.value.shape[1])
    figures = {name: getattr(found, name).ravel() for name in found._fields[1:]}
    return pd.DataFrame({"name": names, **figures})
