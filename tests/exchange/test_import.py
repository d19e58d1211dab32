"""hpcc-dl import, as a user runs it."""

import csv
import io
import re
import shlex
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from keras import layers

from hpcc_dl.cli.main import main
from hpcc_dl.errors import ModelError
from hpcc_dl.models.combining import average
from hpcc_dl.models.model import from_bytes

CHECKOUT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
NUMBERS = RNG.normal([50, 0, 1_000], [10, 1, 300], (40, 3)).round(2).astype(np.float32)
PIXELS = RNG.integers(0, 256, (12, 6, 6, 1), np.uint8)
FIELDS = "--rows customers.csv --target churned --features age,spend,income"
DIGITS = "--rows digits --layout 'INTEGER1 label; DATA36 image' --target label"
MODULE = """
from torch import nn
def build():
    return nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    table = pd.DataFrame(NUMBERS, columns=["age", "spend", "income"])
    table["plan"], table["churned"] = ["gold", "basic"] * 20, np.where(table.spend > 0, "yes", "no")
    table.to_csv("customers.csv", index=False)
    Path("digits").write_bytes(b"".join(bytes([n % 3]) + p.tobytes() for n, p in enumerate(PIXELS)))
    Path("network.py").write_text(MODULE)

    def command(line, status=0):
        capsys.readouterr()
        found = main(shlex.split(line))
        printed = capsys.readouterr()
        assert found == status, printed.err
        assert not (status and Path("m").exists())
        return printed.err if status else printed.out

    return command


def outputs(printed):
    cells = [row["outputs"] for row in csv.DictReader(io.StringIO(printed))]
    return np.array([re.findall(r"[-+.\de]+", cell) for cell in cells], float)


def saved(*parts, shape=(3,)):
    model = keras.Sequential([keras.Input(shape), *parts])
    model.save("theirs.keras")
    return model


def their_module():
    exec(MODULE, defined := {})
    module = defined["build"]()
    for _ in range(60):  # so that its statistics are the rows'
        module(torch.from_numpy(NUMBERS))
    safetensors.torch.save_file(module.state_dict(), "theirs.safetensors")
    return module.eval()


def test_a_keras_model_scores_as_in_keras_and_trains_further(run):
    normalize = layers.Normalization()
    normalize.adapt(NUMBERS)
    model = saved(normalize, layers.Dense(4, "relu"), layers.Dense(1, "sigmoid"))
    expected = model.predict(NUMBERS, verbose=0)[:, 0]

    printed = run(f"import theirs.keras {FIELDS} --out m")
    run("train customers.csv --start-from m --epochs 10 --learning-rate 0.1 --out further")

    np.testing.assert_allclose(outputs(run("score m customers.csv"))[:, 1], expected, atol=1e-5)
    assert f"Accuracy: {np.mean((expected >= 0.5) == (NUMBERS[:, 1] > 0)):.6f}" in printed
    assert float(re.search(r"accuracy +(\S+)", run("evaluate further customers.csv"))[1]) > 0.85


def test_imported_networks_are_averaged_only_if_they_had_the_same_weights(run):
    theirs, imported = saved(layers.Dense(2, "softmax")), []
    for sign in (1, 1, -1):
        theirs.set_weights([sign * weight for weight in theirs.get_weights()])
        theirs.save("theirs.keras")
        run(f"import theirs.keras {FIELDS} --out {len(imported)}")
        imported.append(from_bytes(Path(str(len(imported))).read_bytes()))

    average(imported[:2])
    with pytest.raises(ModelError, match="started from the imported weights"):
        average(imported[1:])


def test_a_regression_keeps_its_own_units_and_the_order_of_features(run):
    model = saved(layers.Dense(1), shape=(2,))

    run("import theirs.keras --rows customers.csv --target income --features spend,age --out m")

    expected = model.predict(NUMBERS[:, [1, 0]], verbose=0)
    np.testing.assert_allclose(outputs(run("score m customers.csv")), expected, rtol=1e-5)


def test_a_flag_among_a_regression_s_targets_is_read_as_the_network_gives_it(run):
    model = saved(layers.Dense(2), shape=(2,))
    pd.read_csv("customers.csv").eval("rich = income > 0").to_csv("customers.csv", index=False)

    run(
        "import theirs.keras --rows customers.csv --target rich,income --features age,spend --out m"
    )

    expected = model.predict(NUMBERS[:, :2], verbose=0)
    np.testing.assert_allclose(outputs(run("score m customers.csv")), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("rescales", "flag", "taken"),
    [
        (False, "", PIXELS / 255),
        (True, "", PIXELS),
        (True, "--pixels unit", PIXELS / 255),
        (False, "--pixels signed", PIXELS / 127.5 - 1),
    ],
)
def test_a_cnn_is_given_pixels_in_its_own_range(run, rescales, flag, taken):
    first = [layers.Rescaling(1 / 255)] * rescales
    parts = layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Flatten()
    model = saved(*first, *parts, layers.Dense(3, "softmax"), shape=(6, 6, 1))

    run(f"import theirs.keras {DIGITS} {flag} --out m")

    expected = model.predict(taken, verbose=0)
    np.testing.assert_allclose(outputs(run("score m digits")), expected, atol=1e-5)


def test_classes_that_are_plainly_in_another_order_must_be_stated(run):
    model = saved(layers.Dense(2, "softmax"))
    model.set_weights([np.array([[0, 0], [1, -1], [0, 0]]), np.zeros(2)])
    model.save("theirs.keras")

    refusal = run(f"import theirs.keras {FIELDS} --out m", status=1)

    assert re.search("right for 0 of 40 rows .* 40 if .* yes,no. Say with --classes", refusal)
    assert "Accuracy: 1.0" in run(f"import theirs.keras {FIELDS} --classes yes,no --out m")


def test_pixels_that_are_plainly_in_another_range_must_be_stated(run):
    Path("digits").write_bytes((b"\0" + b"\x40" * 36 + b"\1" + b"\xc0" * 36) * 30)
    model = saved(layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(6, 6, 1))
    model.set_weights([np.full((36, 1), 1 / 36), np.array([-128])])
    model.save("theirs.keras")

    refusal = run(f"import theirs.keras {DIGITS} --out m", status=1)

    assert "60 of 60 rows' classes with --pixels bytes, and only 30 with the default" in refusal
    assert "Accuracy: 1.0" in run(f"import theirs.keras {DIGITS} --pixels bytes --out m")


def test_a_network_of_ids_learns_a_new_class_after_import(run):
    model = saved(layers.Embedding(9, 4), layers.Flatten(), layers.Dense(2, "softmax"))
    ids = np.arange(60).reshape(20, 3) % 9
    pd.DataFrame({"ids": ids.tolist(), "label": ["a", "b"] * 10}).to_parquet("two.parquet")
    pd.DataFrame({"ids": ids.tolist(), "label": [*"abcc"] * 5}).to_parquet("three.parquet")

    run("import theirs.keras --rows two.parquet --target label --out m")
    run("train three.parquet --start-from m --epochs 1 --out further")

    expected = model.predict(ids, verbose=0)
    np.testing.assert_allclose(outputs(run("score m two.parquet")), expected, atol=1e-5)
    assert outputs(run("score further two.parquet")).shape == (20, 3)


def test_an_export_comes_back_with_what_keras_taught_it(run):
    run("train customers.csv --target churned --mlp 4 --epochs 1 --out ours")
    run("export ours --out ours.keras")
    run("import ours.keras --out back")
    model = keras.saving.load_model("ours.keras")
    inputs = dict(zip(["age", "spend", "income"], NUMBERS.T, strict=True))
    inputs["plan"] = np.array([2, 1] * 20)
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    model.fit(inputs, np.ones(40), verbose=0)
    model.save("taught.keras")

    refusal = run("import taught.keras --out m", status=1)
    run("import taught.keras --like ours --out m")

    assert run("score back customers.csv") == run("score ours customers.csv")
    assert "--like" in refusal
    expected = model.predict(inputs, verbose=0)
    np.testing.assert_allclose(outputs(run("score m customers.csv")), expected, atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_export_still_imports(run, version):
    fixture = CHECKOUT / f"tests/fixtures/export-{version}.safetensors"

    run(f"import {fixture} --custom network.py --out m")

    scored = list(csv.DictReader(io.StringIO(run("score m customers.csv --allow-code"))))
    assert np.mean([row["prediction"] == row["churned"] for row in scored]) > 0.85


def test_pytorch_weights_score_as_in_pytorch_and_go_back_unchanged(run):
    module = their_module()

    run(f"import theirs.safetensors --custom network.py {FIELDS} --out m")
    run("export m --allow-code --out back.safetensors")
    run("import back.safetensors --like m --allow-code --out again")
    run("train customers.csv --start-from again --allow-code --epochs 1 --out further")

    expected = module(torch.from_numpy(NUMBERS)).softmax(1).detach()
    scored = outputs(run("score again customers.csv --allow-code"))
    np.testing.assert_allclose(scored, expected, atol=1e-5)
    torch.testing.assert_close(safetensors.torch.load_file("back.safetensors"), module.state_dict())


def test_weights_that_do_not_fit_are_named(run):
    weights = their_module().state_dict()
    weights["1.biases"], weights["1.weight"] = weights.pop("1.bias"), torch.zeros(2, 5)
    safetensors.torch.save_file(weights, "theirs.safetensors")

    refusal = run(f"import theirs.safetensors --custom network.py {FIELDS} --out m", status=1)

    assert 'It lacks 1.bias. Did you mean "1.biases"?' in refusal
    assert "1.weight: expected the shape [2, 3], received [2, 5]." in refusal


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "--rows and --target"),
        ("--rows customers.csv --target churned", 'Field "plan" is a string'),
        ("--rows customers.csv --target churned --features age", r"shape \[3\].* give \[1\]"),
        (f"{FIELDS} --classes no,yes,maybe", r"shape \[2\].* needs \[3\]"),
        (f"{FIELDS} --pixels bytes", "--pixels applies only"),
        (f"{FIELDS} --custom network.py", "--custom does not apply"),
    ],
)
def test_fields_that_do_not_fit_are_named(run, flags, complaint):
    saved(layers.Dense(2))

    assert re.search(complaint, run(f"import theirs.keras {flags} --out m", status=1))


def test_code_in_a_file_is_refused_and_never_run(run):
    def layer(values):
        import pathlib

        pathlib.Path("ran").touch()
        return values

    saved(layers.Lambda(lambda values: layer(values)), layers.Dense(2))
    Path("ran").unlink()
    torch.save({}, "theirs.pt")

    assert '"Lambda"' in run(f"import theirs.keras {FIELDS} --out m", status=1)
    assert "pickle" in run(f"import theirs.pt {FIELDS} --out m", status=1)
    assert not Path("ran").exists()


def test_damaged_files_are_named(run):
    saved(layers.Dense(2))
    with zipfile.ZipFile("theirs.keras") as whole, zipfile.ZipFile("hollow.keras", "w") as hollow:
        hollow.writestr("config.json", whole.read("config.json"))
        hollow.writestr("model.weights.h5", whole.read("model.weights.h5")[:2_000])
    Path("cut.keras").write_bytes(Path("theirs.keras").read_bytes()[:2_000])
    Path("empty.safetensors").touch()

    for name in ("hollow.keras", "cut.keras", "absent.keras", "empty.safetensors"):
        assert f"hpcc-dl: {name}: " in run(f"import {name} {FIELDS} --out m", status=1)


@pytest.mark.long
def test_the_commands_in_the_manual_run(run):
    pytest.importorskip("onnxruntime")
    saved(layers.Dense(2))
    their_module()
    run("train customers.csv --target churned --mlp 4 --epochs 1 --out churn.model")
    lines = re.findall(r"^\$ hpcc-dl (.*)", (CHECKOUT / "docs/serving.md").read_text(), re.M)

    for line in lines:
        run(line)

    assert len(lines) > 3
    assert all(Path(line.split()[-1]).stat().st_size for line in lines)
