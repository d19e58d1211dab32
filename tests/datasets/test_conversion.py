"""Synthetic files in each publisher's format become the files in samples/."""

import gzip
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

from hpcc_dl.datasets import cifar, idx, imdb, npz
from picture_files import cifar_archive

WORD_INDEX = {"the": 1, "film": 2, "good": 3, "bad": 4, "br": 5, "isn't": 6, "café": 7}
REVIEWS = {
    "aclImdb/train/neg/0_1.txt": "Bad\tfilm\nthe\x85end",
    "aclImdb/train/neg/1_3.txt": '"The film<br />is bad',
    "aclImdb/train/pos/0_9.txt": "Good, GOOD film!",
    "aclImdb/train/pos/1_7.txt": "The café isn't bad",
    "aclImdb/test/neg/0_2.txt": "Unheard-of",
    "aclImdb/test/pos/0_10.txt": "good",
}


def samples(*names):
    return [(Path(__file__).parent / "samples" / name).read_bytes() for name in names]


def idx_pair(labels, images):
    return (
        struct.pack(">4I", 0x803, len(images), 28, 28) + b"".join(images),
        struct.pack(">2I", 0x801, len(labels)) + bytes(labels),
    )


def npz_file(x, y):
    file = io.BytesIO()
    np.savez(file, x=x, y=y)
    return file.getvalue()


def tar_file(texts, compression):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, text in texts.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return file.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
def test_idx_files_become_a_label_and_784_pixels_a_record(pack):
    ramp = bytes(range(196)) * 4
    files = [*idx_pair([7, 0], [ramp, b"\xff" * 784]), *idx_pair([9], [ramp[::-1]])]

    converted = idx.convert(*(idx.unpack(pack(file)) for file in files))

    assert list(converted) == samples("images_train", "images_test")


def test_colour_planes_become_pixels_in_the_order_of_their_batches():
    def record(label):
        return bytes([label]) + b"r" * 1023 + b"R" + b"g" * 1023 + b"G" + b"b" * 1023 + b"B"

    batches = {"data_batch_2": record(2), "test_batch": record(9), "data_batch_1": record(1) * 2}

    converted = cifar.convert(cifar_archive(batches))

    pixels = b"rgb" * 1023 + b"RGB"
    assert list(converted) == [(b"\1" + pixels) * 2 + b"\2" + pixels, b"\x09" + pixels]


def test_ragged_wires_become_a_topic_and_word_ids_a_line():
    wires = np.array([[1, 27, 8], [30979], [5, 5], [2, 1, 9, 4], [6, 7]], dtype=object)

    converted = npz.convert(npz_file(wires, [3, 45, 0, 3, 19]))

    assert list(converted) == samples("reuters_train.csv", "reuters_test.csv")


def test_houses_become_a_price_and_13_values_a_line():
    houses = np.arange(5)[:, None] + np.arange(13) / 4

    converted = npz.convert(npz_file(houses, 20.5 + np.arange(5)))

    assert list(converted) == samples("bostonhousing_train.csv", "bostonhousing_test.csv")


def test_reviews_become_word_ids_and_text_in_one_shuffled_order():
    converted = imdb.convert(json.dumps(WORD_INDEX).encode(), imdb.unpack(tar_file(REVIEWS, "gz")))

    assert list(converted) == samples(
        "imdb_train.csv", "imdb_test.csv", "imdb_text_train.tsv", "imdb_text_test.tsv"
    )


def test_the_content_of_imdb_is_its_labelled_reviews_however_packed():
    extras = {"aclImdb/train/unsup/0_0.txt": "No label", "aclImdb/train/urls_pos.txt": "x"}
    original = tar_file(dict(reversed(REVIEWS.items())) | extras, "gz")
    altered = tar_file(REVIEWS | {"aclImdb/test/pos/0_10.txt": "bad"}, "gz")

    assert imdb.unpack(original) == imdb.unpack(tar_file(REVIEWS, "xz"))
    assert imdb.unpack(original) != imdb.unpack(altered)
