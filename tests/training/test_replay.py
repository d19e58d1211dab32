"""A step that is recorded once and replayed, against the plain loop.

A CPU's tape keeps to the rules of a CUDA graph, so each test runs on both.
"""

import json
from functools import partial

import numpy as np
import pytest
import torch

from encoders import pretrained, save_image_encoder
from hpcc_dl.config import OPTIMIZERS, FitOptions
from hpcc_dl.data import warping
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.networks.lowering import kernels
from hpcc_dl.training.fast_paths import FastPaths
from hpcc_dl.training.replay import Replayer, tape
from hpcc_dl.training.replay.cuda_graph import CudaGraph
from hpcc_dl.training.replay.tape import Tape
from making import Log, history, mlp, network, records, weights

ROWS = 45  # five whole batches, and a short one
RANDOM = np.random.default_rng(0)
LABELS = RANDOM.choice(list("abc"), ROWS)
TABLE = {"x": RANDOM.normal(size=ROWS), "kind": RANDOM.choice(list("pqr"), ROWS), "y": LABELS}
WORDS = ["red", "green", "blue", "grey", "black", "white"]
TEXTS = [" ".join(RANDOM.choice(WORDS, RANDOM.integers(9))) for _ in range(ROWS)]

table = partial(records, TABLE, target="y")
texts = partial(records, {"text": TEXTS, "y": LABELS}, target="y", roles="text: text")
images = partial(
    records,
    {"image": [RANDOM.bytes(8 * 8 * 3) for _ in range(ROWS)], "y": LABELS},
    target="y",
    roles="image: pixels[8, 8, 3]",
)

EMBEDDING, HEAD = {"type": "Embedding", "output_dim": 8, "mask_zero": True}, {"type": "head"}
NORMALISED = network(
    {"type": "Dense", "units": 8, "use_bias": False},
    {"type": "BatchNormalization"},
    {"type": "ReLU"},
    HEAD,
)
PENALTIES = {"kernel_regularizer": "l2", "activity_regularizer": "l1", "bias_constraint": "non_neg"}
CNN = network({"type": "cnn", "filters": [4, 4], "hidden": [8]})
NETWORKS = {
    "mlp": (table, mlp(8, 8)),
    "tabular": (table, network({"type": "tabular", "hidden": [8, 8]})),
    "mlp of words": (texts, mlp(8)),
    "batch normalisation": (table, NORMALISED),
    "unscaled": (table, network({"type": "BatchNormalization", "scale": False}, HEAD)),
    "regularised": (table, network({"type": "Dense", "units": 4, **PENALTIES}, HEAD)),
    "autoencoder": (
        partial(records, TABLE, task="reconstruction"),
        network({"type": "autoencoder", "hidden": [4, 2]}),
    ),
    "cnn": (images, CNN),
    "resnet": (images, network({"type": "resnet", "filters": [4, 8]})),
    "textClassifier": (texts, network({"type": "text_classifier", "width": 8, "filters": 4})),
    "recurrent": (texts, network({"type": "recurrent", "hidden": [4, 4]})),
    "LSTM": (texts, network(EMBEDDING, {"type": "LSTM", "units": 4}, HEAD)),
    "transformer": (
        texts,
        network(
            EMBEDDING,
            {"type": "positions"},
            {"type": "transformer", "heads": 2, "hidden": 8},
            {"type": "GlobalAveragePooling1D"},
            HEAD,
        ),
    ),
}


