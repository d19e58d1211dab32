"""Trains one network one way, and prints its second epoch's seconds and training accuracy.

Each way has the same layers, batch, optimizer and precision, measures accuracy as it goes, and
holds no rows out. Each runs in a process of its own, and imports only what it would alone.
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

ROWS = {"MLP": 60_000, "CNN": 12_800}
BATCH, EPOCHS = 128, 2

Result = tuple[float, float]


def ours(work: str, records: np.ndarray, folder: Path) -> Result:
    from hpcc_dl.cli.main import main
    from hpcc_dl.models.model import from_bytes

    records.tofile(folder / "rows")
    network = ["--mlp", "512,512"]
    if work == "CNN":
        network = ["--cnn", "32,64", "--roles", "image: pixels[28, 28, 1]"]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        main(
            [
                *("train", str(folder / "rows"), "--layout", "INTEGER1 label; DATA784 image"),
                *("--target", "label", "--epochs", str(EPOCHS), "--batch-size", str(BATCH)),
                *("--schedule", "constant", "--validation-share", "0", *network),
                *("--out", str(folder / "model")),
            ]
        )
    last = from_bytes((folder / "model").read_bytes()).provenance.history[-1]
    return last["seconds"], last["accuracy"]


def keras_fit(work: str, records: np.ndarray, folder: Path) -> Result:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    from keras import layers

    if work == "MLP":
        shape = [784]
        body = [part for _ in range(2) for part in (layers.Dense(512, "relu"), layers.Dropout(0.2))]
    else:
        shape, body = [28, 28, 1], []
        for filters in (32, 64):
            body += [
                layers.Conv2D(filters, 3, padding="same", activation="relu"),
                layers.MaxPooling2D(),
            ]
        body += [
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(128, "relu"),
            layers.Dropout(0.3),
        ]
    model = keras.Sequential([keras.Input(shape), *body, layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    images = (records[:, 1:] / np.float32(255)).reshape(-1, *shape)
    history = model.fit(images, records[:, 0], BATCH, EPOCHS, verbose=0, callbacks=[clock]).history
    return ends[-1] - ends[-2], history["accuracy"][-1]


def pytorch(work: str, records: np.ndarray, folder: Path) -> Result:
    import torch
    from torch import nn

    images = torch.tensor(records[:, 1:]) / 255
    if work == "MLP":
        body = [nn.Linear(784, 512), nn.ReLU(), nn.Dropout(0.2)]
        body += [nn.Linear(512, 512), nn.ReLU(), nn.Dropout(0.2), nn.Linear(512, 10)]
    else:
        images, body = images.view(-1, 1, 28, 28), []
        for channels, filters in ((1, 32), (32, 64)):
            body += [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        body += [nn.Flatten(), nn.Dropout(0.3), nn.Linear(64 * 7 * 7, 128), nn.ReLU()]
        body += [nn.Dropout(0.3), nn.Linear(128, 10)]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = nn.Sequential(*body).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    rows = torch.utils.data.TensorDataset(images, torch.tensor(records[:, 0]).long())
    for _ in range(EPOCHS):
        started, hits = time.perf_counter(), torch.zeros((), device=device)
        for batch in torch.utils.data.DataLoader(rows, BATCH, shuffle=True):
            inputs, labels = (part.to(device) for part in batch)
            optimizer.zero_grad()
            logits = model(inputs)
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            hits += (logits.argmax(1) == labels).sum()
        accuracy = hits.item() / len(rows)
    return time.perf_counter() - started, accuracy


TRAINERS: dict[str, Callable[[str, np.ndarray, Path], Result]] = {
    "ours": ours,
    "Keras": keras_fit,
    "PyTorch": pytorch,
}

if __name__ == "__main__":
    trainer, work, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    records = np.fromfile(folder / "mnist_train", np.uint8).reshape(-1, 785)[: ROWS[work]]
    print(json.dumps(TRAINERS[trainer](work, records, folder)))
