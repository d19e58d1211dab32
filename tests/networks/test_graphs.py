"""Branches, shared layers, inputs by field, and the ready-made networks."""

import re

import numpy as np
import pytest

from hpcc_dl.errors import OptionError
from hpcc_dl.jobs.fit import preview
from hpcc_dl.models.model import from_bytes, to_bytes
from making import evaluate, fit, network, records, score

HEAD = {"type": "head"}


def dense(units, **more):
    return {"type": "Dense", "units": units, **more}


def move(kind, name):
    return {"type": kind, "name": name}


def fields(names):
    return {"type": "input", "fields": names}


def join(kind, *labels):
    return {"type": kind, "others": labels}


def table(rows=300):
    a, b, c = np.random.default_rng(0).normal(size=(3, rows))
    return {"a": a, "b": b, "c": c, "y": a > b}


def orders(seed):
    """Which of two tokens comes first: a bag of them cannot tell."""
    rng = np.random.default_rng(seed)
    lists = [rng.permutation(5).tolist() for _ in range(400)]
    return records(
        {"w": lists, "y": [w.index(0) < w.index(1) for w in lists]}, target="y", roles="w: tokens"
    )


def test_two_inputs_share_a_layer_and_the_model_needs_only_their_fields():
    siamese = network(
        *(fields("a"), dense(4), move("label", "shared"), fields("B"), move("again", "shared")),
        *(join("Subtract", "shared"), HEAD),
    )

    model = fit(records(table(), target="y"), siamese, epochs=20, learning_rate=0.03)

    model = from_bytes(to_bytes(model))
    assert sum(weight.size for weight in model.member.weights.values()) == (4 + 4) + (8 + 2)
    assert score(model, {"a": [2.0, -1.0], "b": [1.0, 1.0]}).answers.prediction == ["true", "false"]


def test_a_skip_connection_and_a_branch_compute_what_they_say():
    text = network(
        *(dense(3), move("label", "x"), dense(3, activation="relu"), join("Add", "x")),
        *(
            move("label", "left"),
            move("branch", "x"),
            dense(2),
            join("Concatenate", "left"),
            dense(1),
        ),
    )
    columns = {
        "v": np.random.default_rng(0).integers(0, 256, (20, 4), np.uint8),
        "y": np.arange(20) / 3,
    }
    pixels, columns["v"] = columns["v"] / 255, [row.tobytes() for row in columns["v"]]

    model = fit(records(columns, target="y"), text, epochs=1)

    ordered = sorted(model.member.weights.items())
    first, left, right, last = (
        (ordered[n][1], ordered[n + 1][1])
        for shape in ((4, 3), (3, 3), (3, 2), (5, 1))
        for n, (_, weight) in enumerate(ordered)
        if weight.shape == shape
    )
    x = pixels @ first[0] + first[1]
    joined = np.hstack([x @ right[0] + right[1], x + np.maximum(0, x @ left[0] + left[1])])
    expected = model.member.preprocessing.task.restore(joined @ last[0] + last[1])
    np.testing.assert_allclose(
        score(model, columns).answers.outputs, expected, rtol=1e-4, atol=1e-4
    )


def test_a_label_names_its_layer_unless_it_cannot():
    labelled = [(dense(3), "x"), (join("Add", "x"), "sum"), (dense(2), "a.b"), (HEAD, "numbers")]
    steps = [step for layer, label in labelled for step in (layer, move("label", label))]

    found = preview(network(*steps), records(table(40), target="y"))

    assert [layer.name for layer in found] == ["numbers", "x", "sum", "dense_5", "dense_7"]


def head(targets):
    return {"type": "head", "targets": targets}


def test_each_head_predicts_its_own_fields_in_the_order_of_the_targets():
    rows = table()
    rows |= {"x": 10 * rows["a"], "y": rows["b"] + 5, "z": -rows["a"]}
    # Each head sees only the field that its targets follow from, so a mix-up could not learn.
    text = network(fields("b"), dense(3), head("Y"), fields("a"), head("z, x"))

    model = fit(records(rows, target="x, y, z"), text, epochs=15, learning_rate=0.05)

    answers = score(from_bytes(to_bytes(model)), {"a": [1.0], "b": [-2.0]}).answers
    np.testing.assert_allclose(answers.outputs, [[10, 3, -1]], rtol=0.05)