@pytest.fixture(params=["cpu", "cpu as a gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Here a CPU records any network, by its own kernels or by those that a GPU takes."""
    monkeypatch.setattr(warping, "with_opencv", warping.with_torch)
    if request.param != "cpu":
        monkeypatch.setattr(kernels, "suit", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    if request.param != "gpu":
        monkeypatch.setattr(FastPaths, "_recorder", lambda *_: Tape())
    return request.param[:3]


@pytest.fixture
def trained(device, monkeypatch):
    """Trains with replay and without, and holds the two equal. Gives why it gave up, if it did."""

    def run(data, described, **options):
        options = {"epochs": 4, "batch_size": 8, "validation_share": 0, "device": device, **options}
        settled, log = FitOptions(**{"precision": "float32", **options}), Log()
        fast = fit_job.fit(described, data(), settled, log)
        monkeypatch.setattr(FastPaths, "_recorder", lambda *_: None)
        plain = fit_job.fit(described, data(), settled, Log())

        # A GPU adds some gradients in any order.
        tolerance = 1e-6 if device == "cpu" else 2e-5
        np.testing.assert_allclose(weights(fast), weights(plain), rtol=0, atol=tolerance)
        assert history(fast, "loss") == pytest.approx(history(plain, "loss"), rel=1e-4)
        assert history(fast, "accuracy") == history(plain, "accuracy")
        refusals = "".join(note for note in log.notes if note.startswith("Going on without"))
        name = Tape.name if device == "cpu" else CudaGraph.name
        assert (name in fast.provenance.optimisations) == (not refusals)
        assert name not in plain.provenance.optimisations
        return refusals

    return run


@pytest.mark.parametrize("name", NETWORKS)
def test_each_ready_made_network_is_replayed(trained, name):
    assert trained(*NETWORKS[name]) == ""


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_is_replayed_with_a_whole_recipe(trained, optimizer):
    recipe = {"warmup": 0.3, "weight_decay": 0.5, "clip_norm": 0.1, "weight_average": 0.9}
    assert trained(table, mlp(8, 8), optimizer=optimizer, **recipe) == ""


@pytest.mark.parametrize(
    "options",
    [
        {"augment": "flip, rotate, colour"},
        {"augment": "translate", "hold": "stream"},
        {"class_weights": "balanced", "validation_share": 0.2, "schedule": "plateau"},
        {"precision": "float16"},
        {"precision": "bfloat16"},
    ],
    ids=str,
)
def test_what_surrounds_the_network_is_replayed(trained, options):
    assert trained(images, CNN, **options) == ""


@pytest.mark.parametrize("loss", ["mse", "huber", "kl_divergence", "categorical_hinge"])
def test_a_named_loss_is_replayed(trained, loss):
    target = "x" if loss == "huber" else "y"
    assert trained(partial(records, TABLE, target=target), mlp(8), loss=loss) == ""


@pytest.mark.parametrize("tune", [False, True])
def test_a_pretrained_encoder_of_images_is_replayed(trained, tmp_path, tune):
    assert trained(images, pretrained(save_image_encoder(tmp_path), tune)) == ""


def custom(line, on_train="pass"):
    source = f"""
import itertools, random
import numpy as np
import torch
from torch import nn

calls, counter, endless = 0, itertools.count(), (n for n in range(10**9))

class Ramp:
    steps = 0

def counting(steps=0):
    def count():
        nonlocal steps
        steps += 1
        return steps
    return count

ramp, count = Ramp(), counting()

class Own(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.first, self.last = nn.Linear(1, 4), nn.Linear(4, outputs)
        self.register_buffer("mean", torch.zeros(4))
        self.calls, self.draws, self.kept = 0, np.random.default_rng(0), None

    def train(self, mode=True):
        {on_train}
        return super().train(mode)

    def forward(self, x):
        global calls
        x = self.first(x)
        if self.training:
            {line}
        return self.last(x - self.mean)

def build(outputs):
    return Own(outputs)
"""
    return json.dumps({"format": 1, "layers": [{"type": "custom", "source": source}]})


numbers = partial(records, {"x": TABLE["x"], "y": LABELS}, target="y")


@pytest.mark.parametrize(
    "line",
    [
        "x = nn.functional.dropout(x).unsqueeze(0).squeeze_(0)",
        "self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)",
    ],
)
def test_a_module_of_one_s_own_is_replayed(trained, line):
    assert trained(numbers, custom(line)) == ""


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x = x / x.abs().max().item()", "reads a tensor's values on the host"),
        ("x = -x if x.sum() > 0 else x", "reads a tensor's values on the host"),
        ("x = x * max(x[0].tolist())", "reads a tensor's values on the host"),
        ("x = x - x[x > 0].sum()", "shape depends on the data"),
        ("x = x * torch.tensor([1.0, 2, 3, 4], device=x.device)", "from the host's data"),
        ("x = x + torch.randn(4).to(x.device) * torch.rand(()).item()", "the host"),
        ("x = x * (2 if random.random() < 0.1 else 1)", "in Python"),
        ("x = x * (2 if np.random.rand() < 0.1 else 1)", "in Python"),
        ("x = x * (2 if self.draws.random() < 0.1 else 1)", "in Python"),
        ("self.calls += 1; x = x * (2 if self.calls > 15 else 1)", "in Python"),
        ("ramp.steps += 1; x = x * (2 if ramp.steps > 15 else 1)", "in Python"),
        ("x = x * (2 if next(counter) > 15 else 1)", "in Python"),
        ("x = x * (2 if next(endless) > 15 else 1)", "in Python"),
        ("x = x * (2 if count() > 15 else 1)", "in Python"),
        ("calls += 1; x = x * (2 if calls > 15 else 1)", "in Python"),
        (
            "x, self.kept = x if self.kept is None else x + self.kept, x.detach().mean(0)",
            "operations differ",
        ),
    ],
)
def test_a_step_that_a_replay_would_get_wrong_trains_without_one(trained, line, reason):
    assert reason in trained(numbers, custom(line))


def test_code_that_counts_its_epochs_is_no_longer_replayed(trained):
    described = custom("x = x * self.calls", on_train="self.calls += mode")
    assert "in Python" in trained(numbers, described, validation_share=0.2)


def test_tapes_keep_within_their_memory(monkeypatch):
    monkeypatch.setattr(tape, "_MOST_BYTES", 1_000)
    notes, calls = [], []
    replay = Replayer(Tape(), torch.device("cpu"), lambda: None, notes.append)

    def work(numbers, tensors):
        calls.append(len(tensors[0]))
        return tensors[0] * numbers

    for rows in (200, 100):
        for number in range(5):
            assert replay(work, [number], [torch.ones(rows)]).tolist() == [number] * rows
    assert (calls, notes) == ([200] * 3 + [100] * 5, [])


def test_a_recording_that_fails_gives_way_with_its_reason(trained, monkeypatch):
    def record(*_):
        raise RuntimeError("No room.\nAnd more.")

    for recorder in (Tape, CudaGraph):
        monkeypatch.setattr(recorder, "record", record)
    assert trained(table, mlp(8)).endswith(". RuntimeError: No room.")


@pytest.mark.gpu(forks=True)
@pytest.mark.skipif(torch.__version__ < "2.13", reason="an older torch does not recover from it")
def test_a_capture_that_cuda_refuses_leaves_the_gpu_in_order():
    device, notes = torch.device("cuda", 0), []
    replay = Replayer(CudaGraph(device), device, lambda: None, notes.append)

    def work(numbers, tensors):
        kept = torch.nn.functional.dropout(tensors[0], 0.5) * numbers
        torch.cuda.synchronize()  # which is no operation, and so is not seen until the capture
        return kept

    for number in range(1, 6):
        kept = replay(work, [number], [torch.ones(99, device=device)])
        assert kept.unique().tolist() == [0, 2 * number]
    assert (len(notes), replay.taken) == (1, set())
    assert torch.cuda.current_stream(device) == torch.cuda.default_stream(device)
