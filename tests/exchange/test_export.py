"""ONNX Runtime, plain Keras and plain PyTorch give our predictions from the exported files."""

import dataclasses
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.exchange.exporting import export
from hpcc_dl.models.model import from_bytes
from hpcc_dl.records.ecl.packed import Block, read_blocks
from making import fit, mlp, network, records, score

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "examples/predict_elsewhere.py"
elsewhere = runpy.run_path(EXAMPLE)
BOTH = pytest.mark.parametrize("suffix", [".keras", ".onnx"])
RNG, ROWS = np.random.default_rng(0), 140
TABLE = {
    "spend €": [None if n % 9 == 0 else float(x) for n, x in enumerate(RNG.lognormal(3, 2, ROWS))],
    "network": RNG.choice(["3G", "4G", "5G", None], ROWS).tolist(),
    "town": [f"town {n % 70}" for n in range(ROWS)],
    "joined": [20240101 + n % 28 if n % 11 else 0 for n in range(ROWS)],
    "flag": (RNG.random(ROWS) < 0.5).tolist(),
    "kind": RNG.choice(["a", "b", "c"], ROWS).tolist(),
}
ROLES = "joined: date; town: category"
WORDS = ["Dull", "superb!", "café", "映画", "the", "film's", "B-2"]
TEXTS = {
    "review": [" ".join(RNG.choice(WORDS, n % 6)) for n in range(40)],
    "liked": ["yes", "no"] * 20,
}
IMAGES = {"image": RNG.integers(0, 256, (30, 192)).tolist(), "digit": [0, 1, 2] * 10}
NUMBERS = {name: RNG.normal(50, 10, 30).tolist() for name in "xyz"} | {
    name: (RNG.random(30) < 0.5).tolist() for name in ("hot", "wet")
}
MODULE = """
from torch import nn
def build():
    return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2))
"""


def trained(columns, described, **selection):
    return fit(records(columns, **selection), described, epochs=2, learning_rate=0.05)


def assert_reproduced(model, columns, path, given=None):
    """`given` holds the same rows as JSON would."""
    if path.suffix == ".onnx":
        pytest.importorskip("onnxruntime")
    path.write_bytes(export(model, path.suffix))
    ours = score(model, columns).answers
    about, run = elsewhere["load"](str(path))

    outputs = run(elsewhere["encode"](about, given or pa.table(columns).to_pylist()))

    assert ours.outputs.std(axis=0).max() > 1e-3  # or any constant would pass
    np.testing.assert_allclose(outputs, ours.outputs, rtol=1e-4, atol=2e-5)
    if "classes" in about["outputs"]:
        assert [elsewhere["decide"](about, row) for row in outputs] == ours.prediction


@BOTH
def test_a_calibrated_classifier_is_exported_as_it_scores(tmp_path, suffix):
    rows = {"x": np.linspace(-1, 1, 400).tolist(), "side": ["left"] * 200 + ["right"] * 200}

    model = trained(rows, mlp(4), target="side")

    assert model.provenance.logit_scale > 1
    assert_reproduced(model, rows, tmp_path / f"model{suffix}")


@pytest.fixture(scope="module")
def table_model():
    data = records(TABLE, target="kind", roles=ROLES)
    return fit(data, mlp(8), epochs=2, learning_rate=0.05, class_weights="a: 3")


@BOTH
def test_a_table_with_categories_dates_gaps_and_unseen_values(table_model, suffix, tmp_path):
    unseen = {"town": ["nowhere", *TABLE["town"][1:]], "network": ["6G", *TABLE["network"][1:]]}

    assert_reproduced(table_model, TABLE | unseen, tmp_path / f"m{suffix}")


@BOTH
def test_an_amount_takes_its_exposure_as_an_input(suffix, tmp_path):
    model = trained(NUMBERS, mlp(4), target="x", exposure="y")

    assert_reproduced(model, NUMBERS, tmp_path / f"m{suffix}")


@BOTH
def test_targets_of_different_tasks(suffix, tmp_path):
    rows = NUMBERS | {"kind": ["a", "b", "c"] * 10}

    model = trained(rows, mlp(4), target="hot, x, kind", exposure="y")

    assert_reproduced(model, rows, tmp_path / f"m{suffix}")


@BOTH
def test_the_tabular_network(suffix, tmp_path):
    described = network({"type": "tabular", "hidden": [8, 8]})

    model = trained(TABLE, described, target="kind", roles=ROLES)

    assert_reproduced(model, TABLE, tmp_path / f"m{suffix}")


@BOTH
def test_an_image_cnn(suffix, tmp_path):
    cnn = network({"type": "cnn", "filters": [4]})
    model = fit(records(IMAGES, target="digit", roles="image: pixels[8, 8, 3]"), cnn, epochs=4)

    assert_reproduced(model, IMAGES, tmp_path / f"m{suffix}")


@BOTH
def test_text(suffix, tmp_path):
    model = trained(TEXTS, "", target="liked", roles="review: text")

    assert_reproduced(model, TEXTS, tmp_path / f"m{suffix}")