def test_heads_of_flags_share_a_trunk_which_is_the_body():
    rows = table()
    rows["z"] = rows["c"] > 0
    text = network(dense(6), head("y"), dense(4), head("z"))

    first = fit(records(rows, target="y, z"), text, epochs=8, learning_rate=0.05)
    second = fit(records(rows, target="y, z"), start_from=first, freeze="body", epochs=1)

    said = score(first, {"a": [2.0, 0.0], "b": [0.0, 2.0], "c": [-2.0, 2.0]}).answers.prediction
    assert said == ["y", "z"]
    before, after = first.member.weights, second.member.weights
    changed = [before[name].shape for name in before if (before[name] != after[name]).any()]
    assert sorted(changed) == [(1,), (1,), (4, 1), (6, 1)]


@pytest.mark.parametrize(
    ("target", "steps", "complaint"),
    [
        ("b, k", [head("b"), head("k")], 'received numbers for "b", classes for "k"'),
        ("b, c", [head("b")], "expected a head for every target, but none names c."),
        ("b, c", [head("b, c"), head("c")], 'Layer 2 (Head): an earlier head predicts "c"'),
        ("b, c", [head("b"), head("cc")], 'the field "cc" is unknown. Did you mean "c"?'),
        ("b, c", [head("b"), dense(2)], "Layer 2 (Dense): expected a head that names its targets"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_heads_that_do_not_match_the_targets_are_refused(target, steps, complaint):
    rows = {**table(40), "k": [1, 2, 3, 4] * 10}
    with pytest.raises(OptionError, match=re.escape(complaint)):
        preview(network(*steps), records(rows, target=target))


def test_a_regularizer_and_an_initializer_reach_the_layer_before_them():
    def kernel(*amendments):
        text = network(dense(8), *amendments, HEAD)
        weights = fit(
            records(table(), target="y"), text, epochs=1, learning_rate=0.02
        ).member.weights
        return next(weight for weight in weights.values() if weight.shape == (3, 8))

    assert np.abs(kernel({"type": "regularizer", "l1": 10.0})).sum() < 0.8 * np.abs(kernel()).sum()
    assert kernel(move("initializer", "Ones")) == pytest.approx(1, abs=0.25)


@pytest.mark.long
@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "recurrent", "hidden": [16]}],
        [{"type": "text_classifier", "width": 8, "filters": 16, "dropout": 0}],
        [
            *({"type": "Embedding", "output_dim": 16, "mask_zero": True}, {"type": "positions"}),
            *(
                {"type": "transformer", "heads": 2, "hidden": 16},
                {"type": "GlobalAveragePooling1D"},
                HEAD,
            ),
        ],
    ],
    ids=["recurrent", "text classifier", "transformer"],
)
def test_a_sequence_network_learns_order(steps):
    rate = 0.003 if len(steps) > 1 else 0.02  # a transformer needs gentler steps
    model = fit(orders(0), network(*steps), epochs=15, batch_size=32, learning_rate=rate)

    assert evaluate(model, orders(1))["accuracy"] > 0.9


@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "recurrent", "hidden": [4, 4]}],
        [
            {"type": "positions"},
            {"type": "transformer", "heads": 1, "hidden": 4},
            {"type": "GlobalAveragePooling1D"},
            HEAD,
        ],
    ],
    ids=["recurrent", "transformer"],
)
def test_padding_has_no_say(steps):
    model = fit(orders(0), network(*steps), epochs=1)
    before = score(model, {"w": [[3, 1]]}).answers.outputs

    table = next(weight for weight in model.member.weights.values() if weight.shape == (7, 64))
    table[0] = np.arange(64)

    np.testing.assert_allclose(score(model, {"w": [[3, 1]]}).answers.outputs, before, atol=1e-5)
    table[2:] = np.arange(64)
    assert not np.allclose(score(model, {"w": [[3, 1]]}).answers.outputs, before, atol=1e-5)


