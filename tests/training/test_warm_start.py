"""Training further: new classes, new categories and frozen layers."""

import gzip
import re
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import from_bytes, to_bytes
from making import evaluate, fit, mlp, network, records, score

CENTRES = {"ant": (3, 0), "bee": (0, 3), "cat": (-3, 0), "dog": (0, -3)}
UNMOVED = {"epochs": 1, "learning_rate": 1e-12}
QUICK = {"epochs": 6, "learning_rate": 0.05}
NORMALISED = network(
    *({"type": "Dense", "units": 6}, {"type": "label", "name": "first"}),
    *({"type": "BatchNormalization"}, {"type": "Dense", "units": 5}, {"type": "head"}),
)


def clusters(names, seed=0):
    labels = names.split() * 25
    noise = np.random.default_rng(seed).normal(scale=0.4, size=(len(labels), 2))
    a, b = (np.array([CENTRES[label] for label in labels]) + noise).T
    return {"a": a, "b": b, "y": labels}


def animals(names, seed=0, **selection):
    return records(clusters(names, seed), **{"target": "y", **selection})


def outputs(model, columns):
    return score(from_bytes(to_bytes(model), allow_code=True), columns).answers.outputs


def unbounded(model):
    earlier = model.member.preprocessing
    features = [replace(one, encoder=replace(one.encoder, bounds=[])) for one in earlier.features]
    member = replace(model.member, preprocessing=replace(earlier, features=features))
    return replace(model, members=[member])


def keras_json(*layers):
    return keras.Sequential([keras.Input((2,)), *layers]).to_json()


def custom(package, built):
    return network({"type": "custom", "source": f"import {package}\ndef build(): return {built}"})


@pytest.fixture(scope="module")
def two():
    return fit(animals("bee dog"), NORMALISED, **QUICK)


@pytest.mark.parametrize(
    "described",
    [
        lambda: "",
        lambda: mlp(8, activations=["relu", "sigmoid"], sizes=[2, 1]),
        lambda: keras_json(keras.layers.Dense(1), keras.layers.Activation("sigmoid")),
        lambda: keras_json(keras.layers.Dense(2, use_bias=False), keras.layers.Softmax()),
        lambda: custom("torch.nn as nn", "nn.Sequential(nn.Linear(2, 5), nn.Linear(5, 1))"),
        lambda: custom("keras", "keras.Sequential([keras.layers.Dense(2, 'softmax')])"),
    ],
    ids=["chosen", "one sigmoid", "own activation", "stated size", "PyTorch", "custom Keras"],
)
def test_two_classes_become_four_and_keep_their_places_and_their_odds(described):
    first, rows = fit(animals("bee dog"), described(), epochs=1), clusters("ant bee", 2)

    grown = fit(animals("ant bee cat dog", 1), start_from=first, **UNMOVED)

    assert grown.member.preprocessing.task.labels == ["bee", "dog", "ant", "cat"]
    # The new classes' rows lie further out, so the inputs' bounds widen. Their scales must not.
    assert unbounded(grown).member.preprocessing.features == (
        unbounded(first).member.preprocessing.features
    )
    logits = np.log(outputs(unbounded(first), rows))
    means = logits.mean(axis=1, keepdims=True)
    expected = softmax(np.hstack([logits, means, means]) * grown.provenance.logit_scale, axis=1)
    np.testing.assert_allclose(outputs(unbounded(grown), rows), expected, atol=1e-5)


def test_a_frozen_body_keeps_its_weights_and_statistics_while_new_classes_are_learnt(two):
    grown = fit(animals("ant bee cat dog", 1), start_from=two, freeze="body", **QUICK)

    assert evaluate(grown, animals("ant bee cat dog", 2))["accuracy"] > 0.95
    assert moved(two, grown) == {5}
    assert grown.provenance.warnings == ["The model gains classes, after its own 2: ant, cat."]


def moved(before, after):
    """The positions of the layers whose weights differ."""
    return {
        int(name.split(".")[0])
        for name, weight in before.member.weights.items()
        if not np.array_equal(weight, after.member.weights[name])
    }


