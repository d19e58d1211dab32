"""model.custom on the torch backend."""

import dataclasses
import textwrap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import precision_score
from torch import nn

from hpcc_dl.cli.main import main
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.models import model as stored
from hpcc_dl.networks.custom import source
from hpcc_dl.records.source import Chunk
from making import evaluate, fit, network, records, score

TORCH = """
    from torch import nn

    def build(shape, outputs):
        return nn.Sequential(
            nn.Linear(shape[0], 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Dropout(0.1),
            nn.Linear(16, outputs))
"""
SEQUENTIAL = """
    import keras
    from keras import layers

    def build(outputs):
        return keras.Sequential([layers.Dense(16, "relu"), layers.Dense(outputs, "softmax")])
"""
SUBCLASSED = """
    import keras
    from keras import layers, ops

    class Scale(keras.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape[1:], "ones")

        def call(self, values):
            return values * self.gain

    class Net(keras.Model):
        def __init__(self, outputs):
            super().__init__()
            self.last, self.first = layers.Dense(outputs), layers.Dense(16, "relu")
            self.scale, self.thin = Scale(), layers.Dropout(0.1)

        def call(self, values, training=False):
            hidden = self.thin(self.scale(self.first(values)), training=training)
            return ops.softmax(self.last(hidden))

    def build(outputs):
        return Net(outputs)
"""
KINDS = {"torch": TORCH, "sequential": SEQUENTIAL, "subclassed": SUBCLASSED}
QUICK = {"epochs": 4, "batch_size": 48, "learning_rate": 0.03, "validation_share": 0}
ONCE = QUICK | {"epochs": 1}


def custom(text, more="", **arguments):
    return network({"type": "custom", "source": text + more, **arguments})


def table(classes=3, rows=192):
    random = np.random.default_rng(0)
    label = np.arange(rows) % classes
    points = (np.eye(4)[label] + random.normal(0, 0.1, (rows, 4))).astype(np.float32)
    return {"points": points.tolist(), "label": [f"c{code}" for code in label]}


def data(columns=None, **selection):
    return records(columns or table(), target="label", **selection)


def outputs(model, columns=None):
    return score(model, columns or table()).answers.outputs


def features(model, layer):
    chunk = Chunk.at(1, pa.record_batch(table()))
    return Scorer(model, EvaluateOptions()).features(chunk, layer).answers.outputs


@pytest.fixture(scope="module", params=KINDS)
def trained(request):
    return fit(data(), custom(KINDS[request.param]), **QUICK)


def test_a_network_learns_and_is_the_same_once_loaded(trained):
    loaded = stored.from_bytes(stored.to_bytes(trained), allow_code=True)

    assert evaluate(loaded, data())["accuracy"] > 0.95
    # A softmax that was applied twice could not give more than e / (e + 2).
    assert outputs(loaded).max(1).mean() > 0.7
    np.testing.assert_array_equal(outputs(loaded), outputs(trained))


def test_one_seed_gives_one_model(trained):
    again = fit(data(), trained.member.description, **QUICK)

    np.testing.assert_equal(again.member.weights, trained.member.weights)


def test_the_default_features_are_what_the_last_layer_takes(trained):
    weights = trained.member.weights.values()
    kernel = next(w if w.shape == (16, 3) else w.T for w in weights if w.size == 48)
    bias = next(w for w in weights if w.shape == (3,))

    logits = torch.tensor(features(trained, "") @ kernel + bias)

    np.testing.assert_allclose(logits.softmax(1), outputs(trained), atol=1e-5)


def test_freezing_the_body_moves_only_the_last_layer(trained):
    further = fit(data(), start_from=trained, freeze="body", **ONCE)

    before, after = trained.member.weights, further.member.weights
    moved = [before[name].size for name in before if (before[name] != after[name]).any()]
    assert sorted(moved) == [3, 48]


@pytest.mark.parametrize("kind", KINDS)
def test_a_network_with_a_fixed_size_still_learns_a_new_class(kind):
    text = KINDS[kind].replace("(outputs,", "(3,").replace("Net(outputs)", "Net(3)")
    earlier = fit(data(), custom(text.replace("16, outputs", "16, 3")), **ONCE)

    grown = fit(data(table(4)), start_from=earlier, **QUICK | {"epochs": 8})

    assert evaluate(grown, data(table(4)))["accuracy"] > 0.95


def test_a_module_keeps_its_own_names_and_its_buffers():
    model = fit(data(), custom(TORCH), **ONCE)
    module = nn.Sequential(
        nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3)
    )
    module.load_state_dict({name: torch.tensor(w) for name, w in model.member.weights.items()})
    given = torch.tensor(features(model, "layer_0"))

    assert module[1].num_batches_tracked == 4
    assert (given < 0).any()  # which the ReLU that works in place would have erased
    expected = module[1:].eval()(given).softmax(1).detach()
    np.testing.assert_allclose(outputs(model), expected, atol=1e-6)


