"""Seconds to load JPEG files as batches of bytes: ours, a PyTorch DataLoader, and tf.data.

Each run is a process of its own on every core, timed from listing the folder to the last batch.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

FILES, SIDE, BATCH = 10_000, 256, 64
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
_ALL_SIX = "crop, flip, translate, scale, rotate, colour"
_CORES = len(os.sched_getaffinity(0))

# Given the folder, a loader imports what it needs and returns what is to be timed.
Loader = Callable[[Path], Callable[[], Iterable]]


def report(folder: Path, rounds: int, files: int = FILES) -> None:
    pictures = folder / "pictures"
    _cut(pictures, files)
    runs = {name: [] for name in LOADERS if name != "tf.data" or find_spec("tensorflow")}
    threads = {**os.environ, "OMP_NUM_THREADS": str(_CORES), "TF_CPP_MIN_LOG_LEVEL": "3"}
    for _ in range(rounds):  # in turn, so that a slow spell of the machine falls on all
        for name, found in runs.items():
            argv = [sys.executable, "-m", "benchmarks.images", name, str(pictures)]
            rows, *seconds = map(float, subprocess.check_output(argv, env=threads).split())
            if rows != files:
                raise RuntimeError(f"{name} loaded {rows:,.0f} of {files:,} files.")
            found.append(seconds)
    print(f"{f'Seconds for {files:,} JPEGs':28}  median   least    most     CPU  it / ours")
    medians = {name: median(seconds for seconds, _ in found) for name, found in runs.items()}
    ours = medians["ours"]
    for name, found in runs.items():
        seconds, cpu = zip(*found, strict=True)
        print(
            f"{name:28}{median(seconds):8.2f}{min(seconds):8.2f}{max(seconds):8.2f}"
            f"{median(cpu):8.2f}{median(seconds) / ours:11.2f}",
            flush=True,
        )
    # Training turns every batch into floats, augmented or not.
    added = medians["ours, to augmented floats"] - medians["ours, to floats"]
    print(f"Augmenting adds {added:.2f} s, making {(ours + added) / ours:.2f} times the loading.")


def _cut(folder: Path, files: int) -> None:
    import skimage.data

    rng = np.random.default_rng(0)
    for number, name in enumerate(_PHOTOGRAPHS):
        photograph = getattr(skimage.data, name)()
        (folder / name).mkdir(parents=True)
        for index in range(number, files, len(_PHOTOGRAPHS)):
            top, left = (rng.integers(side - SIDE) for side in photograph.shape[:2])
            cutting = Image.fromarray(photograph[top : top + SIDE, left : left + SIDE])
            cutting.save(folder / name / f"{index}.jpg", quality=90)


def _ours(folder: Path, augment: str | None = None) -> Callable[[], Iterable]:
    """With `augment`, even an empty one, batches become the floats that a network takes."""
    import torch

    from hpcc_dl import devices
    from hpcc_dl.data.augmentation import Augmentation
    from hpcc_dl.data.loader import widen
    from hpcc_dl.data.warping import warp
    from hpcc_dl.preprocessing.pipeline import Preprocessing, fit_features
    from hpcc_dl.records.files import read_pictures
    from hpcc_dl.records.problems import Problems
    from hpcc_dl.records.selection import Selection
    from hpcc_dl.records.source import Chunk, numbered
    from hpcc_dl.records.subset import Subset
    from hpcc_dl.tasks.reconstruction import Reconstruction

    devices.keep_freed_memory()
    first = next(numbered(read_pictures(folder)))
    selection = Selection(features="image", roles=f"image: image[{SIDE}, {SIDE}, 3]")
    ((feature, _),) = fit_features([first], selection, Subset.whole(len(first)))
    preprocessing = Preprocessing([feature], [Reconstruction([], 0)])
    ((name, feed),) = preprocessing.feeds.items()
    augmentation = Augmentation.parse(augment or "")

    def load() -> Iterable:
        for read in numbered(read_pictures(folder)):
            for start in range(0, len(read), BATCH):
                rows = slice(start, start + BATCH)
                chunk = Chunk(read.ordinals[rows], read.columns[rows])
                images = preprocessing.inputs(chunk, Problems(chunk.ordinals))[name]
                if augment is not None:
                    images = widen(torch.from_numpy(images), feed)
                if augment:
                    changes = augmentation.draw(chunk.ordinals, 0, 1)
                    images = warp(images, *augmentation.matrices(changes, feed.shape))
                yield images

    return load


def _data_loader(folder: Path) -> Callable[[], Iterable]:
    import torch

    class Pictures(torch.utils.data.Dataset):
        def __init__(self) -> None:
            self.paths = sorted(map(str, folder.glob("*/*.jpg")))

        def __len__(self) -> int:
            return len(self.paths)

        def __getitem__(self, index: int) -> torch.Tensor:
            with Image.open(self.paths[index]) as image:
                return torch.from_numpy(np.array(image.convert("RGB")))

    return lambda: torch.utils.data.DataLoader(Pictures(), BATCH, num_workers=_CORES)


def _tf_data(folder: Path) -> Callable[[], Iterable]:
    import tensorflow as tf

    def decoded(path: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_jpeg(tf.io.read_file(path), channels=3)

    def load() -> Iterable:
        paths = tf.data.Dataset.from_tensor_slices(sorted(map(str, folder.glob("*/*.jpg"))))
        return paths.map(decoded, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)

    return load


LOADERS: dict[str, Loader] = {
    "ours": _ours,
    "DataLoader with Pillow": _data_loader,
    "tf.data": _tf_data,
    "ours, to floats": lambda folder: _ours(folder, ""),
    "ours, to augmented floats": lambda folder: _ours(folder, _ALL_SIX),
}

if __name__ == "__main__":
    load = LOADERS[sys.argv[1]](Path(sys.argv[2]))
    started, cpu = time.perf_counter(), sum(os.times()[:4])
    count = sum(len(batch) for batch in load())
    print(count, time.perf_counter() - started, sum(os.times()[:4]) - cpu)
