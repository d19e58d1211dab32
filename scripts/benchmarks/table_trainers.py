"""The ways of learning a table. Each trains on some rows and predicts others.

A prediction is a number for each row, or a probability for each class in sorted order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hpcc_dl.machine import cores

_PATIENCE = 100


@dataclass(frozen=True)
class Split:
    """A table's shuffled rows, and what `index.json` says of its fields."""

    training: pd.DataFrame
    held_out: pd.DataFrame
    target: str
    task: str
    categorical: list[str]
    dates: list[str]

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.training[self.target])


def our_model(split: Split, network: str = "", **options: Any) -> tuple[Any, Any]:
    """Also gives the held-out rows, ready to score."""
    import pyarrow as pa

    from hpcc_dl.records.source import Chunk
    from making import fit, records

    def arrow(rows: pd.DataFrame) -> pa.Table:
        columns = {name: rows[name].dt.date if name in split.dates else rows[name] for name in rows}
        return pa.table({n: pa.array(c.to_numpy(), from_pandas=True) for n, c in columns.items()})

    data = records(
        arrow(split.training),
        chunk_rows=50_000,
        target=split.target,
        roles="; ".join(f"{name}: category" for name in split.categorical),
        task="regression" if split.is_regression else None,
    )
    (rows,) = arrow(split.held_out.drop(columns=split.target)).to_batches()
    return fit(data, network, **options), Chunk.at(1, rows)


def ours(split: Split, network: str = "", **options: Any) -> np.ndarray:
    from hpcc_dl.config import EvaluateOptions
    from hpcc_dl.inference.scorer import Scorer

    model, rows = our_model(split, network, **options)
    scorer = Scorer(model, EvaluateOptions())
    outputs = scorer.score(rows).answers.outputs
    if split.is_regression:
        return outputs[:, 0]
    return outputs[:, [scorer.task.labels.index(str(label)) for label in split.classes]]


def lightgbm(split: Split) -> np.ndarray:
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    kind = LGBMRegressor if split.is_regression else LGBMClassifier
    model = kind(learning_rate=0.05, n_estimators=5_000, n_jobs=cores(), verbose=-1)
    features, target, held_out = _for_peers(split)
    training, (watched, its_target) = _less_a_tenth(features, target)
    stop = early_stopping(_PATIENCE, verbose=False)
    model.fit(*training, eval_X=watched, eval_y=its_target, callbacks=[stop])
    return _predicted(model, split, held_out)


def catboost(split: Split) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if split.is_regression else CatBoostClassifier
    model = kind(thread_count=cores(), verbose=False, allow_writing_files=False)
    features, target, held_out = _for_peers(split)
    training, watched = _less_a_tenth(features, target)
    model.fit(*training, split.categorical, eval_set=watched, early_stopping_rounds=_PATIENCE)
    return _predicted(model, split, held_out)


def pytabkit(name: str, split: Split) -> np.ndarray:
    """With its own defaults and validation rows. It refuses missing numbers."""
    import pytabkit

    kind = getattr(pytabkit, f"{name}_{'Regressor' if split.is_regression else 'Classifier'}")
    # A classifier would otherwise keep its most accurate epoch, which is not what is judged.
    judged = {} if split.is_regression else {"val_metric_name": "cross_entropy"}
    model = kind(n_threads=cores(), random_state=0, verbosity=0, **judged)
    features, target, held_out = _for_peers(split)
    medians = features.median(numeric_only=True)
    return _predicted(model.fit(features.fillna(medians), target), split, held_out.fillna(medians))


def linear(split: Split) -> np.ndarray:
    """Ridge or logistic regression, whose penalty is chosen by cross-validation."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), split.categorical),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
    penalties = np.logspace(-3, 3, 7)
    if split.is_regression:
        search = GridSearchCV(Ridge(), {"alpha": penalties}, scoring="neg_mean_squared_error")
    else:
        search = GridSearchCV(
            LogisticRegression(max_iter=2_000), {"C": penalties}, scoring="neg_log_loss"
        )
    features, target, held_out = _for_peers(split)
    return _predicted(make_pipeline(encoder, search).fit(features, target), split, held_out)


def _for_peers(split: Split) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The training rows' features and target, and the other rows' features."""
    rows = pd.concat([split.training, split.held_out], ignore_index=True)
    for name in split.categorical:
        rows[name] = rows[name].astype(str).fillna("").astype("category")
    for name in split.dates:
        dates = rows[name]
        rows[name] = (dates - pd.Timestamp(0)).dt.days
        rows[f"{name}_weekday"], rows[f"{name}_day"] = dates.dt.weekday, dates.dt.dayofyear
    target, count = rows.pop(split.target), len(split.training)
    if not split.is_regression:
        target = pd.Series(split.classes.searchsorted(target))
    return rows[:count], target[:count], rows[count:]


def _less_a_tenth(features: pd.DataFrame, target: pd.Series) -> tuple[tuple, tuple]:
    tenth = len(target) // 10
    return (features[tenth:], target[tenth:]), (features[:tenth], target[:tenth])


def _predicted(model: Any, split: Split, rows: pd.DataFrame) -> np.ndarray:
    return model.predict(rows) if split.is_regression else model.predict_proba(rows)


# Each with the module that is slow to import, and is loaded before the clock starts.
TRAINERS: dict[str, tuple[Callable[[Split], np.ndarray], str]] = {
    "ours": (ours, "making"),
    "LightGBM": (lightgbm, "lightgbm"),
    "CatBoost": (catboost, "catboost"),
    "RealMLP": (partial(pytabkit, "RealMLP_TD"), "pytabkit"),
    "TabM": (partial(pytabkit, "TabM_D"), "pytabkit"),
    "linear": (linear, "sklearn.linear_model"),
}