@BOTH
def test_a_stored_model_with_every_role(suffix, tmp_path):
    fixtures = CHECKOUT / "tests/fixtures"
    lines = [line.split(",") for line in (fixtures / "prepared-1.hex").read_text().split()]
    blocks = (Block(int(first), *map(bytes.fromhex, rest)) for first, *rest in lines)
    columns = read_blocks(blocks).gather("test")[0].columns[:20]
    given = [
        row | {"icon": list(row["icon"]), "wave": np.frombuffer(row["wave"], "float32").tolist()}
        for row in columns.to_pylist()
    ]
    model = from_bytes((fixtures / "model-1.model").read_bytes())

    assert_reproduced(model, columns, tmp_path / f"m{suffix}", given)


@pytest.mark.parametrize(
    ("activation", "selection"),
    [
        (None, {"target": "y, z"}),
        (None, {"target": "hot, wet"}),
        (None, {"task": "reconstruction"}),
        ("sigmoid", {"target": "hot"}),
        ("linear", {"target": "hot"}),
    ],
)
def test_each_task_and_last_activation(activation, selection, tmp_path):
    last = {"activations": ["tanh", activation]} if activation else {}

    assert_reproduced(trained(NUMBERS, mlp(4, **last), **selection), NUMBERS, tmp_path / "m.keras")


@pytest.mark.long
@BOTH
@pytest.mark.parametrize(
    "layers",
    [
        [{"type": "recurrent", "hidden": [4]}],
        [{"type": "text_classifier"}],
        [
            {"type": "positions"},
            {"type": "transformer", "heads": 2, "hidden": 8},
            {"type": "GlobalAveragePooling1D"},
            {"type": "head"},
        ],
    ],
    ids=["recurrent", "convolutional", "transformer"],
)
def test_networks_of_steps(layers, suffix, tmp_path):
    data = records(TEXTS, target="liked", roles="review: text")

    assert_reproduced(fit(data, network(*layers), epochs=3), TEXTS, tmp_path / f"m{suffix}")


@pytest.mark.long
@BOTH
def test_the_example_runs_alone_and_keras_may_be_on_tensorflow(table_model, suffix, tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / f"m{suffix}").write_bytes(export(table_model, suffix))
    (tmp_path / "rows").write_text("\n".join(map(json.dumps, pa.table(TABLE).to_pylist())))

    printed = subprocess.check_output(
        [sys.executable, EXAMPLE, f"m{suffix}", "rows"],
        cwd=tmp_path,
        env=os.environ | {"KERAS_BACKEND": "tensorflow"},
        text=True,
    )

    assert printed.split() == score(table_model, TABLE).answers.prediction


@pytest.fixture(scope="module")
def module_model():
    custom = network({"type": "custom", "source": MODULE})
    return trained(NUMBERS, custom, target="hot", features="x, y, z")


def test_a_pytorch_module_as_onnx(module_model, tmp_path):
    assert_reproduced(module_model, NUMBERS, tmp_path / "m.onnx")


def test_a_user_s_keras_model_as_onnx(tmp_path):
    source = """
import keras
from keras import layers
def build():
    steps = [layers.Reshape((3, 1)), layers.Conv1D(2, 2, padding="same"), layers.GRU(2)]
    return keras.Sequential([keras.Input((3,)), *steps, layers.Dense(2, "softmax")])
"""
    custom = network({"type": "custom", "source": source})
    model = trained(NUMBERS, custom, target="hot", features="x, y, z")

    assert_reproduced(model, NUMBERS, tmp_path / "m.onnx")


def test_plain_pytorch_loads_the_weights_and_the_legend_gives_the_scaling(module_model, tmp_path):
    (path := tmp_path / "m.safetensors").write_bytes(export(module_model, ".safetensors"))
    exec(MODULE, defined := {})
    module = defined["build"]().eval()
    module.load_state_dict(safetensors.torch.load_file(path))
    with safetensors.safe_open(path, "pt") as file:
        fields = json.loads(file.metadata()["hpcc_dl"])["inputs"]
    scaled = [
        3 * torch.asinh((torch.tensor(NUMBERS[f["field"]]) - f["centre"]) / (3 * f["spread"]))
        for f in fields
    ]

    outputs = module(torch.stack(scaled, 1)).softmax(1).detach()

    np.testing.assert_allclose(outputs, score(module_model, NUMBERS).answers.outputs, atol=1e-5)


@pytest.mark.long
def test_a_network_that_cannot_be_traced_is_captured_quietly(tmp_path, capfd):
    custom = network({"type": "custom", "source": MODULE.replace("BatchNorm1d", "RMSNorm")})
    model = trained(NUMBERS, custom, target="hot", features="x, y, z")

    assert_reproduced(model, NUMBERS, tmp_path / "m.onnx")
    assert capfd.readouterr().out == ""


