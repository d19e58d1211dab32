"""Each optimisation against the plain path: Keras's own calls, under autograd, in float32."""

import keras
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
from hpcc_dl.training import memory
from hpcc_dl.training.cuda_graph import Graphed
from hpcc_dl.training.fast_paths import precision_for
from hpcc_dl.training.gradients import LossScale
from hpcc_dl.training.step import Autograd
from making import step_for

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


def gradients(step, batch, scale=1.0, on_gradient=None):
    result = step.forward_backward(batch, scale, on_gradient)
    step.replica.metrics.add(batch, result)
    return result.gradients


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


@pytest.mark.parametrize("case", CASES)
def test_gradients_without_autograd_are_autograds(case, monkeypatch):
    monkeypatch.setattr(kernels, "_WIDE_VECTORS", False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(kernels, "_PATCH_VALUES", 4 * 5 * 6 * 36)  # so the last piece is short
    model, task = CASES[case][0](), CASES[case][1]
    fast, plain = (step_of(model, task, lowered) for lowered in (True, False))
    told = {}
    for batch in (batch_for(model, task), batch_for(model, task)):
        found = gradients(fast, batch, 0.5, told.__setitem__)
        assert_close(found, gradients(plain, batch, 0.5), 1e-5)

    assert (fast.fast_paths.taken, plain.fast_paths.taken) == (["gradients without autograd"], [])
    assert sorted(told) == list(range(len(found)))
    torch.testing.assert_close(
        fast.replica.metrics.sums(), plain.replica.metrics.sums(), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("least_for_onednn", [1, 1_000])
@pytest.mark.parametrize("case", CASES)
def test_scoring_kernels_give_what_keras_does(case, least_for_onednn, monkeypatch):
    monkeypatch.setattr(kernels, "_LEAST_FOR_ONEDNN", least_for_onednn)
    model, task = CASES[case][0](), CASES[case][1]
    networks = [step_of(model, task, lowered).network for lowered in (True, False)]
    inputs = batch_for(model, task).inputs
    with torch.no_grad():
        assert all(map(kernels.is_scoring, inputs.values()))
        assert_close(*([network.forward(inputs, False)] for network in networks), 1e-5)


@pytest.mark.parametrize("rows", [1, 300])
def test_an_overflow_shows_in_a_batch_of_any_size(rows):
    with torch.no_grad():
        inputs = {"x": torch.full((rows, 5), torch.nan)}
        assert step_of(dense(), THREE).network.forward(inputs, False).isnan().all()


def test_a_mask_too_long_to_keep_has_its_rate(monkeypatch):
    monkeypatch.setattr(kernels, "_LONGEST_MASK", 9_999)
    mask = kernels.dropout_mask(torch.ones(1_000, 100), 0.2)
    assert (mask.unique().tolist(), mask.mean()) == ([0, 1.25], pytest.approx(1, abs=0.01))


@pytest.mark.parametrize("activation", ["relu", "linear"])
def test_dropout_without_autograd_drops_what_autograds_does(activation, monkeypatch):
    dropping = [layers.Dropout(0.4), layers.Dense(9, activation), layers.Dropout(0.4)]
    model = chain((5,), *dropping, layers.Dense(3))
    step, batch = step_of(model, THREE), batch_for(model, THREE)
    masks = {width: 2.0 * torch.randint(2, (ROWS, width)) for width in (5, 9)}
    monkeypatch.setattr(kernels, "dropout_mask", lambda values, _: masks[values.shape[1]])
    given = batch.inputs["x"].clone()
    found = gradients(step, batch)

    assert batch.inputs["x"].equal(given)
    plain = Autograd(step.replica, "float32")(batch, 1.0, None)
    assert_close(found, plain.gradients, 1e-5)


@pytest.mark.parametrize("values", [torch.ones(64, 32), torch.ones(32, 64).t()])
def test_masks_cut_from_one_are_as_independent_as_fresh_ones(values):
    torch.manual_seed(0)
    assert kernels.dropout_mask(values, 0.25).stride() == values.stride()
    dropped = torch.stack([kernels.dropout_mask(values, 0.25) == 0 for _ in range(2_000)]).float()
    # Each bound is about five standard errors.
    assert (dropped.mean(0) - 0.25).abs().max() < 0.05
    for axis in range(3):  # the next step, row and unit
        assert (dropped * dropped.roll(1, axis)).mean() == pytest.approx(0.25**2, abs=0.003)


@pytest.mark.parametrize(("units", "rows", "threads"), [(8, 6, 1), (20_000, 6, 2), (8, 10**5, 2)])
def test_only_a_small_step_keeps_to_one_thread(units, rows, threads):
    model, before = chain((5,), layers.Dense(units), layers.Dense(3)), torch.get_num_threads()
    step, batch = step_of(model, THREE, batch_size=rows), batch_for(model, THREE)
    torch.set_num_threads(2)
    try:
        plain = [gradient.clone() for gradient in gradients(step, batch)]
        with step.fast_paths.threads():
            assert torch.get_num_threads() == threads
            assert_close(gradients(step, batch), plain, 1e-5)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_a_branch_a_shared_layer_or_a_penalty_is_left_to_autograd():
    values, shared = keras.Input((3,), name="x"), layers.Dense(3)
    middle = layers.Dense(2)(values)
    models = [
        keras.Model(values, shared(shared(values))),
        keras.Model(values, layers.Concatenate()([middle, layers.Dense(1)(middle)])),
        chain((3,), layers.Dense(3, kernel_regularizer="l2")),
    ]
    assert [step_of(model, THREE).fast_paths.taken for model in models] == [[]] * 3


@pytest.mark.parametrize(("kind", "tolerance"), [("bfloat16", 0.05), ("float16", 0.005)])
def test_sixteen_bits_come_close(kind, tolerance):
    model = dense()
    half, plain = step_of(model, THREE, precision=kind), step_of(model, THREE)
    batch = batch_for(model, THREE)
    found, expected = gradients(half, batch), gradients(plain, batch)

    assert half.fast_paths.precision == kind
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
def test_precision_suits_the_card(generation, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    network = step_of(dense(), THREE).network
    assert precision_for(network, 128, torch.device("cuda", 0)) == expected


def test_a_graph_that_cannot_be_captured_gives_way_with_a_reason():
    model = dense()
    step, batch = step_of(model, THREE), batch_for(model, THREE)
    plain = Autograd(step.replica, "float32")
    passes = step.fast_paths.attempt("CUDA graph", Graphed(lambda *_: 1 / 0), plain)
    for _ in range(2):
        assert_close(passes(batch, 1.0, None).gradients, gradients(step, batch), 1e-5)
    (reason,) = step.replica.listener.notes
    assert reason.startswith("Going on without CUDA graph. ")
    assert "CUDA graph" not in step.fast_paths.taken


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_a_cuda_graph_gives_the_plain_gradients(case):
    model, task = CASES[case][0](), CASES[case][1]
    fast, plain = (step_of(model, task, lowered, "cuda:0") for lowered in (True, False))
    for _ in range(3):
        batch = batch_for(model, task, "cuda:0")
        assert_close(gradients(fast, batch), gradients(plain, batch), 1e-2)
    assert fast.fast_paths.taken == ["CUDA graph"]


@pytest.mark.gpu
def test_a_compiled_network_gives_the_plain_gradients():
    model = dense()
    plain = step_of(model, THREE, False, "cuda:0")
    fast = step_for(plain.network, plain.replica.objective, 10**18, precision="float32")
    batch = batch_for(model, THREE, "cuda:0")
    assert_close(gradients(fast, batch), gradients(plain, batch), 1e-2)
    assert fast.fast_paths.taken == ["compilation"]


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
