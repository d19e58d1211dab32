"""Trains one piece of work one way, in a process of its own, and prints what it measured as JSON.

Each way has the same layers, batch, optimizer and precision, and measures accuracy as it goes. The
peers train from arrays that are already encoded, and we start from the file.
"""

import io
import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.works import BATCH, WORKS, files

Figures = dict[str, float]
_SCORING_BATCHES = {"MLP": 2_048, "CNN": 128, "IMDB": 128, "Adult": 4_096}
_STEPS_PER_EXECUTION = 32


def ours(work: str, folder: Path, epochs: int, scored: int) -> Figures:
    from hpcc_dl.cli.main import main, parser
    from hpcc_dl.models.model import from_bytes

    training, testing = files(folder, work)
    argv = ["train", str(training), *WORKS[work][1], "--out", str(folder / "model")]
    argv += ["--seed", str(os.getpid())]  # the peers too start anywhere
    argv += ["--epochs", str(epochs), "--batch-size", str(BATCH), "--precision", "float32"]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as log:
        if main([*argv, "--schedule", "constant", "--validation-share", "0", "--workers", "1"]):
            raise RuntimeError(log.getvalue())
    found = _trained()

    from hpcc_dl.cli.inputs import open_records
    from hpcc_dl.config import EvaluateOptions
    from hpcc_dl.inference.scorer import Scorer
    from hpcc_dl.records.problems import Problems
    from hpcc_dl.records.selection import Selection
    from hpcc_dl.records.source import Records

    model = from_bytes((folder / "model").read_bytes())
    chunks = list(open_records(testing, parser().parse_args(argv), Selection(), model).chunks)
    scorer, rows = Scorer(model, EvaluateOptions()), sum(map(len, chunks))
    encoded = [scorer.encode(chunk, Problems(chunk.ordinals)) for chunk in chunks]
    return found | {
        "epoch": min(epoch["seconds"] for epoch in model.provenance.history[1:]),
        "accuracy": scorer.evaluate(Records(Selection(), chunks))["accuracy"],
        "scoring": _rate(lambda: list(map(scorer.outputs, encoded)), rows, scored),
        "scoring records": _rate(lambda: list(map(scorer.score, chunks)), rows, scored),
    }


def keras_fit(backend: str, work: str, folder: Path, epochs: int, scored: int) -> Figures:
    os.environ["KERAS_BACKEND"] = backend
    if backend != "tensorflow":
        sys.modules["tensorflow"] = None  # or Keras would import it, for nothing
    if backend == "torch":
        import torch

        torch.set_flush_denormal(True)
    import keras

    inputs, labels = _arrays(folder, work, "train")
    model = keras.models.model_from_json((folder / f"{work}.json").read_text())
    loss = "binary" if model.outputs[0].shape[-1] == 1 else "sparse_categorical"
    faster = _best_settings(backend, work)
    model.compile("adam", f"{loss}_crossentropy", metrics=["accuracy"], **faster)
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(inputs, labels, BATCH, epochs, verbose=0, callbacks=[clock])
    found = _trained() | {"epoch": np.diff(ends).min()}
    inputs, labels = _arrays(folder, work, "test")
    predict = partial(model.predict, inputs, _SCORING_BATCHES[work], verbose=0)
    return found | _tested(predict, labels, scored)


def _best_settings(backend: str, work: str) -> dict[str, Any]:
    """On a CPU, XLA is slow at convolutions, and many times slower still inside a loop of steps."""
    import keras

    looped = {"steps_per_execution": _STEPS_PER_EXECUTION}
    if backend == "tensorflow":
        import tensorflow

        is_on_gpu = bool(tensorflow.config.list_physical_devices("GPU"))
        return looped | {"jit_compile": is_on_gpu or work in ("MLP", "IMDB")}
    if backend == "jax" and (work != "CNN" or "gpu" in keras.distribution.list_devices()[0]):
        return looped
    return {}


def pytorch(work: str, folder: Path, epochs: int, scored: int) -> Figures:
    """As a careful engineer would: tensors on the device, no DataLoader, and fused Adam."""
    import torch
    from torch.nn import functional

    from benchmarks.torch_networks import NETWORKS

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_flush_denormal(True)
    arrays, truth = _arrays(folder, work, "train")
    *inputs, labels = (torch.from_numpy(values).to(device) for values in (*arrays, truth))
    model = NETWORKS[work](*inputs).to(device)
    optimizer, seconds = torch.optim.Adam(model.parameters(), eps=1e-7, fused=True), []
    for _ in range(epochs):
        started, hits = time.perf_counter(), torch.zeros((), device=device)
        for rows in torch.randperm(len(labels), device=device).split(BATCH):
            optimizer.zero_grad()
            logits, wanted = model(*(values[rows] for values in inputs)), labels[rows]
            functional.cross_entropy(logits, wanted).backward()
            optimizer.step()
            hits += (logits.argmax(1) == wanted).sum()
        hits.item()
        seconds.append(time.perf_counter() - started)
    found = _trained() | {"epoch": min(seconds[1:])}
    arrays, truth = _arrays(folder, work, "test")
    model.eval()

    @torch.inference_mode()
    def predict() -> np.ndarray:
        parts = zip(
            *(torch.from_numpy(a).to(device).split(_SCORING_BATCHES[work]) for a in arrays),
            strict=True,
        )
        return torch.cat([model(*part).softmax(1) for part in parts]).cpu().numpy()

    return found | _tested(predict, truth, scored)


def _arrays(folder: Path, work: str, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    stored = np.load(folder / f"{work}.npz")
    count = len(stored.files) // 2 - 1
    return [stored[f"{split}_{index}"] for index in range(count)], stored[f"{split}_labels"]


def _trained() -> Figures:
    # getrusage would count the parent's peak too.
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return {"trained_at": time.time(), "memory": megabytes}


def _tested(predict: Callable[[], np.ndarray], labels: np.ndarray, scored: int) -> Figures:
    outputs = predict()
    chosen = outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(1)
    return {"accuracy": (chosen == labels).mean(), "scoring": _rate(predict, len(labels), scored)}


def _rate(score: Callable[[], Any], rows: int, wanted: int) -> float:
    """Rows a second, over as many passes as make up the rows wanted."""
    passes, started = max(1, round(wanted / rows)), time.perf_counter()
    for _ in range(passes):
        score()
    return passes * rows / (time.perf_counter() - started)


TRAINERS: dict[str, Callable[[str, Path, int, int], Figures]] = {
    "ours": ours,
    "Keras, TensorFlow": partial(keras_fit, "tensorflow"),
    "Keras, JAX": partial(keras_fit, "jax"),
    "Keras, torch": partial(keras_fit, "torch"),
    "PyTorch": pytorch,
}

if __name__ == "__main__":
    trainer, work, folder, epochs, scored = sys.argv[1:]
    print(json.dumps(TRAINERS[trainer](work, Path(folder), int(epochs), int(scored))))
