"""Converts the IDX files of MNIST and Fashion-MNIST."""

import gzip
from collections.abc import Iterator

import numpy as np

from hpcc_dl.datasets.formats import IMAGE_BYTES

_GZIP_MAGIC = b"\x1f\x8b"
_LABELS_HEADER_BYTES = 8
_IMAGES_HEADER_BYTES = 16


def unpack(file: bytes) -> bytes:
    # Browsers and other loaders often leave these files decompressed.
    return gzip.decompress(file) if file.startswith(_GZIP_MAGIC) else file


def convert(
    train_images: bytes, train_labels: bytes, test_images: bytes, test_labels: bytes
) -> Iterator[bytes]:
    yield _records(train_images, train_labels)
    yield _records(test_images, test_labels)


def _records(images: bytes, labels: bytes) -> bytes:
    label = np.frombuffer(labels, np.uint8, offset=_LABELS_HEADER_BYTES)
    pixels = np.frombuffer(images, np.uint8, offset=_IMAGES_HEADER_BYTES)
    return np.column_stack([label, pixels.reshape(-1, IMAGE_BYTES)]).tobytes()
