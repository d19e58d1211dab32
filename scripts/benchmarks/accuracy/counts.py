"""Claims on French motor policies: our default beside a Poisson GLM and LightGBM's Poisson.

Each takes the exposure as an offset, and none sees it as a feature. Nothing is capped.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from benchmarks import accuracy
from benchmarks.tables import shuffled_split
from hpcc_dl.machine import cores

_TARGET, _EXPOSURE = "ClaimNb", "Exposure"
_CATEGORIES = ["Area", "VehBrand", "VehGas", "Region"]
# Where each band starts, after the first. A new car is a band of its own.
_BANDS = {
    "VehPower": [5, 6, 7, 8, 9],
    "VehAge": [1, 2, 6, 11, 16],
    "DrivAge": [21, 26, 31, 41, 51, 71],
    "BonusMalus": [51, 60, 70, 80, 90, 101],
}


def report(folder: Path, validate: bool) -> dict[str, dict[str, float]]:
    training, held_out = shuffled_split(accuracy.read("counts/fremtpl2"), validate)
    claims, found = held_out[_TARGET], {}
    for name, learn in {"ours": ours, "GLM": glm, "LightGBM": lightgbm}.items():
        started = time.process_time()
        on_training, predicted = np.split(
            learn(training, pd.concat([training, held_out])), [len(training)]
        )
        found[name] = {
            "deviance": mean_poisson_deviance(claims, predicted),
            "total": predicted.sum() / claims.sum(),
            "training total": on_training.sum() / training[_TARGET].sum(),
            "CPU seconds": time.process_time() - started,
        }
    table = pd.DataFrame(found).T
    table.insert(1, "/ LightGBM", table["deviance"] / found["LightGBM"]["deviance"])
    print(
        f"On {len(held_out):,} {'validation' if validate else 'test'} rows. Totals are over the "
        f"actual ones. Chance alone moves {claims.sum():,} claims by {claims.sum() ** -0.5:.1%}.\n"
    )
    print(table.round(5).to_string())
    return found


def ours(training: pd.DataFrame, rows: pd.DataFrame, **options: Any) -> np.ndarray:
    from making import fit, records, score

    def columns(table: pd.DataFrame) -> dict[str, pa.Array]:
        return {name: pa.array(table[name].to_numpy()) for name in table}

    data = records(columns(training), 50_000, target=_TARGET, exposure=_EXPOSURE)
    return score(fit(data, **options), columns(rows)).answers.value


def glm(training: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """`rows` start with the training rows. Their rates, weighed by exposure, equal an offset."""
    bands = {name: np.digitize(rows[name], starts) for name, starts in _BANDS.items()}
    factors = pd.get_dummies(rows[_CATEGORIES].assign(**bands).astype(str), drop_first=True)
    design = np.hstack([factors, np.log(rows[["Density", "BonusMalus"]])])
    model = PoissonRegressor(alpha=1e-4, solver="newton-cholesky")
    rates = training[_TARGET] / training[_EXPOSURE]
    model.fit(design[: len(training)], rates, sample_weight=training[_EXPOSURE])
    return model.predict(design) * rows[_EXPOSURE].to_numpy()


def lightgbm(training: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """As for the other tables, it stops after 100 rounds without gain on a tenth of the rows."""
    import lightgbm as boosting

    features = rows.drop(columns=[_TARGET, _EXPOSURE]).astype(
        dict.fromkeys(_CATEGORIES, "category")
    )
    usual = rows[_EXPOSURE].to_numpy() * training[_TARGET].sum() / training[_EXPOSURE].sum()
    watched, fitted = (
        boosting.Dataset(features[part], rows[_TARGET][part], init_score=np.log(usual[part]))
        for part in (slice(len(training) // 10), slice(len(training) // 10, len(training)))
    )
    settings = {"objective": "poisson", "learning_rate": 0.05, "n_jobs": cores(), "verbose": -1}
    stop = boosting.early_stopping(100, verbose=False)
    model = boosting.train(settings, fitted, 5_000, [watched], callbacks=[stop])
    return model.predict(features) * usual
