"""The ten networks whose steps are timed, with their rows and the length of their trainings.

The digits are MNIST's. The other rows are generated, with a pattern to learn and some noise.
"""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

Columns = dict[str, Any]
_MNIST = Path(__file__).parents[2] / "datasets/mnist"
_CATEGORIES = (9, 16, 7, 15, 6, 5, 2, 42)  # of each such field of Adult
_WORDS, _TELLING_WORDS = 20_000, 20


def _digits(rows: int, _: int) -> tuple[Columns, str]:
    def read(name: str, header: int, size: int) -> np.ndarray:
        with gzip.open(_MNIST / f"train-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(header + size), np.uint8, offset=header)

    images, labels = read("images-idx3", 16, 784 * rows), read("labels-idx1", 8, rows)
    return {"x": pa.FixedSizeListArray.from_arrays(images, 784), "y": labels}, "x: pixels[28,28,1]"


def _pictures(rows: int, _: int) -> tuple[Columns, str]:
    """Each class is a faint tile that repeats over the picture."""
    random = np.random.default_rng(0)
    tiles = np.tile(random.integers(16, size=(10, 4, 4, 3), dtype=np.uint8), (1, 8, 8, 1))
    labels = random.integers(10, size=rows)
    images = tiles[labels] + random.integers(240, size=(rows, 32, 32, 3), dtype=np.uint8)
    pixels = pa.FixedSizeListArray.from_arrays(images.ravel(), 32 * 32 * 3)
    return {"x": pixels, "y": labels}, "x: pixels[32,32,3]"


def _census(rows: int, _: int) -> tuple[Columns, str]:
    random = np.random.default_rng(0)
    columns: Columns = {f"number{n}": random.normal(size=rows) for n in range(6)}
    odds = sum(columns.values()) + random.logistic(size=rows)
    for n, count in enumerate(_CATEGORIES):
        codes = random.integers(count, size=rows)
        odds += random.normal(size=count)[codes]
        columns[f"category{n}"] = np.array([f"kind {code}" for code in range(count)])[codes]
    return columns | {"y": odds > np.median(odds)}, ""


def _texts(rows: int, tokens: int) -> tuple[Columns, str]:
    """Half the texts are short enough to be padded. One word in five leans to its text's class."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=rows)
    lengths = random.integers(tokens // 2, tokens * 3 // 2, size=rows)
    words = random.integers(2 * _TELLING_WORDS, _WORDS, size=lengths.sum())
    sides = np.repeat(labels, lengths) ^ (random.random(len(words)) < 0.2)
    telling = sides * _TELLING_WORDS + random.integers(_TELLING_WORDS, size=len(words))
    words = np.where(random.random(len(words)) < 0.2, telling, words)
    texts = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], words + 1)
    return {"x": texts, "y": labels}, f"x: tokens(length = {tokens}, vocabulary = {_WORDS})"


@dataclass(frozen=True)
class Work:
    layers: list[dict[str, Any]]
    rows: Callable[[int, int], tuple[Columns, str]]  # and their roles, from a count and a length
    gpu_steps: int  # in an epoch
    cpu_steps: int
    gpu_batch: int = 128


_HEAD, _DROPOUT = {"type": "head"}, {"type": "Dropout", "rate": 0.2}
_NORMALISED = [
    {"type": "Dense", "units": 512},
    {"type": "BatchNormalization", "momentum": 0.9},
    {"type": "ReLU"},
    _DROPOUT,
]
_BLOCK = {"type": "transformer", "heads": 4, "hidden": 256}
_ENCODER = [{"type": "positions"}, _BLOCK, _BLOCK, {"type": "GlobalAveragePooling1D"}, _HEAD]
_RESNET_18 = {"type": "resnet", "filters": [64, 128, 256, 512], "blocks": 2}
WORKS = {
    "MLP": Work([{"type": "mlp", "hidden": [512, 512]}], _digits, 384, 96),
    "Adult": Work([{"type": "mlp", "hidden": [128, 64]}], _census, 256, 256),
    "CNN": Work([{"type": "cnn", "filters": [32, 64]}], _digits, 192, 16),
    "textClassifier": Work([{"type": "text_classifier"}], _texts, 128, 24),
    "batchNorm": Work([{"type": "Flatten"}, *_NORMALISED * 2, _HEAD], _digits, 384, 64),
    "resnet": Work([{"type": "resnet"}], _digits, 96, 10),
    "ResNet-18": Work([_RESNET_18], _pictures, 16, 2, gpu_batch=512),
    "transformer": Work(_ENCODER, _texts, 64, 10),
    "GRU": Work([{"type": "recurrent"}], _texts, 64, 16),
    "LSTM": Work([{"type": "LSTM", "units": 64}, _DROPOUT, _HEAD], _texts, 64, 16),
}


@dataclass(frozen=True)
class Plan:
    """One network's training, which is the same for every trainer."""

    name: str
    on_gpu: bool
    epochs: int = 4  # of which the first warms up

    @property
    def batch(self) -> int:
        return WORKS[self.name].gpu_batch if self.on_gpu else 64

    @property
    def steps(self) -> int:
        return WORKS[self.name].gpu_steps if self.on_gpu else WORKS[self.name].cpu_steps

    def tables(self) -> tuple[pa.Table, pa.Table, str]:
        """The training rows, the held-out ones, and their roles."""
        training = self.steps * self.batch
        held_out, tokens = (2_048, 200) if self.on_gpu else (512, 80)
        columns, roles = WORKS[self.name].rows(training + held_out, tokens)
        return pa.table(columns)[:training], pa.table(columns)[training:], roles
