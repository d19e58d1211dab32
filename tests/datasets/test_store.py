"""Sprayable files are made once, and are whole or absent."""

import errno
import hashlib
import os

import pytest

from hpcc_dl.datasets import store
from hpcc_dl.datasets.catalog import DataSet, SprayableFile
from hpcc_dl.datasets.formats import NUMBERS
from hpcc_dl.datasets.sources import Source
from hpcc_dl.errors import DataError


@pytest.fixture
def toy(publisher):
    publisher.body = b"1,2\n3,4\n"
    return DataSet(
        name="toy",
        summary="A line for each split",
        sources=(Source(publisher.url, hashlib.sha256(publisher.body).hexdigest()),),
        convert=lambda lines: iter(lines.splitlines(keepends=True)),
        files=tuple(SprayableFile(f"toy::{split}", NUMBERS) for split in ("train", "test")),
    )


def test_finished_work_is_not_redone(toy, publisher, tmp_path):
    assert store.get(toy, folder=tmp_path) == store.get(toy, folder=tmp_path)
    assert publisher.requests == 1


def test_a_missing_file_is_made_again(toy, tmp_path):
    store.get(toy, folder=tmp_path)[1].unlink()

    store.get(toy, folder=tmp_path)

    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"toy_train.csv": "1,2\n", "toy_test.csv": "3,4\n"}


def test_a_full_disk_leaves_nothing_half_written(toy, tmp_path, monkeypatch):
    def fill_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_disk)

    with pytest.raises(DataError, match=r"toy_train.csv: No space left.*--to"):
        store.get(toy, folder=tmp_path)
    assert list(tmp_path.iterdir()) == []
