"""Converts the binary archive of CIFAR-10, whose pictures hold one colour plane after another."""

import io
import tarfile
from collections.abc import Iterator

import numpy as np

from hpcc_dl.datasets.formats import COLOUR_IMAGE_BYTES


def convert(archive: bytes) -> Iterator[bytes]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        files = {one.name: file.read() for one in members if (file := members.extractfile(one))}
    for split in ("/data_batch_", "/test_batch"):
        yield _records(b"".join(files[name] for name in sorted(files) if split in name))


def _records(batches: bytes) -> bytes:
    rows = np.frombuffer(batches, np.uint8).reshape(-1, 1 + COLOUR_IMAGE_BYTES)
    pixels = rows[:, 1:].reshape(len(rows), 3, -1).transpose(0, 2, 1)
    return np.column_stack([rows[:, 0], pixels.reshape(len(rows), -1)]).tobytes()