@pytest.mark.long
def test_a_network_that_onnx_would_get_wrong_is_refused():
    pytest.importorskip("onnxruntime")
    source = """
from torch import nn
class Net(nn.Linear):
    def forward(self, rows):
        return super().forward(rows) * (10 if rows.detach().numpy().shape[0] == 2 else 1)
def build():
    return Net(3, 2)
"""
    custom = network({"type": "custom", "source": source})
    model = trained(NUMBERS, custom, target="hot", features="x, y, z")

    with pytest.raises(ModelError, match="cannot be written as ONNX"):
        export(model, ".onnx")


def test_what_a_format_cannot_hold_is_refused_by_name(table_model, module_model):
    with pytest.raises(ModelError, match=r"custom PyTorch .* as \.safetensors or \.onnx"):
        export(module_model, ".keras")
    with pytest.raises(ModelError, match=r"Keras layers .* as \.keras or \.onnx"):
        export(table_model, ".safetensors")
    with pytest.raises(ModelError, match="ensemble of 2"):
        export(dataclasses.replace(table_model, members=table_model.members * 2), ".onnx")
    with pytest.raises(OptionError, match=r'received "\.h5"'):
        export(table_model, ".h5")


@BOTH
def test_untidy_rows_with_names_times_emoji_and_wild_or_fine_numbers(suffix, tmp_path):
    rows, start = range(ROWS), np.datetime64("2024-01-01T00:00:00")
    columns = {
        "surname": [f"{n * 7919 % 997:x}{['ssön', 'escu'][n % 2]}" for n in rows],
        "seen": [str(start + 40_003 * n) if n % 13 else None for n in rows],
        "fine": [1e9 + n % 17 if n % 9 else None for n in rows],
        "size": RNG.normal(50, 10, ROWS).tolist(),
        "member": [[1, None, None][n % 3] for n in rows],
        "paid": [["Y", ""][n % 5 == 0] for n in rows],
        "shop": [f"{11 + n % 3}.0" for n in rows],
        "town": [["Oslo", "Bergen"][n % 7 == 0] for n in rows],
        "note": [f"it came today {'😀😡'[n % 2]}" for n in rows],
        "visits": [[{"at": str(start + 7_001 * n)}] * (n % 3) for n in rows],
        "label": ["a", "b"] * (ROWS // 2),
    }
    model = trained(columns, mlp(8), target="label", roles="shop: category")
    later = {
        "size": [1e9, -1e9, *columns["size"][2:]],
        "member": [n % 2 for n in rows],
        "paid": [n % 2 == 0 for n in rows],
        "shop": [11 + n % 3 for n in rows],
        "town": [f" {town.upper()}" for town in columns["town"]],
    }

    assert_reproduced(model, columns | later, tmp_path / f"m{suffix}")
    assert model.member.preprocessing.features[0].encoder.hashes


@pytest.mark.long
def test_a_subclassed_keras_model_as_onnx(tmp_path):
    source = """
import keras
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = keras.layers.Dense(4, "gelu"), keras.layers.Dense(2)
    def call(self, rows):
        return keras.ops.softmax(self.head(self.hidden(rows)))
def build():
    return Net()
"""
    model = trained(NUMBERS, network({"type": "custom", "source": source}), target="hot")

    assert_reproduced(model, NUMBERS, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="custom Keras network"):
        export(model, ".keras")


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "columns", "selection"),
    [
        ("text", TEXTS, {"target": "liked", "roles": "review: text(length = 8)"}),
        ("image", IMAGES, {"target": "digit", "roles": "image: pixels[8, 8, 3]"}),
    ],
    ids=["text", "image"],
)
def test_a_pretrained_network_as_onnx(kind, columns, selection, tmp_path):
    pytest.importorskip("transformers")
    import encoders

    folder = getattr(encoders, f"save_{kind}_encoder")(tmp_path)
    model = trained(columns, encoders.pretrained(folder), **selection)

    assert_reproduced(model, columns, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="pretrained network"):
        export(model, ".keras")


def test_a_model_marked_for_tensorflow_exports_without_it(table_model, tmp_path):
    member = dataclasses.replace(table_model.member, framework="tensorflow")
    (path := tmp_path / "m.keras").write_bytes(
        export(dataclasses.replace(table_model, members=[member]), ".keras")
    )
    about, run = elsewhere["load"](str(path))

    outputs = run(elsewhere["encode"](about, pa.table(TABLE).to_pylist()))

    np.testing.assert_allclose(outputs, score(table_model, TABLE).answers.outputs, atol=2e-5)


def test_a_graph_of_two_inputs_that_share_a_field(tmp_path):
    graph = network(
        {"type": "input", "fields": "x, y"},
        {"type": "Dense", "units": 3},
        {"type": "label", "name": "left"},
        {"type": "input", "fields": "y, z, wet"},
        {"type": "Concatenate", "others": ["left"]},
        {"type": "head"},
    )

    assert_reproduced(trained(NUMBERS, graph, target="hot"), NUMBERS, tmp_path / "m.keras")
