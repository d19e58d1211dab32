"""F1 on labelled pairs: ours beside hand-made similarities with a random forest.

The products have their published splits. Each learner is given the training rows, and the
validation rows to stop by and to choose its threshold on. With `validate`, it is judged on those
validation rows instead, and a fifth of the training rows take their place.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from rapidfuzz import fuzz, process
from rapidfuzz.distance import JaroWinkler
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve

from benchmarks import accuracy
from hpcc_dl.machine import cores

ENCODER = "HPCC_DL_BENCHMARK_ENCODER"  # names a pretrained one, which takes many minutes
_PRODUCTS = "abt_buy", "amazon_google"
_PEOPLE = {"people": 0.0, "people in mixed fields": 0.3}
_SCORERS = fuzz.ratio, fuzz.partial_ratio, fuzz.token_set_ratio, JaroWinkler.similarity


def report(folder: Path, validate: bool) -> dict[str, dict[str, float]]:
    found, encoder = {}, os.environ.get(ENCODER)
    for name in [*_PRODUCTS, *_PEOPLE]:
        training, validation, judged = splits(name, validate)
        learners: dict[str, Any] = {"ours": ours, "forest": forest}
        if encoder and name in _PRODUCTS:
            learners["pretrained"] = partial(ours, encoder=encoder)
        for learner, learn in learners.items():
            found[row := f"{name}, {learner}"] = measure(learn, training, validation, judged)
            print(f"{row}: {found[row]}", file=sys.stderr, flush=True)  # as some take minutes
    print(f"On the {'validation' if validate else 'test'} rows.\n")
    print(pd.DataFrame(found).T.round(3).to_string())
    return found


def splits(name: str, validate: bool) -> list[pd.DataFrame]:
    from jobs.pairs import people

    if name in _PEOPLE:
        table = pa.table(people(10_000, mixed=_PEOPLE[name])).to_pandas()
        table["split"] = np.repeat(["train", "valid", "test"], [6_000, 2_000, 2_000])
    else:
        table = accuracy.read(f"pairs/{name}")
    split = table.pop("split")
    training, validation, test = (table[split == part] for part in ("train", "valid", "test"))
    if not validate:
        return [training, validation, test]
    watched = training.sample(frac=0.2, random_state=0)
    return [training.drop(watched.index), watched, validation]


def measure(learn: Any, *tables: pd.DataFrame) -> dict[str, float]:
    started, actual = time.process_time(), tables[-1]["match"]
    values, threshold = learn(*tables[:-1], tables[-1].drop(columns="match"))
    return {
        "F1": f1_score(actual, values >= threshold),
        "average precision": average_precision_score(actual, values),
        "threshold": threshold,
        "CPU seconds": time.process_time() - started,
    }


def ours(*tables: pd.DataFrame, encoder: str = "", **options: Any) -> tuple[np.ndarray, float]:
    from making import fit, network, records, score

    *labelled, judged = (
        {name: pa.array(table[name].tolist(), from_pandas=True) for name in table}
        for table in tables
    )
    training, validation = (records(own, target="match", pairs="left_,right_") for own in labelled)
    described = network({"type": "pretrained", "name": encoder}) if encoder else ""
    model = fit(training, described, validation, **options)
    return score(model, judged).answers.value, model.member.preprocessing.task.threshold


def forest(*tables: pd.DataFrame) -> tuple[np.ndarray, float]:
    (training, validation, _), ends = tables, np.cumsum(list(map(len, tables)))
    fitted, watched, judged = np.split(_similarities(pd.concat(tables), ends[0]), ends[:-1])
    model = RandomForestClassifier(300, n_jobs=cores(), random_state=0)
    model.fit(fitted, training["match"])
    values = model.predict_proba(watched)[:, 1]
    precision, recall, thresholds = precision_recall_curve(validation["match"], values)
    best = (precision * recall / (precision + recall).clip(1e-9))[:-1].argmax()
    return model.predict_proba(judged)[:, 1], thresholds[best]


def _similarities(table: pd.DataFrame, training_rows: int) -> np.ndarray:
    """For each field, and for the whole record: edit similarities, and cosines of TF-IDF."""
    left, right = table.filter(regex="^left_"), table.filter(regex="^right_")
    found, texts = [], []
    for one, other in zip(left, right, strict=True):
        if pd.api.types.is_numeric_dtype(left[one]):
            found.append((abs(left[one] - right[other]) / (left[one] + right[other])).fillna(-1))
        else:
            texts.append([left[one].fillna("").str.lower(), right[other].fillna("").str.lower()])
    wholes = [pd.concat(side, axis=1).agg(" ".join, axis=1) for side in zip(*texts, strict=True)]
    for sides in [*texts, wholes]:
        found += [process.cpdist(*map(list, sides), scorer=scorer) for scorer in _SCORERS]
        for kind in (
            {},
            {"analyzer": "char_wb", "ngram_range": (3, 3)},
            {"token_pattern": r"\w*\d\w*|^"},
        ):
            weigh = TfidfVectorizer(**kind).fit(pd.concat(s[:training_rows] for s in sides))
            found.append(weigh.transform(sides[0]).multiply(weigh.transform(sides[1])).sum(1).A1)
    return np.column_stack(found)