@pytest.mark.long
def test_a_resnet_tells_stripes_apart():
    stripes = np.tile([0, 200], (8, 4)) + np.random.default_rng(0).integers(0, 50, (200, 8, 8))
    images = [
        (image.T if n % 2 else image).astype(np.uint8).tobytes() for n, image in enumerate(stripes)
    ]

    def data():
        return records({"i": images, "y": [0, 1] * 100}, target="y", roles="i: pixels[8, 8]")

    model = fit(
        data(), network({"type": "resnet", "filters": [4, 8]}), epochs=5, learning_rate=0.01
    )

    assert evaluate(model, data())["accuracy"] > 0.95
    assert [layer["shape"] for layer in model.provenance.layers if layer["kind"] == "Add"] == [
        [8, 8, 4],
        [4, 4, 8],
    ]


def test_an_autoencoder_finds_the_row_that_is_off_the_line():
    t = np.random.default_rng(0).normal(size=500)
    data = records({"a": t, "b": 2 * t, "c": -t}, task="reconstruction")

    model = fit(
        data, network({"type": "autoencoder", "hidden": [8, 1]}), epochs=20, learning_rate=0.01
    )

    usual, odd = score(model, {"a": [1.0, 1.0], "b": [2.0, -2.0], "c": [-1.0, -1.0]}).answers.value
    assert odd > 20 * usual


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        (
            [dense(2), move("label", "skip"), join("Add", "skpi")],
            'Layer 3 (Add): The label "skpi" is unknown. Did you mean "skip"?',
        ),
        (
            [dense(2), move("label", "x"), dense(3), join("Add", "x")],
            "Layer 4 (Add) does not fit its input of shape [3] and [2]",
        ),
        (
            [dense(2), {"type": "LSTM", "units": 2}, HEAD],
            "Layer 2 (LSTM) does not fit its input of shape [2]. Expected rows of shape [any, any]",
        ),
        (
            [dense(2), move("label", "x"), move("again", "x")],
            "Layer 3 (again) does not fit its input of shape [2]. Expected rows of shape [3]",
        ),
        ([dense(2, shape=[5])], "Layer 1 (Dense): The network takes rows of shape [5], but the"),
        ([dense(2), {"type": "RepeatVector", "n": 2}], "Layer 2 (RepeatVector): The network gives"),
        ([move("label", "x"), dense(2), move("label", "x")], 'the label "x" is already taken'),
        (
            [fields("a"), dense(2), fields("b"), HEAD],
            "expected every input to lead to the last layer",
        ),
        ([dense(2), fields("b"), HEAD], "Layer 1: expected an input"),
        ([fields("aa"), HEAD], 'input: the field "aa" is unknown. Did you mean "a"?'),
        ([move("label", "x"), dense(2), move("again", "x")], "expected the label of one layer"),
        ([{"type": "Embedding", "output_dim": 2}], "expected an input of one text or tokens field"),
        ([{"type": "Lambda"}], "Lambda cannot be used, because it carries code"),
        ([{"type": "GroupNormalisation"}], 'Did you mean "GroupNormalization"?'),
        (
            [{"type": "LSTM", "arguments": '{"unit": 2}'}],
            'Argument "unit" is unknown. Did you mean "units"?',
        ),
        ([{"type": "LSTM", "arguments": "units=2"}], "arguments: expected JSON such as"),
        ([{"type": "LSTM"}], "missing 1 required positional argument: 'units'"),
        (
            [dense(2, dtype={"class_name": "system", "module": "os"})],
            "dtype: expected a number, text or a list",
        ),
        ([dense(2), move("initializer", "HeNormall")], 'Did you mean "HeNormal"?'),
        ([{"type": "Flatten"}, {"type": "regularizer"}], "expected a layer with weights before it"),
        (
            [dense(2), {"type": "transformer", "heads": 1, "hidden": 1}],
            "Expected rows of shape [steps, values]",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused(steps, complaint):
    with pytest.raises(OptionError, match=re.escape(complaint)):
        preview(network(*steps), records(table(40), target="y"))