def test_a_subclassed_model_lists_its_layers_in_the_order_of_their_use():
    layers = fit_job.preview(custom(SUBCLASSED), data())

    assert [(layer.kind, layer.shape, layer.parameters) for layer in layers[1:]] == [
        ("Dense", [16], 80),
        ("Scale", [16], 16),
        ("Dropout", [16], 0),
        ("Dense", [3], 51),
    ]


def test_a_module_s_loss_and_metrics_take_logits_and_then_classes():
    own = """
    loss = nn.CrossEntropyLoss(label_smoothing=0.2)
    metrics = {"least": lambda logits, classes: logits.softmax(1).max(1).values.min()}
    """
    model = fit(data(), custom(TORCH, own), **QUICK)

    found, given = evaluate(model, data()), outputs(model)

    smoothed = 0.8 * np.eye(3)[np.arange(192) % 3] + 0.2 / 3
    assert found["loss"] == pytest.approx(-(smoothed * np.log(given)).sum(1).mean(), rel=1e-4)
    assert found["metrics"] == [{"name": "least", "value": pytest.approx(given.max(1).min())}]
    assert given.max(1).mean() < 0.93  # the loss has kept it from being sure


def test_a_keras_model_s_compiled_loss_and_metrics_are_used():
    text = """
    import keras

    def lopsided(y_true, y_pred):
        return keras.ops.square(y_true - y_pred) * (1 + y_true)

    def build():
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1, "sigmoid")])
        model.compile(loss=lopsided, metrics=["accuracy", keras.metrics.Precision(0.3)])
        return model
    """
    model, truth = fit(data(table(2)), custom(text), **ONCE), np.arange(192) % 2

    found, given = evaluate(model, data(table(2))), outputs(model, table(2))[:, 1]

    assert found["loss"] == pytest.approx(((truth - given) ** 2 * (1 + truth)).mean(), rel=1e-4)
    precision = pytest.approx(precision_score(truth, given > 0.3))
    assert found["metrics"] == [{"name": "precision", "value": precision}]


def test_a_regression_s_loss_works_in_the_target_s_own_units():
    text = """
    from torch import nn

    class Line(nn.Linear):
        def forward(self, values):
            return super().forward(values).squeeze()

    def build(shape):
        return Line(shape[0], 1)

    loss = nn.functional.l1_loss
    """
    columns = {"x": np.linspace(0, 1, 64), "label": 1_000 + 500 * np.linspace(0, 1, 64)}
    model = fit(data(columns), custom(text), **ONCE)

    error = np.abs(score(model, columns).answers.value - columns["label"]).mean()

    assert evaluate(model, data(columns))["loss"] == pytest.approx(error, rel=1e-3)