def test_layers_are_frozen_by_label_name_and_position_for_one_run(two):
    frozen = fit(animals("bee dog", 1), start_from=two, freeze="first, 3, dense_5", epochs=1)
    thawed = fit(animals("bee dog", 1), start_from=frozen, epochs=1)

    assert moved(two, frozen) == {4}
    assert moved(frozen, thawed) == {2, 3, 4, 5}


def test_new_labels_of_a_set_follow_the_old():
    def tagged(*tags):
        sets = [[tag] for tag in tags] * 20
        return records({"a": np.arange(len(sets)) % len(tags), "y": sets}, target="y")

    first, rows = fit(tagged("m", "z"), mlp(4), epochs=1), {"a": [0, 1]}

    grown = fit(tagged("a", "m", "z"), start_from=first, **UNMOVED)

    assert grown.member.preprocessing.task.labels == ["m", "z", "a"]
    np.testing.assert_allclose(outputs(grown, rows)[:, :2], outputs(first, rows), atol=1e-6)


def shops(new):
    """Two one-hot fields, two embedded ones and a text, each with new values if asked."""
    rng = np.random.default_rng(int(new))

    def drawn(prefix, count):
        return [f"{prefix}{n}" for n in rng.permutation(400) % (count + 2 * new)]

    return {
        "shop": drawn("s", 3),
        "a": rng.normal(size=400),
        "till": drawn("t", 2),
        "item": drawn("i", 70),
        "maker": drawn("m", 80),
        "note": drawn("w", 5),
        "y": rng.normal(size=400),
    }


def test_new_categories_and_words_start_as_unknown_and_change_no_prediction():
    def data(new):
        return records(shops(new), target="y", roles="note: text")

    first = fit(data(False), mlp(8), epochs=1, learning_rate=0.05)

    grown = fit(data(True), start_from=first, **UNMOVED)

    pairs = zip(
        first.member.preprocessing.features, grown.member.preprocessing.features, strict=True
    )
    for old, new in pairs:
        if old.name != "a":
            assert new.encoder.vocabulary[:-2] == old.encoder.vocabulary
    np.testing.assert_allclose(outputs(grown, shops(True)), outputs(first, shops(True)), atol=1e-5)


def embedding_json():
    parts = [keras.layers.Embedding(50, 3, mask_zero=True), keras.layers.GlobalAveragePooling1D()]
    return keras.Sequential([keras.Input((None,)), *parts, keras.layers.Dense(2)]).to_json()


@pytest.mark.parametrize(
    "described",
    [
        embedding_json,
        lambda: network({"type": "positions"}, {"type": "Flatten"}, {"type": "head"}),
    ],
    ids=["Keras's JSON", "positions"],
)
def test_a_new_word_can_mean_a_new_class(described):
    def notes(*words):
        columns = {"note": [f"it is {word}" for word in words] * 20, "y": list(words) * 20}
        return records(columns, target="y", roles="note: text")

    first = fit(notes("good", "bad"), described(), epochs=1)

    # The two new words would be one unknown word, if they had no places of their own.
    grown = fit(
        notes("good", "bad", "odd", "dull"), start_from=first, epochs=25, learning_rate=0.05
    )

    assert evaluate(grown, notes("good", "bad", "odd", "dull"))["accuracy"] == 1


def colours(names, **selection):
    values = names.split() * 30
    return records(
        {"c": values, "y": [c in ("red", "tan") for c in values]}, target="y", **selection
    )


def test_new_categories_are_told_apart():
    first = fit(colours("red blue"), mlp(), epochs=1)

    grown = fit(colours("red blue tan grey"), start_from=first, **QUICK)

    said = score(grown, {"c": ["red", "blue", "tan", "grey"]}).answers.prediction
    assert said == ["true", "false", "true", "false"]


def test_categories_that_have_no_room_are_named():
    described = network({"type": "LayerNormalization"}, {"type": "head"})
    first = fit(colours("red blue"), described, epochs=1)

    further = fit(colours("red blue tan"), start_from=first, epochs=1)

    assert further.member.preprocessing.features == first.member.preprocessing.features
    assert "no room for the new categories tan," in further.provenance.warnings[0]


