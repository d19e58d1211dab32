"""Each optimisation against the plain path: Keras's own calls, under autograd, in float32."""

import gzip
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import torch
from keras import layers

from hpcc_dl.data.loader import Batch
from hpcc_dl.errors import TrainingError
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.keras_network import KerasNetwork, configuration
from hpcc_dl.networks.lowering import kernels
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.regression import Regression
from hpcc_dl.tasks.single_label import SingleLabel
from hpcc_dl.training import memory, precision
from hpcc_dl.training.precision import LossScale, suited_to
from making import evaluate, fit, mlp, pending, records, step_for

ROWS = 6
THREE, TWO = Multiclass([], list("abc"), [1.0] * 3), Binary([], list("ab"), [1.0] * 2)


def chain(shape, *parts, dtype=None):
    return keras.Sequential([keras.Input(shape, name="x", dtype=dtype), *parts])


def table():
    numbers, ids = keras.Input((3,), name="x"), keras.Input((2,), name="ids", dtype="int32")
    joined = layers.Concatenate()([numbers, layers.Flatten()(layers.Embedding(5, 4)(ids))])
    return keras.Model([numbers, ids], layers.Dense(1, "sigmoid")(layers.Dense(7, "relu")(joined)))


def text():
    pooled = [layers.Embedding(5, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    return chain((4,), *pooled, layers.Rescaling(10.0), layers.Dense(3), dtype="int32")


def convolutions(channels, **first):
    return chain(
        (9, 11, channels),
        layers.Conv2D(4, (3, 1), activation="relu", **first),
        layers.MaxPooling2D(padding="same"),
        layers.Conv2D(5, 3, padding="same", activation="relu"),
        layers.Conv2D(5, 2),
        layers.MaxPooling2D(1),
        layers.Flatten(),
        layers.Dense(3),
    )


def deep_convolutions():
    """Its last has too many filters for patches, and its sides are even."""
    return chain(
        (8, 4, 1),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(9, 3, padding="same", activation="relu"),
        layers.Flatten(),
        layers.Dense(3),
    )


def dense(frozen=False):
    first = layers.Dense(8, "relu", trainable=not frozen)
    return chain((5,), first, layers.Dense(8, "relu"), layers.Dense(3))


CASES = {
    "dense": (dense, THREE),
    "frozen": (lambda: dense(frozen=True), THREE),
    "class weights": (dense, Multiclass([], list("abc"), [1.0, 2.0, 3.0])),
    "regression": (dense, Regression([], [0.0] * 3, [1.0] * 3)),
    "table": (table, TWO),
    "text": (text, THREE),
    "thin convolution": (lambda: convolutions(2, padding="same"), THREE),
    "strided": (lambda: convolutions(1, strides=2), THREE),
    "thick convolution": (lambda: convolutions(12), THREE),
    "thick and strided": (lambda: convolutions(12, strides=2), THREE),
    "deep convolution": (deep_convolutions, THREE),
}


def step_of(model, task, lowered=True, device="cpu", **options):
    device = torch.device(device)
    network = KerasNetwork(configuration(model), device, bool(task.links), lowered)
    torch.manual_seed(0)
    start = {name: torch.randn(weight.shape) / 2 for name, weight in network.state().items()}
    predict.assign(network, start)
    objective = Objective(task, [], network.link, None, device)
    return step_for(network, objective, ROWS, **{"precision": "float32", **options})


def gradients(step, batch):
    make, tensors = pending(batch)
    return step.learn(batch.weights.new_ones(1), tensors, make)


def batch_for(model, task, device="cpu"):
    inputs = {}
    for tensor in model.inputs:
        shape = (ROWS, *tensor.shape[1:])
        inputs[tensor.name] = (
            torch.randint(5, shape) if tensor.dtype == "int32" else torch.randn(shape)
        )
        inputs[tensor.name][0] = 0  # an empty text
    truth = (
        torch.randint(task.width, (ROWS,))
        if isinstance(task, SingleLabel)
        else torch.randn(ROWS, 3)
    )
    return Batch(
        {n: t.to(device) for n, t in inputs.items()}, truth.to(device), torch.rand(ROWS).to(device)
    )


def assert_close(ours, plain, tolerance):
    for found, expected in zip(ours, plain, strict=True):
        assert expected.any()
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * expected.abs().max())


@pytest.fixture(params=[False, True], ids=["MKL", "oneDNN"])
def products(request, monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN_IS_WIDER", request.param)
    monkeypatch.setattr(kernels, "_LEAST_FOR_ONEDNN", 1)


@pytest.mark.parametrize("case", CASES)
def test_training_kernels_give_the_plain_gradients(case, products):
    model, task = CASES[case][0](), CASES[case][1]
    fast, plain = (step_of(model, task, lowered) for lowered in (True, False))
    batch = batch_for(model, task)
    assert_close(gradients(fast, batch), gradients(plain, batch), 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_scoring_kernels_give_what_keras_does(case, products):
    model, task = CASES[case][0](), CASES[case][1]
    networks = [step_of(model, task, lowered).network for lowered in (True, False)]
    inputs = batch_for(model, task).inputs
    with torch.no_grad():
        assert all(map(kernels.suit, inputs.values()))
        assert_close(*([network.forward(inputs, False)] for network in networks), 1e-5)


@pytest.mark.parametrize("rows", [1, 300])
def test_an_overflow_shows_in_a_batch_of_any_size(rows, products):
    with torch.no_grad():
        inputs = {"x": torch.full((rows, 5), torch.nan)}
        assert step_of(dense(), THREE).network.forward(inputs, False).isnan().all()


@pytest.mark.parametrize("shape", [(64, 32), (7, 300)])
def test_masks_cut_from_one_are_as_independent_as_fresh_ones(shape):
    torch.manual_seed(0)
    masks = torch.stack([kernels.dropout(torch.ones(shape), 0.25) for _ in range(2_000)])
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    dropped = (masks == 0).float()
    # Each bound is about five standard errors.
    assert (dropped.mean(0) - 0.25).abs().max() < 0.05
    for axis in range(3):  # the next step, row and unit
        assert (dropped * dropped.roll(1, axis)).mean() == pytest.approx(0.25**2, abs=0.003)


@pytest.mark.parametrize(("units", "rows", "threads"), [(8, 6, 1), (20_000, 6, 2), (8, 10**5, 2)])
def test_only_a_small_step_keeps_to_one_thread(units, rows, threads):
    model, before = chain((5,), layers.Dense(units), layers.Dense(3)), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with step_of(model, THREE, batch_size=rows).fast_paths.in_force():
            assert torch.get_num_threads() == threads
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("kind", "tolerance"), [("bfloat16", 0.05), ("float16", 0.005)])
def test_sixteen_bits_come_close(kind, tolerance):
    model = dense()
    half, plain = step_of(model, THREE, precision=kind), step_of(model, THREE)
    batch = batch_for(model, THREE)
    found, expected = gradients(half, batch), gradients(plain, batch)

    assert half.fast_paths.precision.name == kind
    assert not all(map(torch.equal, found, expected))
    assert_close(found, expected, tolerance)


def test_an_overflow_in_float16_costs_one_step_and_halves_the_scale():
    scale = LossScale(torch.device("cpu"))
    first = scale.factor.item()
    spoilt = scale.unscale([torch.tensor([1.0, float("inf")]), torch.ones(1)])
    assert (torch.cat(spoilt).tolist(), scale.factor.item()) == ([0, 0, 0], first / 2)
    assert scale.unscale([torch.tensor([first])])[0].item() == 2


@pytest.mark.parametrize(
    ("generation", "expected"), [(6, "float32"), (7, "float16"), (8, "bfloat16"), (9, "bfloat16")]
)
def test_precision_suits_the_card_and_the_step(generation, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    chosen = [suited_to(operations, torch.device("cuda", 0)) for operations in (1e7, 1e11)]
    assert chosen == ["float32", expected]


@pytest.mark.parametrize("wanted", ["auto", "bfloat16"])
def test_sixteen_bits_are_given_up_only_if_nobody_asked_for_them(wanted, monkeypatch):
    monkeypatch.setattr(precision, "suited_to", lambda *_: "bfloat16")
    notes, square = [], torch.eye(2)
    chosen = precision.Precision(wanted, 1e11, torch.device("cpu"), notes.append)

    def forward():
        return torch.zeros(2, 2).index_copy_(0, torch.arange(2), square @ square).sum(1)

    if wanted == "auto":
        assert (chosen.run(forward).tolist(), chosen.name) == ([1, 1], "float32")
        assert notes[0].startswith("Going on without bfloat16. RuntimeError: index_copy")
    else:
        with pytest.raises(RuntimeError, match="index_copy"):
            chosen.run(forward)


def test_a_network_too_big_for_the_device_is_given_a_batch_size(monkeypatch):
    network, cpu = step_of(dense(), THREE).network, torch.device("cpu")
    # 147 weights, three more copies of each, and 19 activations a row, of four bytes each.
    monkeypatch.setattr(memory.machine, "available_memory", lambda: 4 * (3 * 147 + 19 * 300))
    memory.check(network, 300, 1, cpu)
    with pytest.raises(TrainingError, match=r"too big for the cpu.* Try a batch size of 64\."):
        memory.check(network, 301, 1, cpu)
    with (
        pytest.raises(TrainingError, match="batch size of 128, in place of 512"),
        memory.explained(512, cpu),
    ):
        torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.long
def test_masks_cut_from_one_train_as_well_as_torch_s_own(monkeypatch):
    """Ten seeds each, on MNIST's first 10,000 training digits, with half of them held out."""

    def read(name, header, size):
        with gzip.open(Path(__file__).parents[2] / f"datasets/mnist/train-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(header + 10_000 * size), np.uint8, offset=header)

    images = pa.FixedSizeListArray.from_arrays(read("images-idx3", 16, 784), 784)
    digits = pa.table({"x": images, "y": read("labels-idx1", 8, 1)})

    def accuracy(seed):
        data = records(digits[:5_000], target="y", roles="x: pixels[28, 28]")
        options = {"epochs": 15, "batch_size": 64, "validation_share": 0, "seed": seed}
        model = fit(data, mlp(128, 128, dropout=0.5), **options)
        return evaluate(model, records(digits[5_000:]))["accuracy"]

    ours = list(map(accuracy, range(10)))
    monkeypatch.setattr(kernels, "dropout", torch.nn.functional.dropout)
    theirs = list(map(accuracy, range(10)))

    print(f"Ours {np.mean(ours):.2%} ± {np.std(ours):.2%}, torch's {np.mean(theirs):.2%}")
    assert ours != theirs
    assert np.mean(ours) == pytest.approx(np.mean(theirs), abs=0.003)