def test_inputs_are_fed_by_named_fields_and_a_lone_text_comes_as_ids():
    text = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self, words, width, outputs):
            super().__init__()
            self.bag, self.last = nn.EmbeddingBag(words, 4), nn.Linear(4 + width, outputs)

        def forward(self, ids, others):
            return self.last(torch.cat([self.bag(ids), others], 1))

    def build(shape, vocabulary, outputs):
        return Net(vocabulary[0], shape[1][0], outputs)
    """
    code = np.arange(192) % 4
    columns = {
        "title": [("a dull film", "a fine film")[n % 2] for n in code],
        "note": [("came by post", "came by hand")[n // 2] for n in code],
        "age": np.arange(192.0) % 7,
        "label": [f"c{n}" for n in code],
    }
    given = data(columns, roles="title: text; note: text")

    model = fit(given, custom(text, inputs=["title", "note, age"]), **QUICK)

    assert evaluate(model, data(columns))["accuracy"] > 0.95
    assert [layer["name"] for layer in model.provenance.layers] == ["fields_2", "bag", "last"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n  def build(:\n  ", r"line 2: SyntaxError: .*\n  line 2: def build\(:"),
        ("x = 1\ny = x / 0", r"line 2: ZeroDivisionError: division by zero\n  line 2: y = x / 0"),
        ("raise SystemExit(3)", "line 1: SystemExit"),
        ("import tensorflow as tf", "line 1: .* needs backend := 'tensorflow'"),
        ("x = 1", r"define build\(\), found none"),
        (" ", "expected Python that defines build"),
        ("def build(): pass", "Keras model or a torch.nn.Module, received NoneType"),
        ("def build(output): pass", 'Did you mean "outputs"'),
        (TORCH.replace("shape[0]", "shape[1]"), r"line 6: IndexError(.|\n)*nn.Linear\(shape\[1\]"),
        (TORCH.replace("shape[0]", "5"), r"a forward pass on rows of shape \[4\]: .*mat1"),
        (TORCH.replace("16, outputs", "16, 7"), r"shape \[7\], but the multiclass target needs"),
        (TORCH + "    loss = lambda a, b: 1.0", "loss: expected it to return a tensor"),
        (TORCH + "    metrics = [lambda a, b: a.wrong]", "line 8: AttributeError"),
        (
            SUBCLASSED.replace("* self.gain", "* self.gian"),
            r"line 10: AttributeError: [^\n]*gian[^\n]*\n  line 19: hidden.*\n  line 10: return",
        ),
        (
            SUBCLASSED.replace("def call(self, values, t", "def train_step(self, values, t"),
            "Net.train_step would never be called",
        ),
    ],
)
def test_a_slip_is_shown_at_its_line(text, message):
    with pytest.raises(OptionError, match=message):
        fit(data(), custom(text), **ONCE)


def test_an_error_that_comes_only_in_training_is_shown_at_its_line():
    text = """
    from torch import nn

    class Net(nn.Linear):
        def forward(self, values):
            assert not self.training, "too late"
            return super().forward(values)

    def build():
        return Net(4, 3)
    """
    with pytest.raises(OptionError, match="line 6: AssertionError: too late\n  line 6: assert not"):
        fit(data(), custom(text), **ONCE)


@pytest.mark.parametrize("ending", ["sigmoid", "relu"])
def test_a_regression_that_could_not_reach_its_values_is_refused(ending):
    columns = table() | {"label": np.linspace(0, 1, 192)}

    with pytest.raises(OptionError, match="expected a linear last layer for a regression"):
        fit(data(columns), custom(SUBCLASSED.replace("softmax", ending)), **ONCE)


def test_weights_are_refused_with_a_loss_of_the_whole_batch():
    described = custom(TORCH, "    loss = nn.functional.cross_entropy")

    with pytest.raises(OptionError, match="class weights need a number for each row"):
        fit(data(), described, class_weights="c0: 2", **ONCE)
    with pytest.raises(OptionError, match="row weights need a number for each row"):
        fit(data(table() | {"w": np.arange(192.0)}, weight="w"), described, **ONCE)


def test_loading_runs_no_source_until_that_is_allowed(tmp_path):
    mark = tmp_path / "ran"
    content = stored.to_bytes(
        fit(data(), custom(TORCH, f"    open('{mark}', 'w').close()"), **ONCE)
    )
    mark.unlink()

    with pytest.raises(ModelError, match="allowCode := TRUE"):
        stored.from_bytes(content)
    assert not mark.exists()
    outputs(stored.from_bytes(content, allow_code=True))
    assert mark.exists()


def test_a_node_s_switch_stops_new_saved_and_already_loaded_models(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "SWITCH", tmp_path / "no-custom-source")
    model = fit(data(), custom(TORCH), **ONCE)
    loaded = Scorer(model, EvaluateOptions())
    source.SWITCH.touch()

    for attempt in (
        lambda: fit(data(), custom(textwrap.dedent(TORCH) + "1 / 0"), **ONCE),
        lambda: fit(data(), custom(SEQUENTIAL), backend="tensorflow", **ONCE),
        lambda: fit(data(), start_from=model, **ONCE),
        lambda: outputs(model),
        lambda: loaded.evaluate(data()),
    ):
        with pytest.raises(OptionError, match=r"turned off on .* by .*no-custom-source"):
            attempt()


def test_a_stored_model_of_format_1_gives_each_weight_to_its_layer():
    content = (Path(__file__).parents[1] / "fixtures/custom-1.model").read_bytes()
    model = stored.from_bytes(content, allow_code=True)
    last, last_bias, first, first_bias, gain = map(
        model.member.weights.get, sorted(model.member.weights)
    )

    taken = features(model, "1")
    logits = (np.maximum(taken @ first + first_bias, 0) * gain) @ last + last_bias

    np.testing.assert_allclose(outputs(model), torch.tensor(logits).softmax(1), atol=1e-5)


def test_the_command_line_trains_a_file_and_scores_only_with_leave(tmp_path, capsys):
    text, rows, out = (str(tmp_path / name) for name in ("net.py", "rows.csv", "net.model"))
    Path(text).write_text(TORCH + "    metrics = {'one': lambda a, b: b * 0 + 1}")
    Path(rows).write_text("x,label\n" + "".join(f"{n % 2},c{n % 2}\n" for n in range(40)))

    assert (
        main(["train", rows, "--target=label", "--custom", text, "--epochs=1", "--out", out]) == 0
    )
    assert main(["evaluate", out, rows]) == 1
    assert "--allow-code" in capsys.readouterr().err
    assert main(["evaluate", out, rows, "--allow-code"]) == 0
    assert ["one", "1"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_source_of_a_later_format_is_refused():
    model = fit(data(), custom(TORCH), **ONCE)
    member = dataclasses.replace(model.member, network=model.member.network | {"format": 2})

    with pytest.raises(ModelError, match="source is of format 2"):
        outputs(dataclasses.replace(model, members=[member]))
