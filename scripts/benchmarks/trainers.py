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
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.works import BATCH, WORKS, arrays, files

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
    model, epoch = _keras_trained(backend, work, folder, BATCH, epochs)
    found = _trained() | {"epoch": epoch}
    inputs, labels = arrays(folder, work, "test")
    predict = partial(model.predict, inputs, _SCORING_BATCHES[work], verbose=0)
    return found | _tested(predict, labels, scored)


def jax_steps(plan: Any, folder: Path) -> Figures:
    """Follows a `step_works.Plan`."""
    # Keras says this of a recurrent layer that gives only its last state, which needs no mask.
    warnings.filterwarnings("ignore", ".*will therefore destroy the mask")
    model, epoch = _keras_trained("jax", plan.name, folder, plan.batch, plan.epochs)
    inputs, labels = arrays(folder, plan.name, "test")
    model.steps_per_execution = 1  # which is sooner compiled
    outputs = model.predict(inputs, plan.batch, verbose=0)
    return {"epoch": epoch, "accuracy": _accuracy(outputs, labels)}


def _keras_trained(
    backend: str, work: str, folder: Path, batch: int, epochs: int
) -> tuple[Any, float]:
    """The model, and the seconds of its best epoch."""
    os.environ["KERAS_BACKEND"] = backend
    if backend != "tensorflow":
        sys.modules["tensorflow"] = None  # or Keras would import it, for nothing
    if backend == "torch":
        import torch

        torch.set_flush_denormal(True)
    import keras

    inputs, labels = arrays(folder, work, "train")
    model = keras.models.model_from_json((folder / f"{work}.json").read_text())
    loss = "binary" if model.outputs[0].shape[-1] == 1 else "sparse_categorical"
    faster = _best_settings(backend, work)
    model.compile("adam", f"{loss}_crossentropy", metrics=["accuracy"], **faster)
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(inputs, labels, batch, epochs, verbose=0, callbacks=[clock])
    return model, np.diff(ends).min()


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
    import torch

    from benchmarks.torch_training import Training

    training = Training(work, *arrays(folder, work, "train"), torch.cuda.is_available())
    found = {"epoch": training.eager(BATCH, epochs)} | _trained()
    inputs, labels = arrays(folder, work, "test")
    predict = partial(training.predict, inputs, _SCORING_BATCHES[work])
    return found | _tested(predict, labels, scored)


def _trained() -> Figures:
    # getrusage would count the parent's peak too.
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return {"trained_at": time.time(), "memory": megabytes}


def _tested(predict: Callable[[], np.ndarray], labels: np.ndarray, scored: int) -> Figures:
    return {
        "accuracy": _accuracy(predict(), labels),
        "scoring": _rate(predict, len(labels), scored),
    }


def _accuracy(outputs: np.ndarray, labels: np.ndarray) -> float:
    chosen = outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(1)
    return (chosen == labels).mean()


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
