"""Strings that seldom repeat are read by their spelling, keys are not, and twins share words."""

import numpy as np
import pytest

from making import fit, mlp, network, records, score

RANDOM, ROWS = np.random.default_rng(0), 500
Y = RANDOM.integers(2, size=ROWS)
STEMS = ["".join(RANDOM.choice(list("bdgklmraeiou"), 6)).title() for _ in Y]
HEX = [RANDOM.bytes(8).hex() for _ in Y]
SERIAL = [f"C-{row:05}" for row in range(ROWS)]
QUICK = {"epochs": 8, "batch_size": 50, "learning_rate": 0.03, "validation_share": 0}


@pytest.mark.parametrize(
    "values",
    [
        [stem + ["ová", "sson"][y] for stem, y in zip(STEMS, Y, strict=True)],
        [f"{['AX', 'XA'][y]}-{code}" for code, y in zip(HEX, Y, strict=True)],
        [
            f"{n} {stem}{['weg', 'gade'][y]} Nord"
            for n, (stem, y) in enumerate(zip(STEMS, Y, strict=True))
        ],
    ],
    ids=["surname", "code", "address"],
)
def test_new_strings_are_answered_by_their_spelling(values):
    model = fit(records({"x": values[:400], "y": Y[:400]}, target="y"), mlp(), **QUICK)
    predicted = score(model, {"x": [value.upper() for value in values[400:]]}).answers.prediction
    assert model.member.preprocessing.features[0].role == "name"
    assert np.mean(np.array(predicted, int) == Y[400:]) >= 0.97


@pytest.mark.parametrize("y", [Y + RANDOM.normal(size=ROWS), 3 * Y + RANDOM.integers(3, size=ROWS)])
def test_spelling_is_kept_for_numbers_and_many_classes_too(prepared, encoded, y):
    fitted = prepared(
        {"x": [stem + ["ová", "sson"][y] for stem, y in zip(STEMS, Y, strict=True)], "y": y}
    )
    ((first, second),) = encoded(fitted, {"x": ["Zzová", "Zzsson"]}).values()
    assert first[1] > 1 < second[1] != first[1]


@pytest.mark.parametrize(
    ("name", "values", "y"),
    [
        ("token", HEX, Y),
        ("token", HEX, RANDOM.normal(size=ROWS)),
        ("token", HEX, RANDOM.random(ROWS) < 0.03),
        # In a file that is sorted by its label, a row's number gives the label away.
        ("customer", SERIAL, np.sort(Y)),
        ("customer_id", SERIAL[::-1], np.sort(Y)),
        ("id", list(range(ROWS)), np.sort(Y)),
        ("customerid", list(range(ROWS)), np.sort(Y)),
        ("Order No", [str(7_000 + row) for row in range(ROWS)], np.sort(Y)),
    ],
)
def test_a_key_gives_the_network_nothing_to_memorise(prepared, name, values, y):
    fitted = prepared({name: values, "y": y})
    assert not any(inputs.any() for inputs in fitted.examples.inputs.values())
    assert "like a key, so it is ignored" in fitted.warnings[0]


@pytest.mark.parametrize(
    ("name", "values", "roles"),
    [
        ("paid", [row**2 for row in range(ROWS)], ""),
        ("bid", RANDOM.permutation(ROWS), ""),
        ("price_index", RANDOM.permutation(ROWS), ""),
        ("id", list(range(ROWS)), "id: number"),
        ("token", HEX, "token: name(vocabulary = 500)"),
    ],
)
def test_amounts_and_stated_roles_are_not_taken_for_keys(prepared, name, values, roles):
    (inputs,) = prepared({name: values, "y": Y}, roles=roles).examples.inputs.values()
    assert len(np.unique(inputs, axis=0)) == ROWS


def test_fields_that_share_an_embedding_share_its_words_even_after_a_warm_start():
    def branch(field, layer, label):
        pooling = {"type": "GlobalAveragePooling1D"}
        return [
            {"type": "input", "fields": field},
            *layer,
            pooling,
            {"type": "label", "name": label},
        ]

    embedding = [{"type": "Embedding", "output_dim": 4}, {"type": "label", "name": "words"}]
    described = network(
        *branch("left", embedding, "first"),
        *branch("right", [{"type": "again", "name": "words"}], "second"),
        {"type": "Subtract", "others": ["first"]},
        {"type": "head"},
    )

    def rows(left, right):
        return records(
            {"left": left * 20, "right": right * 20, "y": [0, 1] * 20},
            target="y",
            roles="left: text",
        )

    first = fit(rows(["red red fox", "red hen"], ["hen", "owl"]), described, epochs=1)
    second = fit(rows(["elk", "yak"], ["gnu", "elk"]), start_from=first, epochs=1)

    for model in (first, second):
        left, right = (feature.encoder for feature in model.member.preprocessing.features)
        assert left.vocabulary == right.vocabulary
        assert set(left.vocabulary) >= {"red", "fox", "hen", "owl"}
