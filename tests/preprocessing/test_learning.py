"""Each role and task is learnt from, as shown on rows that training never saw."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import r2_score

from making import fit, mlp, records, score

ROWS, TRAINING = 500, 400
QUICK = {"epochs": 8, "batch_size": 50, "learning_rate": 0.03, "validation_share": 0}
RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(2, size=ROWS)
A, B = RANDOM.normal(size=(2, ROWS))


def filler():
    return RANDOM.integers(2, 12, RANDOM.integers(2, 5)).tolist()


def weekday_or_weekend(y):
    day = pd.Timestamp("2024-01-01") + pd.Timedelta(days=7 * RANDOM.integers(99) + 5 * y)
    return int(f"{day:%Y%m%d}")


SIGNALS = {
    "text": [" ".join([*map(str, filler()), ["Awful!", "good"][y]]) for y in Y],
    "tokens": [[*filler(), y] for y in Y],
    "category": 2 * RANDOM.integers(36, size=ROWS) + Y,
    "date": [weekday_or_weekend(y) for y in Y],
    "vector": np.column_stack([1e6 * A, (Y + B / 9) / 1e3]).tolist(),
    "float32[2]": [row.tobytes() for row in np.column_stack([A, 3 * Y + B / 3]).astype("<f4") + 99],
    # Only the order of the steps tells the classes apart.
    "sequence": [sorted(np.cumsum(filler()) / 2, reverse=bool(y)) for y in Y],
    "sequence(length = 4)": [[{"n": n, "by": "ab"[y]} for n in filler()] for y in Y],
}


def train_and_score(columns, options=QUICK, training=TRAINING, hidden=16, **selection):
    table = pa.table(columns)
    model = fit(records(table[:training], **selection), mlp(hidden), **options)
    return model, score(model, table[training:].to_pydict(), allow_unseen="*").answers


@pytest.mark.parametrize("role", SIGNALS)
def test_each_role_is_learnt_from(role):
    _, answers = train_and_score({"x": SIGNALS[role], "y": Y}, target="y", roles=f"x: {role}")
    assert np.mean(np.array(answers.prediction, int) == Y[TRAINING:]) >= 0.9


def test_mixed_fields_feed_one_network_and_a_row_scores_alone_as_in_a_batch():
    columns = {"note": SIGNALS["text"], "size": A, "kind": np.where(B > 0, "p", "q")}
    columns["visits"] = [[1.5] * len(filler()) for _ in Y]
    y = 2 * Y + A + 2 * (B > 0)
    model, answers = train_and_score({**columns, "y": y}, target="y")
    assert r2_score(y[TRAINING:], answers.value) > 0.9
    alone = score(model, {name: column[-1:] for name, column in columns.items()}).answers
    assert alone.value[0] == pytest.approx(answers.value[-1], abs=1e-5)


def test_several_labels_are_learnt():
    y = [["a"] * int(a > 0) + ["b"] * int(b > 0) for a, b in zip(A, B, strict=True)]
    _, answers = train_and_score({"a": A, "b": B, "y": y}, target="y")
    assert np.mean(np.array(answers.prediction) == [",".join(row) for row in y[TRAINING:]]) > 0.9


def test_several_values_are_learnt_in_their_own_units():
    y = np.column_stack([1e5 + 1e3 * A, (A - B) / 1e3])
    _, answers = train_and_score({"a": A, "b": B, "p": y[:, 0], "q": y[:, 1]}, target="p, q")
    assert r2_score(y[TRAINING:], answers.outputs) > 0.95


def test_reconstruction_singles_out_the_row_that_breaks_the_pattern():
    columns = {"a": np.append(A, 2), "b": np.append(A, -2), "c": np.append(-A, 2)}
    _, answers = train_and_score(columns, hidden=2, task="reconstruction")
    assert answers.value.argmax() == len(answers.value) - 1


def test_penguins_train_with_their_missing_values(penguins):
    penguins = penguins.sample(frac=1, random_state=0).reset_index(drop=True)
    assert penguins[:250].isna().any(axis=None)
    _, answers = train_and_score(penguins, training=250, target="species")
    assert np.mean(answers.prediction == penguins.species[250:]) > 0.95


def test_the_defaults_do_well_on_150_rows():
    iris = load_iris(as_frame=True).frame.sample(frac=1, random_state=0).reset_index(drop=True)
    model = fit(records(iris[:120], target="target"))
    predicted = score(model, iris[120:].to_dict("list")).answers.prediction
    assert np.mean(np.array(predicted, int) == iris.target[120:]) >= 0.9