def test_a_one_hot_field_stays_one_hot():
    first = fit(colours("red blue"), mlp(), epochs=1)

    many = " ".join(f"c{n:02}" for n in range(63))
    grown = fit(colours(f"red {many}"), start_from=first, validation_share=0, epochs=1)

    assert len(grown.member.preprocessing.features[0].encoder.vocabulary) == 64
    assert "no room for the new categories c62," in grown.provenance.warnings[0]


@pytest.mark.parametrize(
    ("names", "selection", "warning"),
    [
        ("bee", {}, "no row has these classes of the starting model, so it may forget them: dog."),
        ("bee dog", {"classes": "dog, bee"}, "keep their places: bee, dog."),
        ("bee dog", {"roles": "a: category"}, 'Field "a" keeps the role that the starting model'),
        ("bee dog", {"exclude": ""}, "no input for these fields, which are left out: extra."),
    ],
    ids=["absent class", "order", "role", "new field"],
)
def test_what_cannot_be_honoured_is_warned_of(two, names, selection, warning):
    columns = clusters(names)
    data = records(
        {**columns, "extra": columns["a"]}, **{"exclude": "extra", **selection}, target="y"
    )

    (found,) = fit(data, start_from=two, epochs=1).provenance.warnings

    assert warning in found


@pytest.mark.parametrize(
    ("selection", "freeze", "complaint"),
    [
        ({}, "frist", 'freeze: the layer "frist" is unknown. Did you mean "first"?'),
        ({}, "9", "freeze: expected a position from 1 to 5, received 9"),
        ({}, "1", "layer 1 (numbers) has no weights. Expected any of: 2 (first), 3"),
        ({}, "5", "the last layer has new classes to learn"),
        ({"exclude": "b"}, "", 'learns from the field "b", which these records leave out'),
        ({"task": "regression"}, "", "task: expected binary, which is the starting model's"),
        (
            {"task": "binary"},
            "",
            "expected at most 2 classes with the starting model's, received 3",
        ),
        ({"classes": "bee, dog"}, "", 'expected one of the classes bee, dog, received "ant"'),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_what_cannot_be_done_is_refused(two, selection, freeze, complaint):
    with pytest.raises((DataError, OptionError), match=re.escape(complaint)):
        fit(animals("ant bee dog", **selection), start_from=two, freeze=freeze)


def test_something_must_be_left_to_train(two):
    with pytest.raises(OptionError, match="expected a layer to be left to train"):
        fit(animals("bee dog"), start_from=two, freeze="body, 5")


def test_new_classes_need_a_dense_head():
    described = keras_json(keras.layers.Dense(2), keras.layers.BatchNormalization(name="last"))
    first = fit(animals("bee dog"), described, epochs=1)

    with pytest.raises(OptionError, match=r'ends in "last" \(BatchNormalization\)'):
        fit(animals("ant bee dog"), start_from=first)


def digits(part, below=10):
    def read(kind, header):
        (path,) = (Path(__file__).parents[2] / "datasets/mnist").glob(f"{part}-{kind}-*")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    labels, images = read("labels", 8), read("images", 16).reshape(-1, 784)
    kept = labels < below
    pixels = pa.array(map(bytes, images[kept]), pa.binary(784))
    return records({"image": pixels, "label": labels[kept]}, target="label")


@pytest.mark.long
def test_a_model_of_eight_digits_learns_all_ten_sooner_than_a_fresh_one():
    # Large batches make an epoch short enough to measure by. The test rows decide nothing.
    described, steps = mlp(512, 512), 60 * np.arange(1, 6)

    def accuracies(seed, is_warm):
        options = {"epochs": 5, "batch_size": 1_000, "schedule": "constant", "seed": seed}
        eight = fit(digits("train", below=8), described, **options) if is_warm else None
        model = fit(digits("train"), described, digits("t10k"), eight, **options)
        return [epoch["validation_accuracy"] for epoch in model.provenance.history]

    curves = [np.mean([accuracies(seed, on) for seed in range(3)], 0) for on in (True, False)]
    warm, fresh = (np.interp(0.97, np.maximum.accumulate(one), steps) for one in curves)

    print(f"Warm, then fresh: {curves}. Steps to 97%: {warm:.0f} and {fresh:.0f}.")
    assert min(curve[-1] for curve in curves) >= 0.97
    assert warm < fresh
